"""A row counts once, whatever file brings it, and a held-out row stays held out."""

from dataclasses import dataclass, field

import numpy as np

from unfading.contract import Array
from unfading.data.inputs import ImageFiles, Inputs, TableRows
from unfading.state.hashing import fingerprint
from unfading.updating.batches import LearnedBatch, NewRows
from unfading.updating.model_file import SavedModel
from unfading.updating.overlap import (
    NONE,
    cumulative_rows,
    has_other_inputs,
    overlap,
    with_same_inputs,
)
from unfading.updating.row_keys import RowKeys, digest


@dataclass(eq=False)
class Correction:
    """The new batch's `rows` have other targets for these `places` among an earlier batch's."""

    batch: LearnedBatch
    rows: Array
    places: Array


@dataclass(eq=False)
class KnownRows:
    is_repeat: Array
    repeated: list[str] = field(default_factory=list)  # the names of the batches that they are in
    corrections: list[Correction] = field(default_factory=list)
    sides: dict[int, bool] = field(default_factory=dict)  # by row, if its inputs were held out
    revised: list[str] = field(default_factory=list)  # batches that come again with other inputs
    untraceable: list[str] = field(default_factory=list)  # overlapping batches that have no keys


def known_rows(saved: SavedModel, batch: NewRows) -> KnownRows:
    known, own_fingerprint = KnownRows(np.zeros(len(batch), dtype=bool)), batch.keys.fingerprint
    older = _OlderHashes(saved, batch) if any(b.keys is None for b in saved.batches) else None
    for earlier in saved.batches:
        if earlier.fingerprint in (own_fingerprint, older and older.fingerprint):
            return KnownRows(np.ones(len(batch), dtype=bool), [earlier.name])
    keyed = [each for each in saved.batches if each.keys is not None]
    if (
        keyed
        and not older
        and sum(len(each.keys["inputs"]) for each in keyed if each.keys) <= len(batch)
    ):
        is_repeat = cumulative_rows(_all_keys(keyed), batch.keys)
        if is_repeat is not None:
            return KnownRows(is_repeat, [each.name for each in keyed])
    inputs = np.unique(batch.keys.hashes["inputs"])
    for earlier in reversed(saved.batches):
        if earlier.keys is None:
            if older and older.overlaps(earlier):
                known.untraceable.append(earlier.name)
        elif _has_any(inputs, earlier.keys["inputs"]) and not known.is_repeat.all():
            _add_overlap(known, saved, batch, earlier)
        if earlier.keys is not None and has_other_inputs(RowKeys(earlier.keys), batch.keys):
            known.revised.insert(0, earlier.name)
    for each in known.corrections:  # a still earlier batch may have had the very row
        is_open = ~known.is_repeat[each.rows]
        each.rows, each.places = each.rows[is_open], each.places[is_open]
    known.corrections = [each for each in known.corrections if len(each.rows)]
    return known


def former_sides(earlier: list[LearnedBatch], batch: NewRows) -> dict[int, bool]:
    """By row of the batch, whether an earlier one with its inputs was held out."""
    keyed = [each for each in earlier if each.keys is not None and len(each.keys["inputs"])]
    if not keyed:
        return {}
    is_held = np.concatenate([np.asarray(each.is_held) for each in keyed])
    places = with_same_inputs(_all_keys(keyed), batch.keys)
    return {int(row): bool(is_held[places[row]]) for row in np.flatnonzero(places != NONE)}


def _all_keys(batches: list[LearnedBatch]) -> RowKeys:
    keys = [each.keys for each in batches if each.keys is not None]
    shared = set(keys[0]).intersection(*keys)
    return RowKeys({name: np.concatenate([each[name] for each in keys]) for name in shared})


def _has_any(ordered: Array, values: Array) -> bool:
    return bool(
        (ordered[np.searchsorted(ordered, values).clip(max=len(ordered) - 1)] == values).any()
    )


def _add_overlap(
    known: KnownRows, saved: SavedModel, batch: NewRows, earlier: LearnedBatch
) -> None:
    assert earlier.keys is not None and earlier.is_held is not None
    rows = np.flatnonzero(~known.is_repeat)
    found = overlap(RowKeys(earlier.keys), batch.keys[rows])
    if (found.repeats != NONE).any():
        known.is_repeat[rows[found.repeats != NONE]] = True
        known.repeated.insert(0, earlier.name)
    rows, places = rows[found.same_inputs != NONE], found.same_inputs[found.same_inputs != NONE]
    known.sides |= zip(rows.tolist(), earlier.is_held[places].tolist(), strict=True)
    if found.is_correction:
        replaces = ~_is_refinement(saved, batch.y[rows], earlier.keys["target"][places])
        known.corrections.append(Correction(earlier, rows[replaces], places[replaces]))


def _is_refinement(saved: SavedModel, labels: Array, earlier_classes: Array) -> Array:
    """A new class, or one above or below the row's earlier class, adds to what was known."""
    if not saved.classes:
        return np.zeros(len(labels), dtype=bool)
    known, earlier = set(saved.classes), (saved.classes[number] for number in earlier_classes)
    refines = [
        new not in known or old in saved.line(new) or new in saved.line(old)
        for new, old in zip(labels.tolist(), earlier, strict=True)
    ]
    return np.array(refines, dtype=bool)


class _OlderHashes:
    """Formats 1 to 3 know a batch by hashes of its encoded rows, and keep only a sample of them."""

    def __init__(self, saved: SavedModel, batch: NewRows) -> None:
        self.saved = saved
        pairs = self._of(batch.x, batch.y)
        self.fingerprint = fingerprint(sorted(row for row, _ in pairs))
        self.rows, self.inputs = ({pair[side] for pair in pairs} for side in (0, 1))
        self.are_distinctive = batch.keys.are_distinctive
        self.are_distinct = len(self.inputs) > 0.9 * len(pairs)
        self.may_correct = not saved.record.parents and set(batch.y.ravel()) <= set(
            saved.classes or batch.y.ravel()
        )

    def overlaps(self, earlier: LearnedBatch) -> bool:
        has_rows = len(earlier.y) or earlier.sketch is None
        sample = self._of(earlier.x, earlier.y) if has_rows else np.asarray(earlier.sketch).tolist()
        same_rows = sum(row in self.rows for row, _ in sample)
        same_inputs = sum(inputs in self.inputs for _, inputs in sample)
        is_corrected = self.may_correct and same_inputs > 0.9 * len(sample)
        by_chance = 1 if self.are_distinctive else len(sample) / 4
        return self.are_distinct and (same_rows > by_chance or is_corrected)

    def _of(self, x: Inputs, y: Array) -> list[tuple[int, int]]:
        """Of each row with its target, and without. A class goes by its first name."""
        first = {now: former for former, now in reversed(self.saved.record.former_names.items())}
        targets = [first.get(name, name) for name in y.tolist()] if y.ndim == 1 else y.tolist()
        pairs = zip(self._as_bytes(x), targets, strict=True)
        return [(digest(row + repr(target).encode()), digest(row)) for row, target in pairs]

    def _as_bytes(self, x: Inputs) -> list[bytes]:
        """Inputs that were added later change no row that has them at 0."""
        if isinstance(x, ImageFiles):
            return list(x.paths)
        if isinstance(x, TableRows):
            return [repr(row).encode() for row in x.frame.iter_rows()]
        width = self.saved.learner.spec.input_shape[0] - self.saved.added_inputs
        return [row[:width].tobytes() + row[width:].tobytes().rstrip(b"\0") for row in x]
