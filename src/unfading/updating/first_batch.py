"""A new model, whose first batch fixes its inputs, its kind and its default method."""

from dataclasses import replace
from typing import Any

import numpy as np

from unfading.contract import Learner, Spec, import_for_learning
from unfading.errors import InputError
from unfading.evaluation.course import Course
from unfading.metrics.chosen import Metrics, kind_implied_by, load_metrics
from unfading.metrics.kinds import CLASS, LABELS, NUMBERS, Kind
from unfading.metrics.metric import Answers, Metric
from unfading.metrics.moments import is_very_skewed
from unfading.store.learners import learner_from
from unfading.updating.batches import MOST_HELD_ROWS, BatchSettings, NewRows
from unfading.updating.model_file import SavedModel
from unfading.updating.record import Record
from unfading.updating.table_reading import TableReading

MOST_TRIED_ROWS = 5 * MOST_HELD_ROWS
LOGGED = "ridge:log_target=true"


def first_learner(record: Record, method: Any, seed: int) -> Learner:
    is_for_ridge = not record.parents and isinstance(record.reading, TableReading)
    default = "ridge" if is_for_ridge else "unmix"
    learner = learner_from(default if method is None else method, seed)
    if learner.privilege in ("true_labels", "all_at_once"):
        raise InputError(
            f"With these settings, {learner.name} is an upper bound that only `run` can serve."
        )
    return learner


def with_implied_kind(settings: BatchSettings, metric: Metrics | None) -> BatchSettings:
    if settings.kind is None and kind_implied_by(load_metrics(metric)) == "classification":
        return settings.model_copy(update={"kind": "classification"})
    return settings


def start(saved: SavedModel, batch: NewRows, seed: int) -> None:
    """With a hierarchy, a method that cannot learn labels learns single classes."""
    kind = NUMBERS if batch.y.ndim == 2 else saved.record.kind("class")
    try:
        Course.start(saved.learner, _spec(saved, batch, kind), seed)
    except InputError:
        if kind is not LABELS:
            raise
        Course.start(saved.learner, _spec(saved, batch, CLASS), seed)
    if isinstance(saved.reading, TableReading):
        saved.added_inputs = len(saved.reading.encoder.added)


def _spec(saved: SavedModel, batch: NewRows, kind: Kind) -> Spec:
    spec = kind.spec(saved.reading.inputs, batch.x.shape[1:], batch.y)
    is_table = isinstance(saved.reading, TableReading)
    if saved.learner.takes_raw_inputs():  # the one kind of model that is worth a GPU here
        return replace(spec, is_text=is_table, device="auto")
    return replace(spec, is_encoded_table=is_table and not saved.learner.takes_columns())


def take_logarithms_if_better(
    saved: SavedModel, batch: NewRows, settings: BatchSettings, metric: Metric
) -> list[str]:
    """For the default method."""
    if batch.y.ndim == 1 or not is_very_skewed(batch.y):
        return []
    spec, seed = saved.learner.spec, saved.learner.seed
    learned = np.flatnonzero(~batch.held(settings, seed))  # held-out rows must choose nothing
    rows = batch[learned[:: len(learned) // MOST_TRIED_ROWS + 1]]
    plain, logged = (_trial(method, spec, seed, rows, metric) for method in ("ridge", LOGGED))
    if not metric.worsening(logged, plain) > 0:
        return []
    saved.learner = Course.start(learner_from(LOGGED, seed), spec, seed).learner
    return [
        f"The target is very skewed, so the method is {LOGGED}. In a trial its {metric.title} was "
        f"{logged:.3f}, and that of plain ridge {plain:.3f}."
    ]


def _trial(method: str, spec: Spec, seed: int, batch: NewRows, metric: Metric) -> float:
    learner, tested = learner_from(method, seed), batch.held(BatchSettings(test_share=0.3), seed)
    import_for_learning(learner)
    course = Course.start(learner, spec, seed)
    course.teach_rows(batch.x[~tested], batch.y[~tested])
    return metric(Answers(batch.y[tested], course.predict(batch.x[tested]).clip(min=0)))
