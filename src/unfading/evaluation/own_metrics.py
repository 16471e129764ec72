"""A user's own scores, taken after each task on all test rows so far."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from unfading.contract import Array
from unfading.errors import InputError
from unfading.metrics.kinds import CLASS, KINDS, NUMBERS
from unfading.runtime.usercode.loading import load_object
from unfading.streams.stream import Stream

Metrics = Mapping[str, Callable[..., Any] | str]
_OF_LABELS = ("pw_js", "js", "exact_match", "precision", "recall")
TAKEN = {
    *(name for kind in KINDS.values() for name in (*kind.columns, *kind.tunable)),
    *(f"final_{name}" for name in _OF_LABELS),
    *(
        "r2",
        "pw_js",
        "score",
        "train_seconds",
        "steps",
        "stored_rows",
        "state_bytes",
    ),
    *("stream", "method", "seed", "status", "runs", "failed", "median", "seconds", "state"),
}


def load_metrics(metrics: Metrics | None) -> dict[str, Callable[..., Any]]:
    if not isinstance(metrics, Mapping | None):
        raise InputError('metrics is a dictionary: {"name": function}.')
    loaded = {}
    for name, given in (metrics or {}).items():
        if {name, f"mean_{name}"} & TAKEN or f"mean_{name}" in (metrics or {}):
            raise InputError(f"The name '{name}' is taken. Give your metric another.")
        loaded[name] = load_object(given) if isinstance(given, str) else given
        if not callable(loaded[name]):
            raise InputError(f"The metric '{name}' must be a function, or file.py::function.")
    return loaded


def wants_scores(metric: Callable[..., Any]) -> bool:
    return "scores" in inspect.signature(metric).parameters


def measure(
    name: str, metric: Callable[..., Any], stream: Stream, sides: list[Array], scores: Array | None
) -> float:
    """`sides` are the truth and the predictions. With class names, scores go in sorted order."""
    truth, predictions = (_as_users_expect(side, stream) for side in sides)
    if wants_scores(metric) and scores is None:
        raise InputError(f"The metric '{name}' takes scores, so it needs a predict_scores.")
    classes = np.array(stream.labels.classes[: sides[0].shape[1]] if stream.labels else ())
    order = np.argsort(classes) if stream.kind == CLASS else np.arange(len(classes))
    offered = {"classes": classes[order], "scores": None if scores is None else scores[:, order]}
    named = {key: offered[key] for key in offered.keys() & inspect.signature(metric).parameters}
    try:
        if {"truth", "predictions"} <= inspect.signature(metric).parameters.keys():
            value = metric(truth=truth, predictions=predictions, **named)
        else:
            value = metric(truth, predictions, **named)
        return np.nan if value is None else float(value)
    except Exception as error:
        raise InputError(f"The metric '{name}' failed: {type(error).__name__}: {error}") from error


def _as_users_expect(matrix: Array, stream: Stream) -> Array:
    """As scikit-learn's metrics take them. A row without just one class is named ""."""
    if stream.labels and stream.kind == CLASS:
        names = np.array(stream.labels.classes)[matrix.argmax(axis=1)]
        return np.where(matrix.sum(axis=1) == 1, names, "")
    return np.array(matrix[:, 0] if stream.kind == NUMBERS and matrix.shape[1] == 1 else matrix)
