"""`learn`: a user's model, updated batch by batch."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from unfading.contract import Learner, import_for_learning
from unfading.data.hierarchy import Hierarchy
from unfading.data.text import count
from unfading.errors import InputError
from unfading.evaluation.course import Course
from unfading.metrics.changes import check_max_drop
from unfading.metrics.chosen import Metrics, kind_implied_by, load_metrics
from unfading.metrics.kinds import CLASS, LABELS, NUMBERS
from unfading.readers.hierarchies import read_hierarchy
from unfading.readers.tables.sheets import is_list_of_tables
from unfading.runtime.files import user_path
from unfading.runtime.isolation import isolated
from unfading.settings.base import checked_seed
from unfading.store.learners import learner_from, untrained_learner
from unfading.streams.assembly import SplitSettings, pruned
from unfading.updating.batches import BatchSettings, NewRows
from unfading.updating.gates import Gates
from unfading.updating.history import keep_for_undo, keep_only, locked
from unfading.updating.image_reading import ImageReading, is_folder
from unfading.updating.model_file import (
    MODEL_FILE,
    Reading,
    SavedModel,
    earlier_copies,
    model_file,
    read_content,
    reading_of,
)
from unfading.updating.model_metrics import metrics_of
from unfading.updating.one_update import OneUpdate, Update
from unfading.updating.renaming import carry_over
from unfading.updating.table_reading import TableReading


@dataclass(frozen=True)
class _Request:
    method: Any
    settings: BatchSettings
    seed: int
    gates: Gates
    metric: Metrics | None
    undo_steps: int | None


def learn(
    model: str | Path,
    data: Any,
    method: Any = None,
    *,
    max_drop: float | None = None,
    name: str | None = None,
    seed: int = 0,
    rename: Mapping[str, str] | None = None,
    undo_steps: int | None = None,
    refuse_unusual: bool = False,
    metric: Metrics | None = None,
    fresh: bool = False,
    **settings: Any,
) -> Update:
    """Create the model in the folder `model` from a table or image folders, or update it.

    `data` is one batch, or a list of batches to learn in order. With `fresh`, the model is built
    again from them alone, with the settings that it remembers.

    An update that makes earlier batches worse by more than `max_drop` is refused. So, with
    `refuse_unusual`, is a batch on which the model does far worse than it usually does.
    `rename` goes from the model's name of a column or class to the data's.
    """
    check_max_drop(max_drop)
    if undo_steps is not None and not (isinstance(undo_steps, int) and undo_steps >= 0):
        raise InputError(f"--undo-steps must be a whole number from 0, not {undo_steps}.")
    sources = list(data) if is_list_of_tables(data) else [data]
    if not sources:
        raise InputError("The list of batches is empty.")
    if name is not None and len(sources) > 1:
        raise InputError("A name is for one batch. Several go by the names of their files.")
    chosen, gates = BatchSettings.checked(settings, "learn"), Gates(max_drop, refuse_unusual)
    request = _Request(method, chosen, checked_seed(seed), gates, metric, undo_steps)
    folder = user_path(model)
    with locked(folder):
        exists = (folder / MODEL_FILE).exists() or bool(earlier_copies(folder))
        if rename and (fresh or not exists):
            raise InputError("--rename carries a model's names over, and this one is made anew.")
        if fresh and exists:
            return _build_again(folder, sources, name, request)
        saved = SavedModel.load(folder, method) if exists else None
        is_renamed = bool(saved and carry_over(saved, rename or {}))
        return _learn_in_turn(folder, saved, sources, name, request, is_renamed)


def _learn_in_turn(
    folder: Path,
    saved: SavedModel | None,
    sources: list[Any],
    name: str | None,
    request: _Request,
    is_renamed: bool,
) -> Update:
    """Each batch is saved before the next is read. A refusal ends the turn."""
    updates = []
    for source in sources:
        learned = len(saved.batches) if saved else 0
        remembered = (saved.undo_steps, saved.metrics) if saved else None
        saved, update = _learn_one(saved, source, name, request, folder)
        is_amended = is_renamed or remembered != (saved.undo_steps, saved.metrics)
        if update.status == "unchanged" and is_amended:
            update = replace(update, message=f"{update.message[:-1]}, but for the new settings.")
        if update.status in ("created", "updated") or (update.status == "unchanged" and is_amended):
            _save(saved, folder, learned)
        updates.append(replace(update, warnings=[*update.warnings, *saved.learner.warnings]))
        is_renamed = False
        if update.status == "refused":
            break
    return _as_one(updates, len(sources))


def _build_again(folder: Path, sources: list[Any], name: str | None, request: _Request) -> Update:
    """The old model stays until the new one has learned every batch, and `undo` brings it back."""
    old = read_content(model_file(folder))
    reading = reading_of(old)
    remembered = reading.remembered_settings() | old.get("split", {})
    given = request.settings.model_dump(exclude_unset=True)
    if list(given.get("target", reading.target)) == reading.target:
        remembered["hierarchy"] = old["parents"]
    else:  # what the model knows of its old target says nothing of the new one
        remembered.pop("kind", None)
        old = old | {"metrics": {}, "former_names": {}}
    warnings = []
    if old["seed"] and not request.seed:
        warnings.append(f"The model keeps its first seed, {old['seed']}.")
    if given.keys() & {"target", "features", "drop", "text", "categories"}:
        # The columns that the user names again replace the remembered ones.
        renamed = (
            set(given.get("drop", ())) | set(given.get("text", ())) | set(given.get("target", ()))
        )
        for key in ("features", "categories"):
            remembered[key] = [each for each in remembered.get(key, ()) if each not in renamed]
    request = replace(
        request,
        method=untrained_learner(old, request.method),
        settings=BatchSettings.checked(remembered | given, "learn"),
        seed=request.seed if request.seed else old["seed"],
        undo_steps=old.get("undo_steps") if request.undo_steps is None else request.undo_steps,
    )
    saved, updates = None, []
    for source in sources:
        saved, update = _learn_one(saved, source, name, request, None, old)
        updates.append(update)
        if update.status == "refused":
            return _as_one(updates, len(sources), is_kept=False)
    assert saved
    learned = len(saved.batches)
    with _writing(folder):
        keep_for_undo(folder, learned, is_replaced=True)
        saved.save(folder)
    keep_only(folder, range(0), rebuilt=range(learned, learned + 1))
    update = _as_one(updates, len(sources))
    message = f"{update.message} The model was built again; `unfading undo` puts the old one back."
    if isinstance(saved.reading, TableReading) and isinstance(reading, TableReading):
        warnings += saved.reading.retyped_since(reading)
    warnings += [*update.warnings, *saved.learner.warnings]
    return replace(update, message=message, warnings=list(dict.fromkeys(warnings)))


def _learn_one(
    saved: SavedModel | None,
    source: Any,
    name: str | None,
    request: _Request,
    folder: Path | None,
    replaced: dict[str, Any] | None = None,
) -> tuple[SavedModel, Update]:
    """`replaced` is the stored content of a model that is being built again."""
    given = request.settings.model_dump(include=set(SplitSettings.model_fields), exclude_unset=True)
    split = (saved.split if saved else {}) | given
    settings = request.settings.model_copy(update=split)
    if saved is None:
        saved, batch = _new_model(source, settings, request, replaced)
    else:
        batch = saved.reading.to_learn(source, settings, saved.learner, saved.learner.seed)
    if request.seed not in (0, saved.learner.seed):
        batch.warnings.append(f"The model keeps its first seed, {saved.learner.seed}.")
    saved.split = split
    if request.undo_steps is not None:
        saved.undo_steps = request.undo_steps
    if former := {a: b for a, b in saved.former_names.items() if a not in saved.classes}:
        batch = replace(batch, y=np.array([former.get(c, c) for c in batch.y.tolist()]))
    _take_hierarchy(saved, batch, settings)
    if name is None:
        is_file = isinstance(source, str | Path)
        name = Path(source).name if is_file else f"batch {len(saved.batches) + 1}"
    import_for_learning(saved.learner)
    with isolated():
        metrics = metrics_of(saved, request.metric, batch)
        return saved, OneUpdate(saved, batch, str(name), metrics, folder).run(request.gates)


def _new_model(
    source: Any, settings: BatchSettings, request: _Request, replaced: dict[str, Any] | None
) -> tuple[SavedModel, NewRows]:
    reading: Reading = ImageReading() if is_folder(source) else TableReading()
    if replaced and isinstance(reading, TableReading):
        reading.detected_formats = replaced["reading"].get("detected_formats", {})
    is_for_ridge = settings.hierarchy is None and isinstance(reading, TableReading)
    default = "ridge" if is_for_ridge else "unmix"
    learner = learner_from(default if request.method is None else request.method, request.seed)
    _check_can_serve(learner)
    if settings.kind is None and kind_implied_by(load_metrics(request.metric)) == "classification":
        settings = settings.model_copy(update={"kind": "classification"})
    batch = reading.to_learn(source, settings, learner, request.seed)
    kind = NUMBERS
    if batch.y.ndim == 1:
        kind = CLASS if settings.hierarchy is None else LABELS
    spec = kind.spec(reading.inputs, batch.x.shape[1:], batch.y)
    is_table = isinstance(reading, TableReading)
    if learner.takes_raw_inputs():  # the one kind of model that is worth a GPU here
        spec = replace(spec, is_text=is_table, device="auto")
    else:
        spec = replace(spec, is_encoded_table=is_table and not learner.takes_columns())
    with isolated():
        Course.start(learner, spec, request.seed)
    saved = SavedModel(learner, reading)
    if replaced:
        saved.metrics = replaced.get("metrics", {})
        saved.former_names = dict(replaced.get("former_names", {}))
    if isinstance(reading, TableReading):
        saved.added_inputs = len(reading.encoder.added)
    return saved, batch


def _check_can_serve(learner: Learner) -> None:
    if learner.privilege in ("true_labels", "all_at_once"):
        raise InputError(
            f"With these settings, {learner.name} is an upper bound that only `run` can serve."
        )


def _take_hierarchy(saved: SavedModel, batch: NewRows, settings: BatchSettings) -> None:
    if settings.hierarchy is not None:
        if saved.learner.spec.kind != "labels":
            raise InputError("Only a model of labels that was made with --hierarchy can take one.")
        links = [
            *(saved.parents or {}).items(),
            *read_hierarchy(settings.hierarchy).parents.items(),
        ]
        saved.parents = Hierarchy.from_links(
            links, "The model's hierarchy with the new one"
        ).parents
        saved.follows_parents = True
    if saved.parents:
        pruned(Hierarchy(saved.parents), np.unique(batch.y).tolist())


def _as_one(updates: list[Update], asked: int, is_kept: bool = True) -> Update:
    """The last one's scores, with the messages and the warnings of them all."""
    last = updates[-1]
    messages = [each.message for each in (updates if is_kept else [last])]
    status = last.status
    if status == "refused":
        messages[-1] += f" {_after_refusal(updates, asked, is_kept)}"
    else:
        statuses = [each.status for each in updates]
        status = next(each for each in ("created", "updated", "unchanged") if each in statuses)
    warnings = dict.fromkeys(warning for each in updates for warning in each.warnings)
    return replace(last, status=status, message="\n".join(messages), warnings=list(warnings))


def _after_refusal(updates: list[Update], asked: int, is_kept: bool) -> str:
    """What became of the model, and of the batches after the refused one."""
    if not is_kept:
        return "The model was not built again, and is unchanged."
    message = "The model is unchanged."
    if learned := sum(each.status in ("created", "updated") for each in updates):
        message = f"The model keeps the {count(learned, 'batch')} that it has just learned."
    if len(updates) < asked:
        message += f" Unfading stopped there, with {count(asked - len(updates), 'batch')} left."
    return message


def _save(saved: SavedModel, folder: Path, learned_before: int) -> None:
    learned = len(saved.batches)
    with _writing(folder):
        if saved.undo_steps and 0 < learned_before < learned:
            keep_for_undo(folder, learned_before)
        saved.save(folder)
    keep_only(folder, range(learned - saved.undo_steps, learned))


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder}: {error.strerror}. The model is as it was."
        ) from None
