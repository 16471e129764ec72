"""Which of a table's rows are held out. `run` and `learn` both ask here."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from unfading.contract import Array
from unfading.readers.tables.supervised import Examples
from unfading.streams.stream import hold_out

FEWEST_HELD_DAYS = 5


def held_rows(
    rows: int,
    share: float,
    is_last: bool,
    rng: np.random.Generator,
    time: Array | None = None,
    groupings: Iterable[Array] = (),
    by_day: bool = False,
) -> Array:
    """Marks about a share of the rows: random ones, or the last, by their `time` if they have one.

    With `by_day`, random rows come in whole days, where there are enough of those.
    Each of `groupings` numbers the rows' classes or categories. Every group keeps rows to learn.
    """
    order = np.arange(rows)
    if is_last and time is not None:
        time = np.nan_to_num(time, nan=-np.inf)
        order = np.argsort(time, kind="stable")
    held = _random_days(time, share, rng) if by_day and not is_last and time is not None else None
    if held is None:
        held = hold_out(rows, share, is_last, rng)
    if is_last and time is not None and held.any():
        held = _from_the_start_of_a_day(np.floor(time[order]), held)
    for groups in groupings:
        _give_back(held, groups[order])
    return held[np.argsort(order)]


def _random_days(time: Array, share: float, rng: np.random.Generator) -> Array | None:
    """Marks the rows of random days, as those of one day resemble each other. None if few."""
    days, of_row = np.unique(np.floor(time), return_inverse=True)
    if len(days) * share < FEWEST_HELD_DAYS:
        return None
    held = hold_out(len(days), share, False, rng)[of_row]
    return held if share / 2 <= held.mean() <= 1.5 * share else None


def groupings_of(examples: Examples) -> list[Array]:
    """Each row's class, and its category in each column of categories."""
    groupings = [] if examples.targets.classes is None else [examples.targets.y]
    for cells in examples.cells.values():
        # Where most rows are alone in their category, none would be left to hold out.
        if isinstance(cells, pl.Series) and cells.n_unique() <= len(cells) / 2:
            groupings.append(cells.rank("dense").fill_null(0).to_numpy())
    return groupings


def _from_the_start_of_a_day(days: Array, held: Array) -> Array:
    """Rows of one day resemble each other, so the cut moves to the nearest change of day."""
    starts = np.flatnonzero(days[1:] != days[:-1]) + 1
    starts = starts[(starts >= len(days) / 2) & (starts <= len(days) - 2)]
    if not len(starts):
        return held
    return np.arange(len(days)) >= int(starts[np.abs(starts - held.argmax()).argmin()])


def _give_back(held: Array, groups: Array) -> None:
    """A group that would be held out whole, or nearly, gives its first half to training."""
    groups = np.unique(groups, return_inverse=True)[1]
    sizes, learned = np.bincount(groups), np.bincount(groups, weights=~held)
    for group in np.flatnonzero(learned < sizes / 4):
        own = np.flatnonzero(groups == group)
        held[own[: (len(own) + 1) // 2]] = False
