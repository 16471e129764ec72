"""What the old model's errors say about chance, for a family of groups such as the months.

A small group cannot show how heavy its tails are, or how long its errors last. Its family can.
Larger errors of the new model never loosen the yardstick.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from unfading.metrics.blocks import block_length, block_starts
from unfading.metrics.intervals import critical_value, sign_test
from unfading.metrics.scores import Array

# A rise of so many of the old model's standard errors is significant, however few rows cause it.
BLOW_UP, BLOW_UP_OF_BLOCKS = 20, 5
FEWEST_BLOCKS, MANY_BLOCKS = 8, 60
# Ratios of losses that count as equal, since two models' errors may differ in shape.
MARGIN_OF_ROWS, MARGIN_OF_BLOCKS = 1.3, 1.15


@dataclass(frozen=True, eq=False)
class Errors:
    """Of both models on all rows. The losses are 0 for a perfect answer."""

    old: Array
    new: Array
    signs: list[Array]  # of each model's residuals, if they predict numbers
    times: Array | None  # each row's place; None for rows that are known to be independent
    one_error: float  # the loss of one wrong answer, or 0 for numbers

    @cached_property
    def of_all_rows(self) -> "Yardstick":
        return Yardstick(self, [np.arange(len(self.old))])

    @cached_property
    def blow_up(self) -> float:
        (rows,), (starts,) = self.of_all_rows.rows, self.of_all_rows.starts
        limit = BLOW_UP * math.sqrt(np.square(self.old).sum() + self.one_error**2)
        if len(starts) == len(rows):
            return limit
        steps = np.diff(block_sums(self.old[rows], starts))
        return max(limit, BLOW_UP_OF_BLOCKS * math.sqrt(np.square(steps).sum()))


def block_sums(values: Array, starts: Array) -> Array:
    return values if len(starts) == len(values) else np.add.reduceat(values, starts)


class Yardstick:
    def __init__(self, errors: Errors, groups: Sequence[Array]) -> None:
        """`rows` has each group's rows in the order of time, and `starts` its blocks among them."""
        self.errors, times = errors, errors.times
        if times is None:
            self.rows, self.starts = list(groups), [np.arange(len(rows)) for rows in groups]
            return
        self.rows = [rows[np.argsort(times[rows], kind="stable")] for rows in groups]
        length = block_length([np.sqrt(errors.old), *errors.signs], times, self.rows)
        self.starts = [block_starts(times[rows], length) for rows in self.rows]

    def unseen_gain(self, group: int) -> float:
        """What the new model could well have gained on one more block of the group.

        Where errors have heavy tails, the rare rows that count against the old model are missing
        from most small groups. This is the mean of the family's gains that are as rare as that.
        """
        sums, tail = self._sums(group, self.errors.old), self._largest_gains
        rarest = math.ceil(len(tail) / (len(sums) + 1))
        pooled = float(tail[:rarest].mean()) * _typical(sums) if rarest else 0.0
        return max(float(np.quantile(sums, 0.99)), pooled)

    @cached_property
    def _largest_gains(self) -> Array:
        """Of each block, in its group's typical losses. The largest may be a fault in the truth."""
        gains = [np.empty(0)]
        for group in range(len(self.rows)):
            old, new = self._sums(group, self.errors.old), self._sums(group, self.errors.new)
            if old.any():
                gains.append((old - new) / _typical(old))
        falling = -np.sort(-np.concatenate(gains))
        return np.append(falling[1:2], falling[1:])

    def _sums(self, group: int, losses: Array) -> Array:
        return block_sums(losses[self.rows[group]], self.starts[group])

    def excess(self, group: int, alpha: float) -> float:
        """Above 1 if the group's losses rose by more than chance can explain.

        This finds a ruined group that has too few blocks for an interval to show it.
        """
        rows, errors = self.rows[group], self.errors
        rises = block_sums(errors.new[rows] - errors.old[rows], self.starts[group])
        if rises.sum() <= 0:
            return 0.0
        found = [float(rises.sum()) / errors.blow_up if errors.blow_up else 0.0]
        is_blocked, size = len(rises) < len(rows), errors.one_error
        if size and not is_blocked:  # only a whole error counts as lost, and any gain as gained
            chance = sign_test(int((rises >= size).sum()), int((rises < 0).sum()))
            found.append(math.log(chance) / math.log(alpha / 2))
        elif len(rises) <= MANY_BLOCKS:
            found.append(self._excess_of_ratio(group, critical_value(alpha)))
        return max(found)

    def _excess_of_ratio(self, group: int, z: float) -> float:
        """The log of the ratio of the models' losses, against the swings of the old model's."""
        (old, sizes), (new, _) = (
            self._logs(group, each) for each in (self.errors.old, self.errors.new)
        )
        if sizes.max() > 1:  # neighbouring blocks may still be a little alike
            margin = MARGIN_OF_BLOCKS
            draws = max(sizes.sum() ** 2 / np.square(sizes).sum() / 1.3, 1)
        else:  # a few rows hardly show the old model's own level
            unseen = self.unseen_gain(group) / (len(sizes) * self._levels[group])
            margin = MARGIN_OF_ROWS + 2 * unseen
            draws = len(sizes) - 4
        if draws < 1 or self._swing is None:
            return 0.0
        by_chance = math.log(margin) + z * self._swing / math.sqrt(draws)
        return float(np.average(new - old, weights=sizes)) / by_chance

    @cached_property
    def _swing(self) -> float | None:
        """How far the log of the old model's loss moves from a block to the next but one."""
        logs = [self._logs(i, self.errors.old) for i in range(len(self.rows))]
        steps = np.concatenate([each[2:] - each[:-2] for each, _ in logs])
        if len(steps) < max(FEWEST_BLOCKS, 2 * len(logs)):  # so groups must be compared
            steps = np.concatenate([each for each, _ in logs])
            steps = steps[2:] - steps[:-2]
        return math.sqrt(np.square(steps).mean()) if len(steps) >= FEWEST_BLOCKS else None

    def _logs(self, group: int, losses: Array) -> tuple[Array, Array]:
        """Of each block's mean loss, kept away from 0. Also the blocks' sizes."""
        rows, starts = self.rows[group], self.starts[group]
        sizes = np.diff(starts, append=len(rows))
        floor = self._levels[group] / 4 + self.errors.one_error / sizes
        return np.log(block_sums(losses[rows], starts) / sizes + floor), sizes

    @cached_property
    def _levels(self) -> Array:
        """Each group's mean loss under the old model. One that was spared by luck is raised.

        The more rows have next to no loss, as when most sales are 0, the more luck can do.
        """
        losses = [self.errors.old[rows] for rows in self.rows]
        means = np.array([each.mean() for each in losses])
        if not means.any():
            return np.full(len(means), 1e-300)
        spared = np.mean([np.mean(each <= each.mean() / 100) for each in losses])
        return np.asarray(means.clip(min=np.median(means[means > 0]) * max(spared, 0.1)))


def _typical(losses: Array) -> float:
    return float(np.sqrt(losses.clip(min=0)).mean() ** 2)
