"""ACC, BWT, LA, FWT and forgetting of a score matrix."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from unfading.errors import InputError


def summarize(matrix: Any, baseline: Any = None) -> dict[str, float | None]:
    """`matrix[t][j]` is task j's score after task t, and `baseline[j]` its score before any.

    A task with no score at all is left out. Otherwise a metric that needs a missing cell is None.
    """
    try:
        if isinstance(matrix, list | tuple) and all(len(r) == t + 1 for t, r in enumerate(matrix)):
            matrix = [
                [*row, *[None] * (len(matrix) - len(row))] for row in matrix
            ]  # as logs have it
        scores = np.array(matrix, dtype=np.float64)
    except (TypeError, ValueError):
        raise InputError("A score matrix holds numbers: a square, or its lower triangle.") from None
    if scores.ndim != 2 or scores.shape[0] != scores.shape[1] or not scores.size:
        raise InputError(f"A score matrix is square, but this one has shape {scores.shape}.")
    before = np.full(len(scores), np.nan) if baseline is None else np.array(baseline, dtype=float)
    if before.shape != (len(scores),):
        raise InputError(f"The baseline needs one score for each of the {len(scores)} tasks.")
    tasks = np.flatnonzero(~np.isnan(scores).all(axis=0))
    earlier, later = tasks[tasks < len(scores) - 1], tasks[tasks > 0]
    best = np.array([scores[j:-1, j].max() for j in earlier])
    return {
        "acc": _mean(scores[-1, tasks]),
        "bwt": _mean(scores[-1, earlier] - scores[earlier, earlier]),
        "la": _mean(scores[tasks, tasks]),
        "fwt": _mean(scores[later - 1, later] - before[later]),
        "forgetting": _mean(best - scores[-1, earlier]),
    }


def next_score(matrix: NDArray[np.float64]) -> float | None:
    """The mean score on a task just before it is learned."""
    later = np.flatnonzero(~np.isnan(matrix[:, 1:]).all(axis=0)) + 1
    return _mean(matrix[later - 1, later])


def _mean(values: NDArray[np.float64]) -> float | None:
    return float(values.mean()) if values.size and np.isfinite(values).all() else None
