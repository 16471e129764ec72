"""Maximally interfered retrieval (Aljundi et al., 2019)."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import ClassVar

import torch
from pydantic import PositiveInt
from torch import Tensor

from unfading.contract import Lesson, Spec
from unfading.errors import InputError
from unfading.learners.gradient.drawing import DrawingLearner, DrawSettings
from unfading.networks.model import Model
from unfading.networks.objectives import row_losses
from unfading.trainers.plan import Batch, Plan


class MIR(DrawingLearner):
    """Replays the stored rows of earlier tasks that the coming step would harm most.

    loss(batch) + loss(the `replay_batch` of `candidates` whose loss a trial SGD step on the batch
    raises most above their lowest so far). That lowest is forgotten when a row is replaced, which
    the authors' code omits.
    """

    class Settings(DrawSettings):
        candidates: PositiveInt | None = None  # by default, five times the rows replayed

    name = "mir"
    custom_step = True
    recipes: ClassVar = {"*": {"reservoir": True}}

    def check(self, spec: Spec) -> None:
        super().check(spec)
        replayed = self.replay_batch
        if not self.settings.reservoir:
            raise InputError(f"{self.name} needs its reservoir: give total, and not keep.")
        if self.settings.candidates is not None and self.settings.candidates < replayed:
            raise InputError(
                f"{self.name} needs at least {replayed} candidates, as it replays that many."
            )

    def plan(self, lesson: Lesson) -> Plan:
        model, wanted = self.model, self.replay_batch
        model.check_batch(wanted)
        lowest, is_known = self.notes("lowest loss", 2).T
        by_chance = (
            math.log(lesson.y.shape[1]) if self.settings.loss == "cross_entropy" else math.inf
        )

        def interfered(batch: Batch, features: Tensor, outputs: Tensor) -> Tensor:
            loss = outputs.new_zeros(())
            if old := batch.replay_batch:
                known = lowest[old.rows].where(is_known[old.rows] > 0, by_chance)
                before = torch.minimum(_losses(model, old), known)
                with _stepped(model, model.loss(outputs, batch.targets), self.settings.lr):
                    worst = (_losses(model, old) - before).topk(min(wanted, len(before))).indices
                lowest[old.rows], is_known[old.rows] = before, torch.ones_like(before)
                loss = model.loss(model(old.inputs[worst]), old.targets[worst])
            is_known[batch.slots] = outputs.new_zeros(())
            return loss

        candidates = 5 * wanted if self.settings.candidates is None else self.settings.candidates
        drawn = self.drawn(lesson, size=candidates, earlier_only=True)
        return self.amended(super().plan(lesson), interfered, **drawn)


@torch.no_grad()
def _losses(model: Model, rows: Batch) -> Tensor:
    outputs = model.competing(model.eval()(rows.inputs), rows.targets)
    model.train()
    return row_losses(model.objective, outputs, rows.targets)


@contextmanager
def _stepped(model: Model, loss: Tensor, rate: float) -> Iterator[None]:
    """The weights are swapped, as a change in place would spoil the real step's backward pass."""
    weights = list(model.trainable().values())
    gradients = torch.autograd.grad(loss, weights, retain_graph=True, materialize_grads=True)
    kept = [weight.data for weight in weights]
    try:
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.data = weight.data.add(gradient, alpha=-rate)
        yield
    finally:
        for weight, values in zip(weights, kept, strict=True):
            weight.data = values
