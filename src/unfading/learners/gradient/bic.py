"""Bias correction (Wu et al., 2019), with PyCIL's settings."""

from collections.abc import Iterator
from typing import Annotated, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor
from torch.nn import functional

from unfading.contract import Array, Lesson
from unfading.learners.gradient.distilling import DistillingLearner, DistillingSettings
from unfading.networks.feeds import make_feed
from unfading.networks.heads import CorrectedHead
from unfading.networks.recipes import Recipe
from unfading.runtime.isolation import seed_globals
from unfading.trainers.plan import Plan, Rows
from unfading.trainers.timetable import Timetable

# How PyCIL fits the correction. It is two numbers, so their rate does not depend on the network.
CORRECTION = Recipe(
    optimizer="sgd",
    lr=0.1,
    momentum=0.9,
    weight_decay=2e-4,
    batch_size=128,
    epochs=170,
    schedule="step",
    milestones=(60, 100, 140),
)


class BiC(DistillingLearner):
    """Distils and replays, and then fits a scale and a shift to the new classes' logits.

    Each later task holds out as many rows of each class as `held_out` is of an old class's
    exemplars. The network trains on the rest, and the correction on those. Earlier corrections
    stay applied. As in PyCIL, batch normalisation goes on updating its statistics meanwhile.

    The correction minimises the cross-entropy, as in the paper. PyCIL takes the softmax twice, as
    `double_softmax` does. That loss is not convex, and can end at a negative scale.
    """

    class Settings(DistillingSettings):
        head: Literal["corrected"] = "corrected"
        held_out: Annotated[float, Field(gt=0, le=0.5)] = 0.1
        correction_epochs: PositiveInt = 170
        double_softmax: bool = False

    name = "bic"
    recipes: ClassVar = {"*": {"head": "corrected"}}
    fewest_exemplars = 2

    def training_rows(self, lesson: Lesson) -> tuple[Rows, Rows | None]:
        rows, exemplars = super().training_rows(lesson)
        if not (exemplars and lesson.new_outputs):
            return rows, exemplars
        is_held = self._held_out(lesson, exemplars)
        own, stored = np.split(~is_held, [len(rows)])
        return rows[np.flatnonzero(own)], exemplars[np.flatnonzero(stored)]

    def _held_out(self, lesson: Lesson, exemplars: Rows) -> Array:
        """Marks rows of the task, followed by the exemplars. Each class keeps half of its own."""
        count = max(int(self.settings.held_out * len(exemplars) / lesson.new_outputs.start), 1)
        y, rng = np.concatenate([lesson.y, exemplars.y]), self.rng("held-out rows")
        is_held = np.zeros(len(y), dtype=bool)
        for members in y.T:
            rows = rng.permutation(np.flatnonzero(members))
            is_held[rows[: min(count, len(rows) // 2)]] = True
        return is_held

    def consolidate(self, lesson: Lesson) -> None:
        rows, exemplars = super().training_rows(lesson)
        if exemplars and lesson.new_outputs:
            held = np.flatnonzero(self._held_out(lesson, exemplars))
            if len(held):
                self._correct((rows + exemplars)[held], lesson.new_outputs.start)
        super().consolidate(lesson)

    def _correct(self, held: Rows, first_new: int) -> None:
        model, head = self.model.train(), self.model.head
        assert isinstance(head, CorrectedHead)
        correction = torch.tensor([1.0, 0.0], device=model.device, requires_grad=True)
        optimizer = torch.optim.SGD(
            [correction], momentum=CORRECTION.momentum, weight_decay=CORRECTION.weight_decay
        )
        for inputs, targets, rate in self._batches(held):
            with torch.no_grad():
                logits = model(inputs)
            scale, shift = correction
            logits = torch.cat([logits[:, :first_new], scale * logits[:, first_new:] + shift], 1)
            if self.settings.double_softmax:
                logits = logits.softmax(dim=1)
            optimizer.zero_grad()
            torch.autograd.backward(functional.cross_entropy(logits, targets))
            optimizer.param_groups[0]["lr"] = rate
            optimizer.step()
        head.scales[first_new:], head.shifts[first_new:] = correction.detach()

    def _batches(self, held: Rows) -> Iterator[tuple[Tensor, Tensor, float]]:
        """Each step's augmented inputs, its targets and its rate."""
        model, task = self.model, self.session.task
        recipe = CORRECTION.model_copy(update={"epochs": self.settings.correction_epochs})
        timetable = Timetable(recipe, Plan(held), self.seed, task, model.needs_two_rows)
        feed, rng = make_feed(held.x, self.settings, model.device), self.rng("correction")
        targets = torch.tensor(held.y, dtype=torch.float32, device=model.device)
        seed_globals(self.seed, "dropout of the correction", task)
        for epoch in map(timetable.round, range(timetable.rounds)):
            yield from zip(
                feed.batches(epoch.rows, epoch.sizes, rng),
                targets[torch.tensor(epoch.rows, device=model.device)].split(epoch.sizes),
                epoch.rates.tolist(),
                strict=True,
            )
