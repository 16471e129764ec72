"""Synaptic intelligence (Zenke et al., 2017)."""

from typing import ClassVar, Literal

from pydantic import NonNegativeFloat, PositiveFloat

from unfading.contract import Lesson, Spec
from unfading.learners.gradient.penalty import PenaltyLearner, PenaltySettings
from unfading.trainers.loop import warm_up
from unfading.trainers.plan import Plan, Tensors


class SI(PenaltyLearner):
    """Ties each weight to its old value by how much of the loss its path removed.

    importance = max(0, −Σ gradient·step) / (the task's whole move² + damping), where the
    gradient is that of the loss plus the penalty, or with `path=loss` of the loss alone.
    """

    class Settings(PenaltySettings):
        path: Literal["whole", "loss"] = "whole"
        strength: NonNegativeFloat = 1.0
        damping: PositiveFloat = 0.1

    name = "si"
    recipes: ClassVar = {"*": {"keep_epoch": "last"}}  # the path ends at the last epoch

    def start(self, spec: Spec, seed: int) -> None:
        super().start(spec, seed)
        self.origin: Tensors = {}
        if self.settings.path == "loss":
            warm_up(self.model, custom_step=True)

    def prepare(self, lesson: Lesson) -> None:
        super().prepare(lesson)
        self.origin = {
            name: value.detach().cpu().clone() for name, value in self.model.trainable().items()
        }

    def plan(self, lesson: Lesson) -> Plan:
        is_bare = self.settings.path == "loss"
        return self.amended(super().plan(lesson), path_integral=True, path_without_penalty=is_bare)

    def importance(self, lesson: Lesson) -> Tensors:
        origin, self.origin = self.origin, {}
        return {
            name: self.session.path[name].cpu().clamp(min=0)
            / ((value.detach().cpu() - origin[name]).square() + self.settings.damping)
            for name, value in self.model.trainable().items()
        }
