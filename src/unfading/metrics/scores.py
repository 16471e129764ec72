"""Scores of predictions. Truth and predictions are keyword-only, as the scores are lopsided."""

import warnings
from collections.abc import Hashable, Iterable
from collections.abc import Set as AbstractSet
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from unfading.data.label_sets import Names, check_not_scores, label_sets, with_whole_numbers
from unfading.errors import InputError, some_of

Array = NDArray[Any]
LabelSets = Array | Iterable[Iterable[Hashable]] | AbstractSet[Hashable]


def r2(*, truth: ArrayLike, predictions: ArrayLike) -> float | None:
    """1 − MSE / Var(truth), never clipped; the mean over targets if there are several.

    None, with a warning, where the truth is constant.
    """
    if hasattr(truth, "columns") and hasattr(predictions, "columns"):
        predictions = _with_columns_of(truth, predictions)
    true, predicted = _columns(truth, "truth"), _columns(predictions, "predictions")
    if true.shape != predicted.shape:
        raise InputError(f"The truth has shape {true.shape}, the predictions {predicted.shape}.")
    score = r2_by_group(true, predicted, np.zeros(len(true), dtype=np.int64), 1)[0]
    if np.isnan(score):
        warnings.warn("R² is undefined, because the truth is constant.", stacklevel=2)
        return None
    return float(score)


def r2_by_group(truth: Array, predictions: Array, group: Array, groups: int) -> Array:
    """R² of each group of rows. NaN where a group has no rows or a constant target."""
    sizes = np.bincount(group, minlength=groups)
    scores = []
    for true, predicted in zip(truth.T, predictions.T, strict=True):
        # Measured from one of its own values, a constant group has a spread of exactly 0.
        origin = np.zeros(groups)
        origin[group] = true
        shifted = true - origin[group]
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            means = np.bincount(group, shifted, groups) / sizes
            spread = np.bincount(group, (shifted - means[group]) ** 2, groups)
            error = np.bincount(group, (true - predicted) ** 2, groups)
            scores.append(np.where(spread > 0, 1 - error / spread, np.nan))
    return np.asarray(np.mean(scores, axis=0))


def _columns(values: ArrayLike, what: str) -> Array:
    try:
        array = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"The {what} must be numbers: {error}.") from None
    if array.ndim not in (1, 2) or not array.size:
        raise InputError(f"The {what} must have shape (rows,) or (rows, targets), with rows.")
    if not np.isfinite(array).all():
        row = np.argwhere(~np.isfinite(array))[0][0]
        raise InputError(f"Row {row} of the {what} is not a finite number.")
    return array.reshape(len(array), -1)


def row_scores(truth: Array, predictions: Array) -> dict[str, Array]:
    """Each row's scores, from Boolean matrices. A ratio with nothing below it is 0."""
    shared = np.count_nonzero(truth & predictions, axis=1)
    true, predicted = np.count_nonzero(truth, axis=1), np.count_nonzero(predictions, axis=1)
    either = true + predicted - shared
    jaccard, precise = shared / np.maximum(either, 1), shared / np.maximum(predicted, 1)
    return {
        "pw_js": jaccard * precise,
        "js": jaccard,
        "exact_match": shared == either,
        "precision": precise,
    }


def label_scores(truth: Array, predictions: Array) -> dict[str, float]:
    means = {name: float(rows.mean()) for name, rows in row_scores(truth, predictions).items()}
    found = np.count_nonzero(truth & predictions) / max(int(np.count_nonzero(truth)), 1)
    return means | {"recall": float(found)}


def pw_js(*, truth: LabelSets, predictions: LabelSets) -> float:
    """Precision-weighted Jaccard similarity: the mean over rows of Jaccard times precision."""
    return label_scores(*as_matrices(truth, predictions))["pw_js"]


def js(*, truth: LabelSets, predictions: LabelSets) -> float:
    """Jaccard similarity: the mean over rows of intersection over union."""
    return label_scores(*as_matrices(truth, predictions))["js"]


def exact_match(*, truth: LabelSets, predictions: LabelSets) -> float:
    """The share of rows whose predicted set is the true one."""
    return label_scores(*as_matrices(truth, predictions))["exact_match"]


def precision(*, truth: LabelSets, predictions: LabelSets) -> float:
    """The mean over rows of the share of predicted labels that are true."""
    return label_scores(*as_matrices(truth, predictions))["precision"]


def recall(*, truth: LabelSets, predictions: LabelSets) -> float:
    """The share of all true labels that were predicted."""
    return label_scores(*as_matrices(truth, predictions))["recall"]


def as_matrices(truth: LabelSets, predictions: LabelSets) -> tuple[Array, Array]:
    """Two indicator matrices, two sequences of label sets, or two sets that are one row each."""
    if hasattr(truth, "columns") and hasattr(predictions, "columns"):
        predictions = _with_columns_of(truth, predictions)
    true, predicted = _matrix_or_sets(truth), _matrix_or_sets(predictions)
    if len(true) != len(predicted) or not len(true):
        raise InputError(f"The truth has {len(true)} rows, the predictions {len(predicted)}.")
    if isinstance(true, list) and isinstance(predicted, list):
        true_sets, predicted_sets = with_whole_numbers([true, predicted])
        check_not_scores(true_sets, predicted_sets)
        labels = dict.fromkeys(label for row in true_sets + predicted_sets for label in row)
        columns = {label: i for i, label in enumerate(labels)}
        return indicators(true_sets, columns), indicators(predicted_sets, columns)
    if isinstance(true, list) or isinstance(predicted, list) or true.shape != predicted.shape:
        raise InputError("Give truth and predictions both as sets, or as matrices of one shape.")
    return true, predicted


def _with_columns_of(truth: Any, predictions: Any) -> Any:
    """Frames are matched by their columns' names, unless they share none."""
    names, given = list(truth.columns), set(predictions.columns)
    if given.isdisjoint(names):
        return predictions
    if odd := given ^ set(names):
        raise InputError(
            f"Only one of the two frames has the columns {some_of(sorted(map(str, odd)))}."
        )
    return predictions[names]


def _matrix_or_sets(rows: Any) -> Array | list[Names]:
    rows = [rows] if isinstance(rows, AbstractSet) else rows
    if hasattr(rows, "shape"):
        rows = np.asarray(rows.toarray() if hasattr(rows, "toarray") else rows)
        if rows.ndim == 2:
            if not np.isin(rows, (0, 1)).all():
                raise InputError("A label matrix holds only 0 and 1. Threshold scores first.")
            return np.asarray(rows, dtype=bool)
    given = [row.tolist() if hasattr(row, "tolist") else row for row in rows]
    lists = [row for row in given if isinstance(row, list | tuple)]
    is_a_grid = len(lists) == len(given) and len({len(row) for row in lists}) == 1
    if is_a_grid and len(lists[0]) > 1 and all(cell in (0, 1) for row in lists for cell in row):
        raise InputError("These lists look like 0/1 indicators. Give a NumPy array, or sets.")
    return label_sets(given, "the labels")


def indicators(sets: Iterable[Iterable[Any]], columns: dict[Any, int]) -> Array:
    rows = list(sets)
    matrix = np.zeros((len(rows), len(columns)), dtype=bool)
    for i, labels in enumerate(rows):
        matrix[i, [columns[label] for label in labels]] = True
    return matrix
