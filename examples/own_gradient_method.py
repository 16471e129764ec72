"""A gradient method of your own. It runs on every recipe, from the MLP to ResNet-50.

unfading run ten-part -m examples/own_gradient_method.py::Anchor+replay
"""

import torch

import unfading
from unfading.learners import Batch, GradientLearner, Plan


class Anchor(GradientLearner):
    """Keeps the features near the previous model's."""

    class Settings(GradientLearner.Settings):
        strength: float = 1.0

    custom_step = True  # the plan has a loss of its own
    distils = True  # keep the previous model, for teacher()

    def plan(self, lesson: unfading.Lesson) -> Plan:
        plan, teacher = super().plan(lesson), self.teacher()
        if teacher is None:
            return plan

        def drift(batch: Batch, features: torch.Tensor, outputs: torch.Tensor) -> torch.Tensor:
            before = teacher.features(batch.inputs)
            moved = features[:, : before.shape[1]] - before  # a network may have grown since
            return self.settings.strength * moved.square().mean()

        return self.amended(plan, drift)


if __name__ == "__main__":
    print(*unfading.check_learner(Anchor(steps=10)), sep="\n")
