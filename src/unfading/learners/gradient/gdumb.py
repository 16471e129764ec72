"""GDumb (Prabhu et al., 2020)."""

from typing import ClassVar

from unfading.contract import Lesson, Spec
from unfading.errors import InputError
from unfading.learners.gradient.memory import MemoryLearner
from unfading.trainers.plan import Plan


class GDumb(MemoryLearner):
    """Keeps as many rows of each class, and after each task trains a new network on those alone.

    It is scored after its last epoch, where the paper takes the best epoch's test score.
    Its authors use CutMix on colour images, and we do not.
    """

    name = "gdumb"
    recipes: ClassVar = {"*": {"outputs": "seen", "carry_optimizer": False}}
    starts_afresh = True

    @property
    def stores_before_training(self) -> bool:
        return True

    def trains_old_outputs(self) -> bool:
        return True

    def check(self, spec: Spec) -> None:
        super().check(spec)
        if not (self.settings.keep or self.settings.total):
            raise InputError(
                f"{self.name} learns from its stored rows alone, so it must keep some."
            )
        if self.settings.carry_optimizer:
            raise InputError(f"{self.name} starts each task afresh, so it cannot carry_optimizer.")

    def plan(self, lesson: Lesson) -> Plan:
        return self.amended(super().plan(lesson), rows=self.memory.rows(lesson))
