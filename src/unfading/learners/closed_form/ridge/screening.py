"""Which inputs and pairs of inputs seem to matter, judged on one task's rows."""

from itertools import combinations

import numpy as np

from unfading.contract import Array

MOST_ROWS, MOST_LEVELS, PAIRED_INPUTS = 20_000, 32, 24


def has_few_values(column: Array) -> bool:
    return len(np.unique(column)) <= min(MOST_LEVELS, max(len(column) // 8, 2))


def rank(x: Array, y: Array, inputs: Array) -> tuple[list[int], dict[tuple[int, int], float]]:
    """`inputs`, the most telling first, and how much each pair adds to its two inputs alone."""
    rows = slice(None, None, len(x) // MOST_ROWS + 1)
    x, residual = x[rows], y[rows] - y[rows].mean(axis=0)
    bins = {int(i): _bins(x[:, i], 8) for i in inputs}
    by_itself = {i: _explained(cells, residual) for i, cells in bins.items()}
    # Judged again on what the stronger ones leave, so that a weak input can still show.
    gains = {}
    for i in sorted(bins, key=lambda i: -by_itself[i]):
        gains[i] = _explained(bins[i], residual)
        if gains[i] > 3:
            residual = residual - _cell_means(bins[i], residual)
    order = sorted(bins, key=lambda i: -max(by_itself[i], gains[i]))
    coarse = {i: _bins(x[:, i], 4) for i in order[:PAIRED_INPUTS]}
    pairs = {
        (a, b): _explained(coarse[a] * (coarse[b].max() + 1) + coarse[b], residual)
        for a, b in combinations(coarse, 2)
    }
    return order, pairs


def _bins(column: Array, count: int) -> Array:
    if has_few_values(column):
        return np.unique(column, return_inverse=True)[1]
    return np.searchsorted(np.quantile(column, np.arange(1, count) / count), column)


def _cell_means(cells: Array, y: Array) -> Array:
    sums = np.column_stack([np.bincount(cells, target) for target in y.T])
    return np.asarray((sums / np.maximum(np.bincount(cells), 1)[:, None])[cells])


def _explained(cells: Array, y: Array) -> float:
    """By how many standard deviations the cells' means explain more than chance would."""
    freedom, variance = np.count_nonzero(np.bincount(cells)) - 1, np.mean(y**2)
    if not freedom or not variance:
        return 0.0
    explained = np.mean(_cell_means(cells, y) ** 2) * len(y) / variance
    return float((explained - freedom) / np.sqrt(2 * freedom))
