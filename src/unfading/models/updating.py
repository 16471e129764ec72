"""`learn`: a user's model, updated batch by batch."""

import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from hashlib import blake2b
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from unfading.contract import Array, Lesson, Spec, start_afresh
from unfading.core.hashing import fingerprint
from unfading.core.hierarchy import Hierarchy
from unfading.core.limits import check_limit
from unfading.core.settings import checked_seed
from unfading.core.text import look_alikes
from unfading.errors import InputError, some_of
from unfading.evaluation.asking import teach
from unfading.metrics.bootstrap import score_with_interval
from unfading.metrics.kinds import CLASS, KINDS, LABELS, NUMBERS
from unfading.metrics.scores import indicators
from unfading.models.batches import BatchSettings, NewRows
from unfading.models.image_reading import ImageReading, is_folder
from unfading.models.model_file import MODEL_FILE, Reading, SavedModel
from unfading.models.table_reading import TableReading
from unfading.readers.hierarchies import read_hierarchy
from unfading.runtime.files import writable_folder
from unfading.runtime.isolation import isolated, seed_globals
from unfading.store.learners import learner_from
from unfading.streams.assembly import SplitSettings, pruned


@dataclass(frozen=True)
class Update:
    """`status` is created, updated, unchanged (the batch was known) or refused."""

    status: str
    method: str
    score: str
    batches: list[dict[str, Any]]
    message: str
    warnings: list[str]
    kind: str = ""


def learn(
    model: str | Path,
    data: Any,
    method: Any = None,
    *,
    max_drop: float | None = None,
    name: str | None = None,
    seed: int = 0,
    **settings: Any,
) -> Update:
    """Create the model in the folder `model` from a table or image folders, or update it.

    An update that leaves an earlier batch more than `max_drop` below its best score is refused.
    """
    chosen, folder = BatchSettings.checked(settings, "learn"), Path(model).expanduser()
    if max_drop is not None and not (math.isfinite(max_drop) and max_drop >= 0):
        raise InputError(f"--max-drop must be 0 or more, not {max_drop}.")
    with _locked(folder):
        saved = SavedModel.load(folder, method) if (folder / MODEL_FILE).exists() else None
        seed = saved.learner.seed if saved else checked_seed(seed)
        split = (saved.split if saved else {}) | chosen.model_dump(
            include=set(SplitSettings.model_fields), exclude_unset=True
        )
        chosen = chosen.model_copy(update=split)
        reading = saved.reading if saved else ImageReading() if is_folder(data) else TableReading()
        batch = reading.to_learn(data, chosen, seed)
        saved = saved or _new_model(reading, batch, method, chosen, seed)
        saved.split = split
        _take_hierarchy(saved, batch, chosen)
        name = name or (
            Path(data).name if isinstance(data, str | Path) else f"batch {len(saved.batches) + 1}"
        )
        with isolated():
            update = _update(saved, batch, name, max_drop)
        if update.status in ("created", "updated"):
            saved.save(folder)
    return update


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """A second update waits, and then starts from the first one's model."""
    lock = FileLock(writable_folder(folder) / ".lock")
    try:
        held = lock.acquire(blocking=False)
    except Timeout:
        print(f"Waiting for another update of {folder} to end.", file=sys.stderr, flush=True)
        held = lock.acquire()
    with held:
        for leftover in folder.glob(".*.tmp.safetensors"):  # of an update that was killed
            leftover.unlink()
        yield


def _new_model(
    reading: Reading, batch: NewRows, method: Any, settings: BatchSettings, seed: int
) -> SavedModel:
    kind = CLASS if settings.hierarchy is None else LABELS
    kind, outputs = (NUMBERS, batch.y.shape[1]) if batch.y.ndim == 2 else (kind, 0)
    recipe = kind.recipes[reading.inputs]
    spec = Spec(batch.x.shape[1:], kind.target, outputs, recipe, "cpu", kind.name)
    learner = learner_from(method or {"values": "ridge", "labels": "unmix"}[spec.target], seed)
    if learner.privilege in ("true_labels", "all_at_once"):
        raise InputError(
            f"With these settings, {learner.name} is an upper bound that only `run` can serve."
        )
    with isolated():
        seed_globals(seed, "start")
        start_afresh(learner, spec, seed)
    return SavedModel(learner, reading)


def _take_hierarchy(saved: SavedModel, batch: NewRows, settings: BatchSettings) -> None:
    if settings.hierarchy is not None:
        if saved.learner.spec.target == "values" or saved.learner.spec.single_label:
            raise InputError("Only a model of labels that was made with --hierarchy can take one.")
        links = [
            *(saved.parents or {}).items(),
            *read_hierarchy(settings.hierarchy).parents.items(),
        ]
        saved.parents = Hierarchy.from_links(
            links, "The model's hierarchy with the new one"
        ).parents
    if saved.parents:
        pruned(Hierarchy(saved.parents), np.unique(batch.y).tolist())


