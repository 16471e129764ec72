"""Learning without Forgetting (Li and Hoiem, 2016)."""

import torch
from pydantic import NonNegativeFloat

from unfading.contract import Lesson
from unfading.learners.base.gradient import GradientLearner
from unfading.training.plan import Batch, Plan, Rows
from unfading.training.recipes import Recipe


class LwF(GradientLearner):
    """Stays near the previous model's outputs on the current inputs. Stores no rows.

    loss + strength·distance, where the distance is the recipe's own loss toward those outputs.
    On labels, the first term covers the task's own classes and the second the old ones.
    """

    class Settings(Recipe):
        strength: NonNegativeFloat = 1.0

    name = "lwf"
    custom_step = distils = True

    def plan(self, lesson: Lesson) -> Plan:
        model, teacher = self.model, self.teacher()
        own = slice(None) if self.settings.decision == "top" else self.taught(lesson)

        def loss(batch: Batch) -> torch.Tensor:
            outputs = model(batch.inputs)
            total = model.loss(outputs[:, own], batch.targets[:, own])
            if teacher is not None:
                before = model.objective.as_targets(teacher(batch.inputs))
                distance = model.loss(outputs[:, : before.shape[1]], before)
                total = total + self.settings.strength * distance
            return total

        return Plan(Rows(lesson.x, lesson.y), loss=loss)
