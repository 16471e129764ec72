"""A gradient method with a trainable part of its own.

unfading run ten-part -m ewc+examples/own_projector.py::Projected
"""

import torch
from torch import nn

import unfading
from unfading.learners import Batch, Plan, Replay


class Projected(Replay):
    """Replays, and keeps the previous model's features recoverable from the new ones.

    The features may move, as long as a linear projector can map them back.
    """

    class Settings(Replay.Settings):
        distillation: float = 0.1

    custom_step = True

    def start(self, spec: unfading.Spec, seed: int) -> None:
        super().start(spec, seed)
        width = self.model.feature_count
        self.projector = nn.Linear(width, width)

    def own_modules(self) -> dict[str, nn.Module | nn.Parameter]:
        return super().own_modules() | {"projector": self.projector}

    def plan(self, lesson: unfading.Lesson) -> Plan:
        plan, teacher = super().plan(lesson), self.teacher()
        if teacher is None:
            return plan

        def lost(batch: Batch, features: torch.Tensor, outputs: torch.Tensor) -> torch.Tensor:
            missed = self.projector(features) - teacher.features(batch.inputs)
            return self.settings.distillation * missed.square().mean()

        return self.amended(plan, lost)


if __name__ == "__main__":
    with_ewc = unfading.learners.combine("ewc", Projected)
    print(*unfading.check_learner(with_ewc(steps=10)), sep="\n")
