"""What a method hands to a trainer, and what both trainers derive from it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor

from unfading.contract import Array
from unfading.core.hashing import generator
from unfading.core.inputs import Inputs, join_inputs
from unfading.core.state import Stateful
from unfading.training.feeds import batch_sizes
from unfading.training.heads import padded
from unfading.training.recipes import Recipe

Tensors = dict[str, Tensor]
# A run counted in steps pauses this often, as one counted in epochs does after each.
STEPS_IN_A_ROUND = 1000


@dataclass(frozen=True, eq=False)
class Rows:
    x: Inputs
    y: Array

    def __len__(self) -> int:
        return len(self.y)

    def __add__(self, other: "Rows | None") -> "Rows":
        if not other:
            return self
        return Rows(join_inputs([self.x, other.x]), np.concatenate([self.y, other.y]))


@dataclass(frozen=True, eq=False)
class Batch:
    """`rows` are positions in the plan's `rows + replayed`, or in its `aside`."""

    inputs: Tensor
    targets: Tensor
    rows: Tensor
    aside: "Batch | None" = None


class Penalty(Stateful):
    """½·Σ weight·(θ − anchor)². A sum of these is one of these, so it never grows."""

    def __init__(self) -> None:
        self.weight: Tensors = {}
        self.anchor: Tensors = {}

    def add(self, weight: Tensors, anchor: Tensors) -> None:
        for name, added in weight.items():
            added, at = added.detach().cpu(), anchor[name].detach().cpu()
            if name not in self.weight:
                self.weight[name], self.anchor[name] = added.clone(), at.clone()
                continue
            before, anchored = self.on(name, added)
            total = self.weight[name] = before + added
            self.anchor[name] = anchored.lerp(at, (added / total).nan_to_num(0))

    def on(self, name: str, value: Tensor) -> tuple[Tensor, Tensor]:
        """The weight and anchor, in `value`'s shape and place. Units added since are free."""
        weight, anchor = (padded(part[name], value.shape) for part in (self.weight, self.anchor))
        return weight.to(value.device), anchor.to(value.device)


@dataclass(frozen=True, eq=False)
class Plan:
    """One task's training. `loss` replaces the recipe's; `transform` edits the gradients."""

    rows: Rows
    replayed: Rows | None = None  # mixed into the batches
    aside: Rows | None = None  # a second batch at every step, for `loss` and `transform`
    penalty: Penalty | None = None
    path_integral: bool = False
    loss: Callable[[Batch], Tensor] | None = None
    transform: Callable[[Batch], None] | None = None


@dataclass(eq=False)
class Session(Stateful):
    """How far one task's training has come. It is whole between rounds."""

    task: int = 0
    round: int = 0
    steps: int = 0
    path: Tensors = field(default_factory=dict)  # −Σ gradient·move, for each weight
    rate_factor: float = 1.0
    plateau_score: float = -math.inf
    rounds_without_gain: int = 0
    best_score: float = -math.inf
    best_weights: Tensors | None = None
    optimizer: dict[str, dict[str, Any]] = field(default_factory=dict)

    def next_task(self, recipe: Recipe) -> "Session":
        return Session(self.task + 1, optimizer=self.optimizer if recipe.carry_optimizer else {})


@dataclass(frozen=True, eq=False)
class Round:
    """An epoch, or a stretch of steps: its rows in order, cut into batches, with their rates."""

    rows: Array
    sizes: list[int]
    rates: Array


class Timetable:
    """The batches and rates of a task. Both trainers follow it, so they can be compared."""

    def __init__(
        self, recipe: Recipe, plan: Plan, seed: int, task: int, needs_two_rows: bool = False
    ) -> None:
        self.recipe, self.seed, self.task = recipe, seed, task
        self.fresh, self.replayed = len(plan.rows), len(plan.replayed or ())
        factor = recipe.first_task_factor if task == 0 else 1
        if recipe.epochs:
            self.sizes = batch_sizes(self.fresh + self.replayed, recipe.batch_size)
            if needs_two_rows and self.sizes[1:][-1:] == [1]:  # for batch normalisation
                self.sizes[-2:] = [sum(self.sizes[-2:])]
            self.stride = len(self.sizes)
            self.steps = recipe.epochs * factor * self.stride
        else:
            self.stride, self.steps = STEPS_IN_A_ROUND, (recipe.steps or 0) * factor
        self.rounds = math.ceil(self.steps / self.stride)

    def round(self, number: int) -> Round:
        rng = generator(self.seed, "batches", self.task, number)
        steps = np.arange(number * self.stride, min((number + 1) * self.stride, self.steps))
        size, total = self.recipe.batch_size, self.fresh + self.replayed
        if self.recipe.epochs:
            return Round(rng.permutation(total), self.sizes, self._rates(steps))
        from_store = size // 2 if self.replayed else 0
        rows = rng.integers(0, self.fresh, (len(steps), size - from_store))
        if from_store:
            rows = np.hstack([rows, rng.integers(self.fresh, total, (len(steps), from_store))])
        elif self.replayed:  # a batch of one row cannot be halved, so the steps take turns
            rows[steps % 2 == 1] = rng.integers(self.fresh, total, (np.sum(steps % 2), 1))
        return Round(rows.ravel(), [size] * len(steps), self._rates(steps))

    def _rates(self, steps: Array) -> Array:
        done = steps / self.steps
        factor: Array = np.ones(len(steps))
        if self.recipe.schedule == "cosine":
            factor = (1 + np.cos(np.pi * done)) / 2
        elif self.recipe.schedule == "step":
            factor = 0.1 ** ((done >= 0.6).astype(int) + (done >= 0.85))
        return self.recipe.lr * factor
