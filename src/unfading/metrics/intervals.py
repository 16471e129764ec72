"""Intervals for a paired change that hold for few rows and heavy tails."""

import math
from collections.abc import Callable
from contextlib import suppress
from statistics import NormalDist
from warnings import catch_warnings

import numpy as np

from unfading.errors import InputError
from unfading.metrics.scores import Array
from unfading.state.hashing import generator

RESAMPLES, MOST_SIGNS = 400, 100
UNBOUNDED = (-math.inf, math.inf)


def critical_value(alpha: float) -> float:
    return NormalDist().inv_cdf(1 - alpha / 2)


def total_interval(
    rises: Array, unseen: list[float], z: float, may_cap: bool
) -> tuple[float, float]:
    """For the sum of independent `rises`. `unseen` ones count against each end, as if seen too."""
    if len(rises) <= z**2:
        return UNBOUNDED
    least = _least_mean(np.append(rises, unseen), z, may_cap)
    most = -_least_mean(np.append(-rises, unseen), z, may_cap)
    count = len(rises) + len(unseen)
    return least * count, most * count


def _least_mean(values: Array, z: float, may_cap: bool) -> float:
    """The lower end of an interval for the mean: the least m with Σ(v − m) ≤ z·√Σ(v − m)².

    Unlike a t interval, this holds for few rows and heavy tails (Efron, 1969). For right or wrong
    it is McNemar's test. A huge value would widen it, though it only raises the mean. So the
    values are also tried with a cap on them, at every height, and the highest end counts.
    """
    rows = len(values)
    if not may_cap:
        return float(values.mean() - z * math.sqrt(values.var() / (rows - z**2)))
    ordered, counts = np.unique(values, return_counts=True)
    below = np.cumsum(counts, dtype=float)
    above = rows - below
    sums, squares = np.cumsum(ordered * counts), np.cumsum(np.square(ordered) * counts)
    # Between two neighbouring values, the best cap is where the end's derivative is 0.
    scatter = (squares - np.square(sums) / below).clip(min=0)
    slope = z**2 * below**2 / (rows * (rows - z**2)) - above * below / rows
    with np.errstate(divide="ignore", invalid="ignore"):
        best = sums / below + np.sqrt(np.where(slope > 0, scatter / slope, np.inf))
    caps = best.clip(ordered, np.append(ordered[1:], ordered[-1]))
    means = (sums + above * caps) / rows
    variances = ((squares + above * np.square(caps)) / rows - np.square(means)).clip(min=0)
    return float((means - z * np.sqrt(variances / (rows - z**2))).max())


def sign_test(lost: int, gained: int) -> float:
    """The chance of so many losses or more from a fair coin. 1 where there are many throws."""
    throws = lost + gained
    if throws > MOST_SIGNS:
        return 1.0
    return float(sum(math.comb(throws, each) for each in range(gained + 1)) / 2**throws)


def resampled_interval(
    drop_on: Callable[[Array], float], rows: int, starts: Array, z: float
) -> tuple[float, float]:
    """A paired bootstrap of the blocks that begin at `starts`.

    Resamples say little about the far tails. So their 95% interval is stretched to `z`, and
    widened for few blocks as `_least_mean` is.
    """
    blocks = len(starts)
    if blocks <= z**2:
        return UNBOUNDED
    rng, drops = generator(0, "paired bootstrap"), []
    sizes = np.diff(starts, append=rows)
    with catch_warnings(action="ignore"):
        for _ in range(RESAMPLES):
            drawn = rng.integers(blocks, size=blocks)
            ends = np.cumsum(sizes[drawn])
            shifts = np.repeat(starts[drawn] + sizes[drawn] - ends, sizes[drawn])
            with suppress(InputError):  # a resample may lack a class
                drops.append(drop_on(shifts + np.arange(ends[-1])))
    drops = [each for each in drops if math.isfinite(each)]
    if len(drops) < RESAMPLES / 2:
        return UNBOUNDED
    low, middle, high = np.quantile(drops, [0.025, 0.5, 0.975]).tolist()
    stretch = z / critical_value(0.05) * math.sqrt(blocks / (blocks - z**2))
    return middle - stretch * (middle - low), middle + stretch * (high - middle)
