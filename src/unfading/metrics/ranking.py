"""Which metric orders the methods, and which way."""

from collections.abc import Collection
from dataclasses import replace

from unfading.errors import InputError, unknown_name
from unfading.metrics.chosen import split_direction
from unfading.metrics.kinds import Kind
from unfading.metrics.metric import UNKNOWN, Metric
from unfading.metrics.run_metrics import metric_of
from unfading.result import Result


def ranking_metric(run: Result, asked: str | None = None, kind: Kind | None = None) -> Metric:
    """The one that was `asked` for, such as `next` or `gain:high`, or else the run's own."""
    key, direction = split_direction(asked) if asked else (default_key(run), UNKNOWN)
    metric = metric_of(run, key, kind)
    if direction != UNKNOWN:
        return replace(metric, direction=direction)
    if metric.direction == UNKNOWN:
        raise InputError(f"Say which is better: rank by {key}:low or {key}:high.")
    return metric


def default_key(run: Result) -> str:
    """The first metric that the run was given, if it is known which way that is better."""
    first = next(iter(run.chosen_metrics), None)
    if first and run.chosen_metrics[first]["direction"] != UNKNOWN:
        return first
    return run.score if run.score in run.metrics else "acc"


def check_rank(asked: str, known: Collection[str]) -> None:
    key = split_direction(asked)[0]
    if key not in known and key.partition(":")[0] in known:
        key = key.partition(":")[0]
        raise InputError(f"Say which is better: rank by {key}:low or {key}:high.")
    if key not in known:
        raise unknown_name("metric", key, known, " to rank by")
