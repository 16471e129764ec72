"""The metrics by which a model is scored and gated. It remembers them."""

import numpy as np

from unfading.errors import InputError
from unfading.evaluation.learner_calls import check_can_give
from unfading.metrics.built_in import BUILT_IN, is_built_in
from unfading.metrics.chosen import (
    Metrics,
    check_direction,
    for_problem,
    load_metrics,
    named_metrics,
    with_direction,
)
from unfading.metrics.metric import Answers, Metric
from unfading.updating.batches import NewRows
from unfading.updating.model_file import SavedModel

OWN_FUNCTION = "your own function"


def metrics_of(saved: SavedModel, given: Metrics | None, batch: NewRows) -> dict[str, Metric]:
    """Those that are given, or else the remembered ones, or else the kind's default."""
    kind = saved.course.kind
    named = named_metrics(given)
    if named:
        _remember(
            saved,
            {name: each if isinstance(each, str) else OWN_FUNCTION for name, each in named.items()},
        )
    else:
        _check_built_in(saved.metrics)
    metrics = load_metrics(named if named else saved.metrics)
    if not metrics:
        return {kind.metric: BUILT_IN[kind.metric]}

    truth, classes = (
        batch.y[:500],
        sorted({*saved.classes, *batch.y.ravel().tolist()} if batch.y.ndim == 1 else ()),
    )
    if classes:
        truth = truth[:, None] == np.array(classes)
    for name, metric in metrics.items():
        check_can_give(saved.learner, metric)
        metric = for_problem(metric, kind, classes)
        metrics[name] = with_direction(metric, Answers(truth, truth, tuple(classes)))
        check_direction(metrics[name])
    return metrics


def _check_built_in(remembered: dict[str, str]) -> None:
    for name, source in remembered.items():
        if not is_built_in(source):
            raise InputError(
                f"This model is scored by {name} ({source}), which is never run on a file's "
                "say-so. Give the same --metric again."
            )


def _remember(saved: SavedModel, metrics: dict[str, str]) -> None:
    if next(iter(metrics)) != next(iter(saved.metrics), saved.course.kind.metric):
        for batch in saved.batches:  # these are in the units of another metric
            batch |= dict.fromkeys(("on_arrival", "when_learned", "now", "best"))
    saved.metrics = metrics
