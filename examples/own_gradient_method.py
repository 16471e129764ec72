"""A gradient method of your own. It runs on every recipe, from the MLP to ResNet-50.

unfading run ten-part -m examples/own_gradient_method.py::Anchor:strength=0.1 -m ewc
"""

import torch

import unfading
from unfading.learners import Batch, GradientLearner, Plan, Rows


class Anchor(GradientLearner):
    """Keeps the features near the previous model's."""

    class Settings(GradientLearner.Settings):
        strength: float = 1.0

    custom_step = True  # the plan has a loss of its own
    distils = True  # keep the previous model, for teacher()

    def plan(self, lesson: unfading.Lesson) -> Plan:
        model, teacher = self.model, self.teacher()

        def loss(batch: Batch) -> torch.Tensor:
            features = model.features(batch.inputs)
            total = model.loss(model.head(features), batch.targets)
            if teacher is None:
                return total
            drift = (features - teacher.features(batch.inputs)).square().mean()
            return total + self.settings.strength * drift

        return Plan(Rows(lesson.x, lesson.y), loss=loss)


if __name__ == "__main__":
    print(*unfading.check_learner(Anchor(steps=10)), sep="\n")
