"""Neighbouring rows, such as the hours of a forecast, share their luck. So they count as one block.

Blocks are made as long as it takes for one block to say little about the next.
"""

import math
from collections.abc import Sequence

import numpy as np

from unfading.metrics.scores import Array

# Neighbours are alike if their correlation is above this, and so many standard errors above 0.
LEAST_CORRELATION, STANDARD_ERRORS = 0.08, 3.0
STRONG_CORRELATION = 0.45
FEWEST_PAIRS, AMPLE_BLOCKS, WINDOWS, WINDOW = 40, 30, 16, 512


def block_length(series: Sequence[Array], times: Array, groups: Sequence[Array]) -> int:
    """In units of `times`, which give each row's place. Each series has a value for each row.

    Rows are compared only within their group, each of which is in the order of time. Every length
    is tried, because a file that lists all shops for each hour shows nothing at short ones.
    """
    rows = np.concatenate(groups)
    group = np.repeat(np.arange(len(groups)), [len(each) for each in groups])
    sums = np.stack([np.ones(len(rows)), *(each[rows] for each in series)])
    places, length, found = times[rows], 1, 1
    while True:
        is_first = np.append(True, (places[1:] != places[:-1]) | (group[1:] != group[:-1]))
        if not is_first.all():
            starts = np.flatnonzero(is_first)
            sums = np.add.reduceat(sums, starts, axis=1)
            places, group = places[starts], group[starts]
        if len(places) - len(groups) < FEWEST_PAIRS:
            return found
        some = _windows(len(places))
        if likeness := _likeness(sums[1:, some], sums[0, some], places[some], group[some]):
            # Likeness that is too faint to show still matters, so go further if blocks abound.
            # So too if it is strong, as longer blocks may be too few to show it.
            abound = len(places) >= 4 * AMPLE_BLOCKS * len(groups)
            found = (4 if abound or likeness > STRONG_CORRELATION else 2) * length
        places, length = places // 2, 2 * length


def most_alike_order(errors: Array, orders: Sequence[Array]) -> Array:
    """The order in which errors last longest: the rows' own, or one that gives each row a place."""

    def length(places: Array) -> int:
        rows = np.empty(len(places), dtype=np.int64)
        rows[places] = np.arange(len(places))
        return block_length([errors], places, [rows])

    return max([np.arange(len(errors)), *orders], key=length)


def block_starts(times: Array, length: int) -> Array:
    """Where each block begins, among rows that are in the order of time."""
    places = times // length
    return np.flatnonzero(np.append(True, places[1:] != places[:-1]))


def _windows(blocks: int) -> Array:
    """Stretches from all over a long series say as much as the whole of it."""
    if blocks <= WINDOWS * WINDOW:
        return np.arange(blocks)
    starts = np.linspace(0, blocks - WINDOW, WINDOWS).astype(int)
    return np.asarray((starts[:, None] + np.arange(WINDOW)).ravel())


def _likeness(series: Array, sizes: Array, places: Array, group: Array) -> float:
    """The highest correlation of neighbours in any series, or 0 if none is significant."""
    first = np.flatnonzero((np.diff(places) == 1) & (np.diff(group) == 0))
    if len(first) < FEWEST_PAIRS:
        return 0.0
    group = np.unique(group, return_inverse=True)[1]
    blocks, rows = np.bincount(group)[group], np.bincount(group, sizes)[group]
    found = 0.0
    for sums in series:
        values = (sums - sizes * np.bincount(group, sums)[group] / rows) / np.sqrt(sizes)
        values[np.abs(values) < 1e-9 * np.abs(sums)] = 0  # rounding is no pattern
        limit = np.quantile(np.abs(values), 0.9)  # nor are a few wild blocks
        values = values.clip(-limit, limit) if limit else np.sign(values)
        values -= np.bincount(group, values)[group] / blocks
        a, b = values[first], values[first + 1]
        squares = (np.square(a) + np.square(b)) / 2
        products = a * b + squares / (blocks[first] - 1)  # centring made them too low by this
        error = math.sqrt(np.square(products).sum())
        if products.sum() > max(LEAST_CORRELATION * squares.sum(), STANDARD_ERRORS * error):
            found = max(found, float(products.sum() / squares.sum()))
    return found
