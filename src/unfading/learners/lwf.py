"""Learning without Forgetting (Li and Hoiem, 2016)."""

from pydantic import NonNegativeFloat
from torch import Tensor

from unfading.contract import Lesson
from unfading.learners.base.gradient import GradientLearner
from unfading.training.plan import Batch, Plan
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
    needs_alone = ("the teacher",)

    def plan(self, lesson: Lesson) -> Plan:
        model, teacher = self.model, self.teacher()
        plan = self.amended(super().plan(lesson), covered=self.own_outputs(lesson))
        if teacher is None:
            return plan

        def distance(batch: Batch, features: Tensor, outputs: Tensor) -> Tensor:
            before = model.objective.as_targets(teacher(batch.inputs))
            return float(self.settings.strength) * model.loss(outputs[:, : before.shape[1]], before)

        return self.amended(plan, distance)
