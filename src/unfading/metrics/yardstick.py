"""What the old model's errors say about chance, for a family of groups such as the months.

A small group cannot show how heavy its tails are, or how long its errors last. Its family can.
The sizes of the new model's errors play no part, so larger ones never loosen the yardstick.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from unfading.metrics.blocks import block_length, block_starts
from unfading.metrics.scores import Array

# A rise of so many of the old model's standard errors is significant, however few rows cause it.
BLOW_UP, BLOW_UP_OF_BLOCKS = 20, 5
FEWEST_BLOCKS = 8
MARGIN = math.log(1.5)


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

    def unseen_loss(self, old_sums: Array) -> float:
        """A block's loss that the old model could well have had in the group, but was spared.

        Where errors have heavy tails, the rare rows that would count against it are missing from
        most small groups. This is the mean of the family's losses that are as rare as that.
        """
        own = float(np.quantile(old_sums, 0.99))
        if len(self.rows) == 1:
            return own
        rarest = min(math.ceil(len(self._tail) / (len(old_sums) + 1)), len(self._tail))
        if rarest == 0:
            return own
        return max(own, float(self._tail[rarest - 1]) * _typical(old_sums))

    @cached_property
    def _tail(self) -> Array:
        """The mean of the largest block's loss, the two largest, and so on, in typical losses."""
        sums = [
            block_sums(self.errors.old[rows], starts)
            for rows, starts in zip(self.rows, self.starts, strict=True)
        ]
        relative = [each / _typical(each) for each in sums if each.any()]
        falling = -np.sort(-np.concatenate([[], *relative]))
        return np.asarray(np.cumsum(falling) / np.arange(1, len(falling) + 1))

    def excess(self, group: int, z: float) -> float:
        """Above 1 if the group's losses rose by more than the old model's ever swing by chance.

        This finds a ruined group that has too few blocks to speak for itself.
        """
        rows, errors = self.rows[group], self.errors
        rise = float((errors.new[rows] - errors.old[rows]).sum())
        if rise <= 0:
            return 0.0
        blown_up = rise / errors.blow_up if errors.blow_up else 0.0
        if len(self.starts[group]) == len(rows) or self._swing is None:
            return blown_up
        (old, sizes), (new, _) = self._logs(group, errors.old), self._logs(group, errors.new)
        blocks = sizes.sum() ** 2 / np.square(sizes).sum()
        # Neighbouring blocks may still be alike, so two count as one.
        by_chance = MARGIN + z * self._swing / math.sqrt(max(blocks / 2, 1))
        return max(blown_up, float(np.average(new - old, weights=sizes)) / by_chance)

    @cached_property
    def _swing(self) -> float | None:
        """How far the log of the old model's loss moves from a block to the next but one."""
        logs = np.concatenate([self._logs(i, self.errors.old)[0] for i in range(len(self.rows))])
        if len(logs) < FEWEST_BLOCKS:
            return None
        return math.sqrt(np.square(logs[2:] - logs[:-2]).mean())

    def _logs(self, group: int, losses: Array) -> tuple[Array, Array]:
        """Of each block's mean loss, kept away from 0. Also the blocks' sizes."""
        rows, starts = self.rows[group], self.starts[group]
        sizes = np.diff(starts, append=len(rows))
        floor = self.errors.old[rows].mean() / 4 + self.errors.one_error / sizes + 1e-300
        return np.log(block_sums(losses[rows], starts) / sizes + floor), sizes


def _typical(losses: Array) -> float:
    return float(np.sqrt(losses.clip(min=0)).mean() ** 2)
