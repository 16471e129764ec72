"""Is a difference between two methods real? Paired differences over whole runs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from unfading.errors import InputError

ALPHA, POWER, MOST_SEEDS = 0.05, 0.8, 10_000


@dataclass(frozen=True)
class Difference:
    """First minus second. `interval` and `p_value` are None where nothing varied."""

    mean: float
    median: float
    pairs: int
    wins: int
    deviation: float | None = None
    interval: tuple[float, float] | None = None
    p_value: float | None = None


def paired_difference(
    first: ArrayLike, second: ArrayLike, *, groups: ArrayLike | None = None
) -> Difference:
    """The mean difference with its 95% t interval. Entry i of both comes from the same seed.

    Pairs with the same value in `groups`, such as repeats of one task order, are averaged first.
    """
    from scipy.special import stdtr, stdtrit  # importing scipy.stats would slow `report` by a fifth

    a, b = np.asarray(first, dtype=float), np.asarray(second, dtype=float)
    if a.ndim != 1 or a.shape != b.shape or not a.size or not np.isfinite(a - b).all():
        raise InputError("A paired difference needs two equally long lists of finite scores.")
    differences = a - b
    if groups is not None:
        group = np.unique(np.asarray(groups), return_inverse=True)[1]
        differences = np.bincount(group, differences) / np.bincount(group)
    n, mean = len(differences), float(differences.mean())
    median, wins = float(np.median(differences)), int((differences > 0).sum())
    if np.ptp(differences) <= 1e-12 * max(np.abs(a).max(), np.abs(b).max()):
        return Difference(mean, median, n, wins)
    deviation = float(differences.std(ddof=1))
    error = deviation / np.sqrt(n)
    margin = float(stdtrit(n - 1, 1 - ALPHA / 2) * error)
    p_value = float(2 * stdtr(n - 1, -abs(mean) / error))
    return Difference(mean, median, n, wins, deviation, (mean - margin, mean + margin), p_value)


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted so that the chance of any false finding among them stays at the level used."""
    order = np.argsort(p_values)
    scaled = np.asarray(p_values, dtype=float)[order] * np.arange(len(order), 0, -1)
    adjusted = np.empty(len(order))
    adjusted[order] = np.minimum(np.maximum.accumulate(scaled), 1)
    return [float(value) for value in adjusted]


def seeds_needed(difference: Difference, comparisons: int = 1) -> int | None:
    """Pairs that would establish a difference of this size four times in five, if not too many."""
    from scipy.special import stdtrit

    if not difference.deviation:
        return None
    n = np.arange(difference.pairs + 1, MOST_SEEDS + 1)
    needed = stdtrit(n - 1, 1 - ALPHA / comparisons / 2) + stdtrit(n - 1, POWER)
    enough = n[abs(difference.mean) / difference.deviation * np.sqrt(n) >= needed]
    return int(enough[0]) if enough.size else None
