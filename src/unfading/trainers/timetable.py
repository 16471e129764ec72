"""The batches and rates of a task. Both trainers follow them, so the two can be compared."""

import math
from dataclasses import dataclass

import numpy as np

from unfading.contract import Array
from unfading.networks.feeds import batch_sizes
from unfading.networks.recipes import Recipe
from unfading.state.hashing import generator
from unfading.trainers.plan import Plan
from unfading.trainers.reservoir import Drawn

# A run counted in steps pauses this often, as one counted in epochs does after each.
STEPS_IN_A_ROUND = 1000


@dataclass(frozen=True, eq=False)
class Round:
    """An epoch, or a stretch of steps: its rows in order, cut into batches, with their rates."""

    rows: Array
    sizes: list[int]
    rates: Array
    drawn: Drawn | None = None  # stored rows that come as each batch's replay batch


class Timetable:
    """Ask for each round once, and in order: it fills the plan's reservoir."""

    def __init__(
        self, recipe: Recipe, plan: Plan, seed: int, task: int, needs_two_rows: bool = False
    ) -> None:
        recipe = recipe.for_task(task)
        self.recipe, self.plan, self.seed, self.task = recipe, plan, seed, task
        self.fresh, self.stored = len(plan.rows), len(plan.replayed or ())
        self.mixed_in = 0 if plan.draws else self.stored
        factor = self.lengthening = recipe.first_task_factor if task == 0 else 1
        if recipe.epochs:
            self.sizes = batch_sizes(self.fresh + self.mixed_in * plan.repeats, recipe.batch_size)
            if needs_two_rows and self.sizes[1:][-1:] == [1]:  # for batch normalisation
                self.sizes[-2:] = [sum(self.sizes[-2:])]
            self.stride = len(self.sizes)
            self.steps = recipe.epochs * factor * self.stride
        else:
            assert recipe.steps
            self.stride, self.steps = STEPS_IN_A_ROUND, recipe.steps * factor
        self.rounds = math.ceil(self.steps / self.stride)

    def round(self, number: int) -> Round:
        rng = generator(self.seed, "batches", self.task, number)
        steps = np.arange(number * self.stride, min((number + 1) * self.stride, self.steps))
        if self.recipe.epochs:
            rows, sizes = rng.permutation(sum(self.sizes)), self.sizes
            is_repeat = rows >= self.fresh + self.mixed_in
            rows[is_repeat] = self.fresh + (rows[is_repeat] - self.fresh) % max(self.mixed_in, 1)
        else:
            rows, sizes = self._sampled(steps, rng).ravel(), [self.recipe.batch_size] * len(steps)
        if not (draws := self.plan.draws):
            return Round(rows, sizes, self._rates(steps))
        batches = np.split(rows, np.cumsum(sizes)[:-1])
        drawn = draws.for_round(batches, self.fresh, self.stored, rng)
        if not draws.joins:
            return Round(rows, sizes, self._rates(steps), drawn)
        joined = [np.concatenate(pair) for pair in zip(batches, drawn.rows, strict=True)]
        return Round(np.concatenate(joined), [len(each) for each in joined], self._rates(steps))

    def _sampled(self, steps: Array, rng: np.random.Generator) -> Array:
        size, total = self.recipe.batch_size, self.fresh + self.mixed_in
        from_store = size // 2 if self.mixed_in else 0
        parts = [(range(self.fresh), size - from_store)]
        if from_store:
            parts.append((range(self.fresh, total), from_store))
        if self.plan.published:
            rows = self.plan.published.batches("batches", len(steps), *parts)
        else:
            rows = np.hstack([rng.integers(r.start, r.stop, (len(steps), n)) for r, n in parts])
        if self.mixed_in and not from_store:  # one row cannot be halved, so the steps take turns
            rows[steps % 2 == 1] = rng.integers(self.fresh, total, (np.sum(steps % 2), 1))
        return rows

    def _rates(self, steps: Array) -> Array:
        done = steps / self.steps
        factor: Array = np.ones(len(steps))
        if self.recipe.schedule == "cosine":
            factor = (1 + np.cos(np.pi * done)) / 2
        elif self.recipe.schedule == "step":
            factor = self.recipe.lr_cut ** self._milestones_passed(steps)
        elif self.recipe.schedule == "restarts":
            factor *= _with_restarts(int(steps[0]) // self.stride)
        if self.recipe.lr_warmup:
            rising_steps = math.ceil(self.recipe.lr_warmup * self.steps)
            factor = factor * np.minimum((steps + 1) / rising_steps, 1)
        return self.recipe.lr * factor

    def _milestones_passed(self, steps: Array) -> Array:
        if self.recipe.milestones is None:
            return np.searchsorted([0.6, 0.85], steps / self.steps, side="right")
        unit = self.lengthening * (self.stride if self.recipe.epochs else 1)
        return np.searchsorted(sorted(self.recipe.milestones), steps // unit, side="right")


def _with_restarts(epoch: int) -> float:
    """An epoch at a tenth, then cosines down to a hundredth over 1, 2, 4, ... epochs."""
    if not epoch:
        return 0.1
    period = 1 << (epoch.bit_length() - 1)
    return 0.01 + 0.99 * (1 + math.cos(math.pi * (epoch - period) / period)) / 2
