"""GDumb (Prabhu et al., 2020)."""

from typing import Any, ClassVar

from unfading.contract import Lesson, Spec
from unfading.errors import InputError
from unfading.learners.base.memory import MemoryLearner
from unfading.learners.base.mnist_settings import TABLES
from unfading.training.model import Model
from unfading.training.plan import Plan

_AS_PUBLISHED = {"optimizer": "sgd", "lr": 0.05, "momentum": 0.9, "weight_decay": 1e-6}
_AS_PUBLISHED |= {"batch_size": 16, "epochs": 128, "schedule": "restarts", "clip_norm": 10.0}


class GDumb(MemoryLearner):
    """Keeps as many rows of each class, and after each task trains a new network on those alone.

    It is scored after its last epoch, where the paper takes the best epoch's test score.
    """

    name = "gdumb"
    needs_alone = ("the stored rows", "the penalty", "the teacher")
    recipes: ClassVar = {"*": {"outputs": "seen", "carry_optimizer": False}} | dict.fromkeys(
        TABLES, _AS_PUBLISHED | {"network": "mlp-bn", "init": "zero_bias"}
    )

    def defaults(self, spec: Spec) -> dict[str, Any]:
        is_shiftable = spec.recipe in ("split-mnist", "rotated-mnist")
        return super().defaults(spec) | ({"shift": 4} if is_shiftable else {})

    def check(self, spec: Spec) -> None:
        super().check(spec)
        if not (self.settings.keep or self.settings.total):
            raise InputError(
                f"{self.name} learns from its stored rows alone, so it must keep some."
            )
        if self.settings.carry_optimizer:
            raise InputError(f"{self.name} starts each task afresh, so it cannot carry_optimizer.")

    def prepare(self, lesson: Lesson) -> None:
        old, self.model = self.model, Model(self.settings, self.spec, self.seed)
        for block in getattr(old.head, "weights", ()):
            self.model.growing_head.grow(len(block))
        super().prepare(lesson)
        self.store(lesson)

    def plan(self, lesson: Lesson) -> Plan:
        return self.amended(super().plan(lesson), rows=self.memory.rows(lesson))

    def consolidate(self, lesson: Lesson) -> None:
        self.is_first_call("memory", lesson)  # the rows are stored already
        super().consolidate(lesson)
