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


def metrics_of(
    saved: SavedModel, given: Metrics | None, batch: NewRows, has_new_limit: bool
) -> dict[str, Metric]:
    """Those that are given, or else the remembered ones, or else the kind's default."""
    kind = saved.kind
    named = named_metrics(given)
    if named:
        _remember(
            saved,
            {name: each if isinstance(each, str) else OWN_FUNCTION for name, each in named.items()},
            has_new_limit,
        )
    else:
        _check_built_in(saved.record.metrics)
    metrics = load_metrics(named if named else saved.record.metrics)
    if not metrics:
        return {kind.metric: BUILT_IN[kind.metric]}

    truth, classes = (
        batch.y[:500],
        sorted({*saved.classes, *batch.y.ravel().tolist()} if batch.y.ndim == 1 else ()),
    )
    if classes:
        truth = truth[:, None] == np.array(classes)
    for name, metric in metrics.items():
        metric = for_problem(metric, kind, classes)
        check_can_give(saved.learner, metric)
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


def _remember(saved: SavedModel, metrics: dict[str, str], has_new_limit: bool) -> None:
    first, before = next(iter(metrics)), next(iter(saved.record.metrics), saved.kind.metric)
    limit = saved.record.remembered().max_drop
    if first != before and limit is not None and not has_new_limit:
        raise InputError(
            f"The model's --max-drop {limit:g} is in the units of {before}. Give one for {first}, "
            "or --max-drop inf for none."
        )
    for batch in saved.batches if first != before else ():  # they are in other units
        batch.on_arrival = batch.when_learned = batch.now = batch.best = batch.reference = None
    saved.record.metrics = metrics
