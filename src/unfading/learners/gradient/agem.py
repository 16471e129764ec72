"""A-GEM (Chaudhry et al., 2019)."""

from collections.abc import Sequence
from typing import ClassVar

import torch
from pydantic import PositiveInt
from torch import Tensor

from unfading.contract import Lesson
from unfading.learners.gradient.memory import MemoryLearner, MemorySettings
from unfading.trainers.gradients import gradients_of
from unfading.trainers.plan import Batch, Plan
from unfading.trainers.reservoir import Draws


class AGEM(MemoryLearner):
    """Removes from each gradient the part that would raise the loss on stored rows.

    With a sigmoid for each class, as in IIRC, the task's loss covers its own classes and the
    stored rows' the old.
    """

    class Settings(MemorySettings):
        replay_batch: PositiveInt | None = None

    name = "agem"
    starts_plainly = True
    custom_step = True
    recipes: ClassVar = {"*": {"keep_epoch": "last"}}

    def plan(self, lesson: Lesson) -> Plan:
        model, has_sigmoids = self.model, self.settings.loss == "bce"
        old = slice(None)
        if has_sigmoids and lesson.new_outputs.start:
            old = slice(lesson.new_outputs.start)

        def transform(batch: Batch) -> None:
            if stored := batch.replay_batch:
                on_stored = model.loss(model(stored.inputs)[:, old], stored.targets[:, old])
                project(list(model.trainable().values()), gradients_of(on_stored, model))

        plan, own = super().plan(lesson), self.own_outputs(lesson)
        rows, size = self.memory.rows(lesson), self.settings.replay_batch
        if size:
            plan = self.amended(plan, replayed=rows, draws=Draws(size))
        else:
            plan = self.amended(plan, replay_batch=rows)
        return self.amended(plan, covered=own, transform=transform)


def project(weights: Sequence[Tensor], reference: Sequence[Tensor]) -> None:
    """g − min(g·r, 0) / (r·r) · r, with no branch that would wait for the device."""
    pairs = [(w.grad, r) for w, r in zip(weights, reference, strict=True) if w.grad is not None]
    g, r = (torch.cat([part.flatten() for part in parts]) for parts in zip(*pairs, strict=True))
    conflict = g.dot(r).clamp(max=0) / r.dot(r).clamp(min=torch.finfo(r.dtype).tiny)
    for gradient, direction in pairs:
        gradient -= conflict * direction
