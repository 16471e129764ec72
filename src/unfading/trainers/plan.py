"""What a method hands to a trainer."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor

from unfading.contract import Array
from unfading.data.inputs import Inputs, join_inputs
from unfading.networks.heads import padded
from unfading.networks.published import PublishedDraws
from unfading.networks.recipes import Recipe
from unfading.state.stateful import Stateful
from unfading.trainers.reservoir import Draws

Tensors = dict[str, Tensor]


@dataclass(frozen=True, eq=False)
class Rows:
    x: Inputs
    y: Array

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: Array) -> "Rows":
        return Rows(self.x[rows], self.y[rows])

    def __add__(self, other: "Rows | None") -> "Rows":
        if not other:
            return self
        return Rows(join_inputs([self.x, other.x]), np.concatenate([self.y, other.y]))


@dataclass(frozen=True, eq=False)
class Batch:
    """`rows` are positions in the plan's `rows + replayed`; a replay batch's are in the buffer."""

    inputs: Tensor
    targets: Tensor
    rows: Tensor
    replay_batch: "Batch | None" = None
    slots: Tensor | None = None  # that the rows take in a reservoir, after this step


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

    def move(self, anchor: Tensors, decay: float) -> None:
        """Fade all terms so far, and tie them to these weights instead."""
        for name in self.weight.keys() & anchor.keys():
            self.anchor[name] = anchor[name].detach().cpu().clone()
            self.weight[name] = decay * padded(self.weight[name], anchor[name].shape)

    def on(self, name: str, value: Tensor) -> tuple[Tensor, Tensor]:
        """The weight and anchor, in `value`'s shape and place. Units added since are free."""
        weight, anchor = (padded(part[name], value.shape) for part in (self.weight, self.anchor))
        return weight.to(value.device), anchor.to(value.device)


@dataclass(frozen=True, eq=False)
class Plan:
    """One task's training. `loss` replaces the recipe's; `transform` edits the gradients."""

    rows: Rows
    replayed: Rows | None = None  # mixed into the batches
    replay_batch: Rows | None = None  # each step draws a second batch from these
    penalty: Penalty | None = None
    path_integral: bool = False
    loss: Callable[[Batch], Tensor] | None = None
    transform: Callable[[Batch], None] | None = None
    draws: Draws | None = None  # how each step draws from `replayed`, which is then not mixed in
    repeats: int = 1  # how often an epoch holds each row of `replayed`
    path_without_penalty: bool = False
    published: PublishedDraws | None = None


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
