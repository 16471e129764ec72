"""Scores of plain classification, from Boolean matrices with one column a class."""

import numpy as np

from unfading.metrics.scores import Array


def class_scores(truth: Array, predictions: Array) -> tuple[dict[str, float], Array]:
    """Balanced accuracy and macro F1, and each class's recall (NaN for one without rows).

    A row that is given several classes counts as one that is given none.
    """
    predictions = predictions & (predictions.sum(axis=1, keepdims=True) == 1)
    right, true, given = (each.sum(axis=0) for each in (truth & predictions, truth, predictions))
    with np.errstate(invalid="ignore"):
        recall, f1 = right / true, 2 * right / (true + given)
        means = [np.nansum(each) / np.isfinite(each).sum() for each in (recall, f1)]
    return {"balanced_accuracy": means[0], "macro_f1": means[1]}, recall


def auc(truth: Array, scores: Array) -> float:
    """The mean over classes of the area under the ROC curve of each against the rest.

    That is how often a row of the class outscores another row; a tie counts half.
    """
    areas = []
    for is_own, column in zip(truth.T, scores.T, strict=True):
        own, others = column[is_own], np.sort(column[~is_own])
        if len(own) and len(others):
            beaten = others.searchsorted(own, "left") + others.searchsorted(own, "right")
            areas.append(beaten.mean() / (2 * len(others)))
    return float(np.mean(areas)) if areas else np.nan


def best_among(scores: Array, allowed: Array) -> Array:
    """Marks each row's best class among those that are allowed for it."""
    best = np.where(allowed, scores, -np.inf).argmax(axis=1)
    return np.asarray((np.arange(scores.shape[1]) == best[:, None]) & allowed)


def softmax(logits: Array) -> Array:
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def onto_simplex(scores: Array) -> Array:
    """The probabilities nearest to each row. None is quite 0, so that a log loss stays finite."""
    ordered, counts = -np.sort(-scores, axis=1), np.arange(1, scores.shape[1] + 1)
    cut = ((ordered.cumsum(axis=1) - 1) / counts).max(axis=1, keepdims=True)
    return np.asarray(0.998 * (scores - cut).clip(min=0) + 0.002 / scores.shape[1])
