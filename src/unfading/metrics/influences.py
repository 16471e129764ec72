"""Metrics that are no mean over rows, as each row's influence on them.

The mean of these losses is one less the metric. Their spread gives its interval (the delta method).
"""

from collections.abc import Callable

import numpy as np

from unfading.metrics.metric import Answers
from unfading.metrics.scores import Array


def f1(answers: Answers) -> Array:
    truth, predicted = answers.truth, _single(answers.predictions)
    right, sizes = truth & predicted, truth.mean(axis=0) + predicted.mean(axis=0)
    occurs = sizes > 0
    weights = np.where(occurs, 1 / (sizes * occurs.sum()), 0)
    scores = np.where(occurs, 2 * right.mean(axis=0) / sizes, 0)
    influences = 2 * right @ weights - truth @ (scores * weights) - predicted @ (scores * weights)
    return np.asarray(1 - scores[occurs].mean() - influences)


def precision(answers: Answers) -> Array:
    """A class that occurs but is never predicted scores 0, as in scikit-learn."""
    truth, predicted = answers.truth, _single(answers.predictions)
    right, sizes = truth & predicted, predicted.mean(axis=0)
    occurs = truth.any(axis=0) | (sizes > 0)
    weights = np.where(sizes > 0, 1 / (sizes * occurs.sum()), 0)
    scores = np.where(sizes > 0, right.mean(axis=0) / sizes, 0)
    return np.asarray(
        1 - scores.sum() / occurs.sum() - right @ weights + predicted @ (scores * weights)
    )


def auc(answers: Answers) -> Array:
    return _mean_over_classes(_placements, answers)


def average_precision(answers: Answers) -> Array:
    return _mean_over_classes(_precisions, answers)


def _single(predictions: Array) -> Array:
    """A row that is given several classes counts as one given none."""
    return np.asarray(predictions & (predictions.sum(axis=1, keepdims=True) == 1))


def _mean_over_classes(of_class: Callable[[Array, Array], Array], answers: Answers) -> Array:
    """Over those that some rows have and some lack."""
    assert answers.scores is not None
    total, classes = np.zeros(len(answers)), 0
    for is_own, scores in zip(answers.truth.T, answers.scores.T, strict=True):
        if is_own.any() and not is_own.all():
            total += of_class(is_own, scores)
            classes += 1
    return 1 - total / classes


def _placements(is_own: Array, scores: Array) -> Array:
    """DeLong's placement values."""
    beaten = _share_below(scores[is_own], scores[~is_own])
    beating = 1 - _share_below(scores[~is_own], scores[is_own])
    area, share, values = beaten.mean(), is_own.mean(), np.empty(len(scores))
    values[is_own] = area + (beaten - area) / share
    values[~is_own] = area + (beating - area) / (1 - share)
    return values


def _share_below(values: Array, others: Array) -> Array:
    """For each value, the share of `others` below it. A tie counts half."""
    others = np.sort(others)
    order = np.argsort(values)  # a search for rising values stays in the processor's cache
    rising = values[order]
    below = np.empty(len(values))
    below[order] = others.searchsorted(rising, "left") + others.searchsorted(rising, "right")
    return np.asarray(below / (2 * len(others)))


def _precisions(is_own: Array, scores: Array) -> Array:
    """A row counts at its own threshold if it is of the class, and at every lower threshold."""
    level = np.unique(scores, return_inverse=True)[1]
    own, everyone = np.bincount(level, is_own), np.bincount(level)
    flagged = np.cumsum(everyone[::-1])[::-1]
    precise = np.cumsum(own[::-1])[::-1] / flagged
    average = float(own @ precise / own.sum())
    gain, cost = np.cumsum(own / flagged), np.cumsum(own * precise / flagged)
    influences = is_own * (precise - average + gain)[level] - cost[level]
    return np.asarray(average + influences / is_own.mean())
