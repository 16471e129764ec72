"""Synaptic intelligence (Zenke et al., 2017)."""

from typing import ClassVar

from pydantic import NonNegativeFloat, PositiveFloat

from unfading.contract import Lesson, Spec
from unfading.learners.base.penalty import PenaltyLearner
from unfading.training.plan import Plan, Tensors
from unfading.training.recipes import Recipe


class SI(PenaltyLearner):
    """Ties each weight to its old value by how much of the loss its path removed.

    importance = max(0, −Σ gradient·step) / (the task's whole move² + damping), where the
    gradient is that of the loss plus the penalty.
    """

    class Settings(Recipe):
        strength: NonNegativeFloat = 1.0
        damping: PositiveFloat = 0.1

    name = "si"
    recipes: ClassVar = {"*": {"keep_epoch": "last"}}  # the path ends at the last epoch

    def start(self, spec: Spec, seed: int) -> None:
        super().start(spec, seed)
        self.origin: Tensors = {}

    def prepare(self, lesson: Lesson) -> None:
        super().prepare(lesson)
        self.origin = {
            name: value.detach().cpu().clone() for name, value in self.model.trainable().items()
        }

    def plan(self, lesson: Lesson) -> Plan:
        return self.amended(super().plan(lesson), path_integral=True)

    def importance(self, lesson: Lesson) -> Tensors:
        origin, self.origin = self.origin, {}
        return {
            name: self.session.path[name].cpu().clamp(min=0)
            / ((value.detach().cpu() - origin[name]).square() + self.settings.damping)
            for name, value in self.model.trainable().items()
        }