def _update(saved: SavedModel, batch: NewRows, name: str, max_drop: float | None) -> Update:
    def outcome(status: str, message: str) -> Update:
        kind, said = KINDS[saved.learner.spec.kind], [*warnings, *saved.learner.warnings]
        return Update(
            status, saved.learner.name, kind.scoreboard.score, table, message, said, kind.name
        )

    hashes, warnings = _row_hashes(batch.x, batch.y), list(batch.warnings)
    identity = fingerprint(sorted(hashes))
    before = [_score(saved, earlier) for earlier in saved.batches]
    table = [_table_row(b, score, score) for b, score in zip(saved.batches, before, strict=True)]
    for earlier in saved.batches:
        if earlier["fingerprint"] == identity:
            return outcome(
                "unchanged",
                f"These rows were learned before, as {earlier['name']}. The model is unchanged.",
            )
    warnings += _overlaps(saved, set(hashes))
    unscored = [
        b["name"] for b, score in zip(saved.batches, before, strict=True) if score["score"] is None
    ]
    if max_drop is not None and unscored:
        if len(unscored) == len(before):
            raise InputError(
                "--max-drop needs held-out rows of earlier batches, and this model has none "
                "to score."
            )
        warnings.append(f"--max-drop cannot guard {some_of(unscored)}, for lack of a score.")

    _teach(saved, batch.x[~batch.held], batch.y[~batch.held])
    held = {
        "x": batch.x[batch.held],
        "y": batch.y[batch.held].tolist(),
        "classes": len(saved.classes),
    }
    sizes = {"name": name, "fingerprint": identity, "learned_rows": int((~batch.held).sum())}
    saved.batches.append(sizes | held | {"best": None})
    after = [_score(saved, each) for each in saved.batches]
    warnings += look_alikes(saved.parents or saved.classes, "The model")
    table = [_table_row(*each) for each in zip(saved.batches, [*before, None], after, strict=True)]
    worst = max(table, key=lambda row: row["drop"] or 0)
    if max_drop is not None and (worst["drop"] or 0) > max_drop:
        return outcome(
            "refused",
            f"Refused: {worst['name']} would be {worst['drop']:.3f} below its best score, and "
            f"--max-drop is {max_drop:g}. The model is unchanged.",
        )
    for each, row in zip(saved.batches, table, strict=True):
        each["best"] = max((s for s in (each["best"], row["after"]) if s is not None), default=None)
    message = f"Learned {sizes['learned_rows']:,} rows of {name}."
    if saved.reading.columns and not before:
        message += f" The inputs are now fixed: {some_of(saved.reading.columns, 20)}."
    if held["y"]:
        message += (
            f" The model keeps {len(batch.x[batch.held]):,} more, held out to score later updates "
            "(--no-holdout keeps none)."
        )
    return outcome("updated" if before else "created", message)


def _teach(saved: SavedModel, x: Array, y: Array) -> None:
    new_outputs = range(0 if saved.batches else y.shape[-1])
    if saved.learner.spec.target == "labels":
        known = len(saved.classes)
        saved.classes += sorted(set(y.tolist()) - set(saved.classes))
        check_limit(
            "classes",
            len(saved.classes),
            "The target",
            "If it is a quantity, add --kind regression.",
        )
        new_outputs = range(known, len(saved.classes))
        y = indicators(
            ([name] for name in y.tolist()), {name: i for i, name in enumerate(saved.classes)}
        )
    sample = x[:100].copy()
    lesson = Lesson(x, y, x[:0], y[:0], new_outputs, recipe=saved.learner.spec.recipe)
    teach(saved.learner, lesson, len(saved.batches))
    saved.predict(sample)  # a model that diverged must not be saved


def _score(saved: SavedModel, batch: dict[str, Any]) -> dict[str, Any]:
    if not batch["y"]:
        return {"score": None, "interval": None}
    predicted = saved.predict(batch["x"])
    if not saved.classes:
        return score_with_interval(np.array(batch["y"]), predicted)
    # A finer label that arrives later is no mistake, so only the batch's own classes count.
    known = {name: i for i, name in enumerate(saved.classes[: batch["classes"]])}
    lines = (
        Hierarchy(saved.parents).line(name) if saved.parents else [name] for name in batch["y"]
    )
    truth = indicators(([name for name in line if name in known] for line in lines), known)
    return score_with_interval(truth, predicted[:, : len(known)])


def _table_row(
    batch: dict[str, Any], before: dict[str, Any] | None, after: dict[str, Any]
) -> dict[str, Any]:
    is_comparable = batch["best"] is not None and after["score"] is not None
    return {
        "name": batch["name"],
        "learned_rows": batch["learned_rows"],
        "held_out_rows": len(batch["y"]),
        "before": before and before["score"],
        "after": after["score"],
        "interval": after["interval"],
        "best": batch["best"],
        "drop": batch["best"] - after["score"] if is_comparable else None,
    }


def _row_hashes(x: Array, y: Array) -> list[int]:
    rows = zip(x, y.tolist(), strict=True)
    digests = (
        blake2b(row.tobytes() + repr(target).encode(), digest_size=8) for row, target in rows
    )
    return [int.from_bytes(digest.digest()) for digest in digests]


def _overlaps(saved: SavedModel, hashes: set[int]) -> list[str]:
    warnings = []
    for earlier in saved.batches:
        held = _row_hashes(earlier["x"], np.array(earlier["y"]))
        if (again := sum(row in hashes for row in held)) > len(held) / 4:
            warnings.append(
                f"{again:,} of the {len(held):,} held-out rows of {earlier['name']} are in "
                "this batch too. "
                "If it repeats old rows, they now count twice and that batch's score is too high."
            )
    return warnings
