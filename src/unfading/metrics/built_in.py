"""The metrics that `--metric` takes by name. A new one is a function here and a line in _LISTED."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from unfading.contract import KindName
from unfading.errors import InputError, unknown_name
from unfading.metrics import influences
from unfading.metrics.metric import LOWER, Answers, Metric, one_minus
from unfading.metrics.scores import Array, row_scores

SHARE, FROM_ZERO = (0, 1), (0, math.inf)


# The losses on numbers also take a stack of resamples, so they count their axes from the end.
def _squared_errors(answers: Answers) -> Array:
    return np.asarray(np.square(answers.truth - answers.predictions).mean(axis=-1))


def _absolute_errors(answers: Answers) -> Array:
    return np.asarray(np.abs(answers.truth - answers.predictions).mean(axis=-1))


def _unexplained(answers: Answers) -> Array:
    truth = answers.truth
    variance = np.where(np.ptp(truth, axis=-2) > 0, truth.var(axis=-2), np.nan)[..., None, :]
    return np.asarray((np.square(truth - answers.predictions) / variance).mean(axis=-1))


def _weighted_errors(answers: Answers) -> Array:
    size = np.abs(answers.truth).mean(axis=(-2, -1))[..., None]
    return np.asarray(_absolute_errors(answers) / size)


def _root(loss: float) -> float:
    return math.sqrt(max(loss, 0))


def _is_wrong(answers: Answers) -> Array:
    return np.asarray((answers.truth != answers.predictions).any(axis=1))


def _lost_similarity(answers: Answers) -> Array:
    return 1 - row_scores(answers.truth, answers.predictions)["pw_js"]


def _balanced_errors(answers: Answers) -> Array:
    sizes = answers.truth.sum(axis=0)
    weights = np.where(sizes > 0, len(answers) / (np.count_nonzero(sizes) * sizes), 0)
    return np.asarray(_is_wrong(answers) * (answers.truth @ weights))


def _misses(answers: Answers) -> Array:
    return np.asarray((answers.truth & ~answers.predictions)[:, 0] / answers.truth.mean())


def _surprises(answers: Answers) -> Array:
    assert answers.probabilities is not None
    own = (answers.probabilities * answers.truth).sum(axis=1, dtype=np.float64)
    return np.asarray(-np.log(own.clip(min=np.finfo(np.float64).eps)))


def _unfounded(answers: Answers) -> Array:
    return 1 - row_scores(answers.truth, answers.predictions)["precision"]


def _of_class(losses: Callable[[Answers], Array], name: str, answers: Answers) -> Array:
    if name not in answers.classes:  # it is taught later
        return np.full(len(answers), np.nan)
    return losses(answers.only(answers.classes.index(name)))


_LISTED = (
    Metric(
        "r2",
        "R²",
        "One less the mean squared error over the variance of the truth.",
        range=(-math.inf, 1),
        kinds=("numbers",),
        losses=_unexplained,
        from_loss=one_minus,
    ),
    Metric(
        "mae",
        "MAE",
        "The mean absolute error.",
        LOWER,
        FROM_ZERO,
        ("numbers",),
        losses=_absolute_errors,
        has_units=True,
    ),
    Metric(
        "rmse",
        "RMSE",
        "The root of the mean squared error.",
        LOWER,
        FROM_ZERO,
        ("numbers",),
        losses=_squared_errors,
        from_loss=_root,
        has_units=True,
    ),
    Metric(
        "wape",
        "WAPE",
        "The sum of the absolute errors over the sum of the absolute true values.",
        LOWER,
        FROM_ZERO,
        ("numbers",),
        losses=_weighted_errors,
    ),
    Metric(
        "accuracy",
        "accuracy",
        "The share of rows that are exactly right.",
        range=SHARE,
        kinds=("class", "labels"),
        losses=_is_wrong,
        from_loss=one_minus,
    ),
    Metric(
        "balanced_accuracy",
        "balanced accuracy",
        "The mean of the classes' recalls.",
        range=SHARE,
        kinds=("class",),
        losses=_balanced_errors,
        from_loss=one_minus,
    ),
    Metric(
        "macro_f1",
        "macro F1",
        "The mean of the classes' F1 scores.",
        range=SHARE,
        kinds=("class",),
        losses=influences.f1,
        from_loss=one_minus,
        is_row_mean=False,
    ),
    Metric(
        "auc",
        "AUC",
        "The area under the ROC curve of each class against the rest, as a mean over the classes.",
        range=SHARE,
        kinds=("class", "labels"),
        needs="scores",
        losses=influences.auc,
        from_loss=one_minus,
        is_row_mean=False,
    ),
    Metric(
        "precision",
        "precision",
        "The share of a class's predictions that are right, as a mean over the classes.",
        range=SHARE,
        kinds=("class", "labels"),
        losses=influences.precision,
        from_loss=one_minus,
        is_row_mean=False,
    ),
    Metric(
        "average_precision",
        "average precision",
        "The area under a class's curve of precision and recall, as a mean over the classes.",
        range=SHARE,
        kinds=("class", "labels"),
        needs="scores",
        losses=influences.average_precision,
        from_loss=one_minus,
        is_row_mean=False,
    ),
    Metric(
        "log_loss",
        "log loss",
        "The mean negative logarithm of the true class's probability.",
        LOWER,
        FROM_ZERO,
        ("class",),
        needs="probabilities",
        losses=_surprises,
        has_units=True,
    ),
    Metric(
        "pw_js",
        "pw-JS",
        "The precision-weighted Jaccard similarity of the true and the predicted labels.",
        range=SHARE,
        kinds=("class", "labels"),
        losses=_lost_similarity,
        from_loss=one_minus,
    ),
)
BUILT_IN = {metric.name: metric for metric in _LISTED}
_RECALL = replace(
    BUILT_IN["accuracy"],
    title="recall",
    definition="The share of a class's rows that are given that class",
    losses=_misses,
)
# These can be taken on one class, as in recall:fraud.
OF_ONE_CLASS = {"recall": _RECALL} | {n: BUILT_IN[n] for n in ("precision", "average_precision")}
_NEGATIVE_AND_POSITIVE = (
    ("0", "1"),
    ("-1", "1"),
    ("false", "true"),
    ("no", "yes"),
    ("negative", "positive"),
)


def named_class(name: str) -> str | None:
    """The class in a metric's name, such as recall:fraud."""
    metric, colon, wanted = name.partition(":")
    return wanted if colon and metric in OF_ONE_CLASS else None


