"""Knowing a batch's rows again: all of them, some of them, or their inputs with other targets."""

from dataclasses import dataclass
from hashlib import blake2b
from typing import Any

import numpy as np

from unfading.contract import Array
from unfading.data.inputs import ImageFiles, Inputs, TableRows
from unfading.state.hashing import fingerprint
from unfading.updating.model_file import SavedModel

SKETCH_ROWS = 200


@dataclass(frozen=True)
class RowHashes:
    rows: list[int]  # of the inputs with the target
    inputs: list[int]

    @classmethod
    def of(cls, saved: SavedModel, x: Inputs, y: Array) -> "RowHashes":
        """A class goes by its first name, so that a batch is known again after a renaming."""
        first = {now: former for former, now in reversed(saved.former_names.items())}
        targets = [first.get(name, name) for name in y.tolist()] if first else y.tolist()
        inputs = _as_bytes(x, saved.learner.spec.input_shape[0] - saved.added_inputs)
        rows = [
            _hash(row + repr(target).encode()) for row, target in zip(inputs, targets, strict=True)
        ]
        return cls(rows, [_hash(row) for row in inputs])

    @property
    def fingerprint(self) -> str:
        return fingerprint(sorted(self.rows))

    def sketch(self) -> Array:
        """The pairs of hashes of a sample of the rows. No row can be read back from them."""
        pairs = sorted(zip(self.rows, self.inputs, strict=True))[:SKETCH_ROWS]
        return np.array(pairs, dtype=np.uint64)


def repeat_warnings(saved: SavedModel, hashes: RowHashes) -> list[str]:
    rows, inputs, warnings = set(hashes.rows), set(hashes.inputs), []
    for earlier in saved.batches:
        known, what = _known_rows(saved, earlier)
        same_rows = sum(row in rows for row, _ in known)
        same_inputs = sum(row in inputs for _, row in known)
        # Columns of few values repeat by chance, and so do they within one batch.
        are_distinct = len(inputs) > 0.9 * len(hashes.inputs)
        if are_distinct and same_rows < same_inputs >= 0.9 * len(known) and not saved.parents:
            warnings.append(
                f"This batch has the same inputs as {earlier['name']}, with other targets, and "
                "both versions now count. If it is a correction, build the model again from the "
                "right files: unfading learn MODEL FILE... --fresh."
            )
        elif same_rows > len(known) / 4:
            warnings.append(
                f"{same_rows:,} of the {len(known):,} {what} rows of {earlier['name']} are in "
                "this batch too. If it repeats old rows, they now count twice and that batch's "
                "score is too high."
            )
    return warnings


def _known_rows(saved: SavedModel, batch: dict[str, Any]) -> tuple[list[tuple[int, int]], str]:
    if len(batch["y"]) or batch["sketch"] is None:
        held = RowHashes.of(saved, batch["x"], np.array(batch["y"]))
        return list(zip(held.rows, held.inputs, strict=True)), "held-out"
    return [(row, inputs) for row, inputs in batch["sketch"].tolist()], "sampled"


def _as_bytes(x: Inputs, first_width: int) -> list[bytes]:
    """Inputs that were added later change no row that has them at 0."""
    if isinstance(x, ImageFiles):
        return list(x.paths)
    if isinstance(x, TableRows):
        return [repr(row).encode() for row in x.frame.iter_rows()]
    return [row[:first_width].tobytes() + row[first_width:].tobytes().rstrip(b"\0") for row in x]


def _hash(content: bytes) -> int:
    return int.from_bytes(blake2b(content, digest_size=8).digest())