def positive_class(classes: Sequence[str]) -> str | None:
    """Of a pair such as 0 and 1, or no and yes."""
    ordered = sorted(classes, key=str.lower)
    return ordered[1] if tuple(map(str.lower, ordered)) in _NEGATIVE_AND_POSITIVE else None


def is_built_in(name: str) -> bool:
    return name in BUILT_IN or named_class(name) is not None


def built_in(name: str) -> Metric:
    if name in BUILT_IN:
        return BUILT_IN[name]
    wanted = named_class(name)
    if wanted is None:
        error = unknown_name("metric", name, [*BUILT_IN, *(f"{n}:CLASS" for n in OF_ONE_CLASS)])
        raise InputError(f"{error} Or give file.py::function.")
    return replace(_for_class(OF_ONE_CLASS[name.partition(":")[0]], wanted), name=name)


def as_usually_meant(metric: Metric, kind: KindName, classes: Sequence[str]) -> Metric:
    """Precision is the positive class's where there is one, and each row's for sets of labels."""
    if metric.losses is influences.precision and kind == "labels":
        definition = "The share of a row's predicted labels that are true, as a mean over the rows."
        return replace(metric, definition=definition, losses=_unfounded, is_row_mean=True)
    positive = positive_class(classes) if kind == "class" else None
    if positive and metric.losses in (influences.precision, influences.average_precision):
        return _for_class(metric, positive)
    return metric


def _for_class(metric: Metric, name: str) -> Metric:
    assert metric.losses
    return replace(
        metric,
        title=f"{metric.title} of {name}",
        definition=f"{metric.definition.partition(',')[0]}, for the class {name}.",
        losses=partial(_of_class, metric.losses, name),
    )
