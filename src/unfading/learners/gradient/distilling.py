"""The base of iCaRL, BiC and WA: herded exemplars, and a softmax that stays near the last one."""

from typing import ClassVar, Literal

import numpy as np
from pydantic import PositiveFloat
from torch import Tensor
from torch.nn import functional

from unfading.contract import Array, Lesson, Spec
from unfading.errors import InputError
from unfading.learners.gradient.herding import herded
from unfading.learners.gradient.memory import MemoryLearner, MemorySettings
from unfading.learners.gradient.parts import DISTILLATION, REPLAY
from unfading.settings.resolution import Layer, Source
from unfading.trainers.plan import Batch, Plan, Rows


class DistillingSettings(MemorySettings):
    loss: Literal["cross_entropy"] = "cross_entropy"
    outputs: Literal["seen"] = "seen"
    temperature: PositiveFloat = 2.0


class DistillingLearner(MemoryLearner):
    """Trains on the task's rows and the exemplars, shuffled together.

    (1 − λ)·CE + λ·KD, where λ is the share of the classes so far that the task does not teach.
    KD is the cross-entropy from the previous model's softmax to this one's, over the old classes,
    with both softened by `temperature`. As in PyCIL, it is not multiplied by temperature².
    """

    class Settings(DistillingSettings):
        pass

    targets = ("labels",)
    custom_step = distils = True
    needs_alone = (REPLAY, DISTILLATION)
    fewest_exemplars: ClassVar[int] = 0  # of each class

    @property
    def is_turned_off(self) -> bool:
        return False  # without exemplars it still distils

    def default_layers(self, spec: Spec) -> list[Layer]:
        published = Layer(Source.METHOD, {"loss": "cross_entropy", "outputs": "seen"})
        return [*super().default_layers(spec), published]

    def check(self, spec: Spec) -> None:
        if spec.kind == "labels":
            raise InputError(
                f"{self.name} needs one class a row. For sets of labels, use icarl-cnn or lucir."
            )
        super().check(spec)
        self._check_room(spec.classes or 1)

    def prepare(self, lesson: Lesson) -> None:
        self._check_room(lesson.y.shape[1])
        super().prepare(lesson)

    def _check_room(self, classes: int) -> None:
        keep, total, fewest = self.settings.keep, self.settings.total, self.fewest_exemplars
        if (keep if total is None else total // classes) < fewest:
            raise InputError(
                f"{self.name} needs exemplars of every class: keep={fewest} at least, or "
                f"total={fewest * classes} for {classes} classes."
            )

    def choose(self, lesson: Lesson, pool: Array, most: int, group: int) -> tuple[Array, Array]:
        return herded(self.model, lesson.x, pool, most)

    def loss_weights(self, lesson: Lesson) -> tuple[float, float]:
        """Of CE and of KD."""
        untaught = float(np.mean(~lesson.y.any(axis=0)))
        return 1 - untaught, untaught

    def training_rows(self, lesson: Lesson) -> tuple[Rows, Rows | None]:
        """The task's, and the exemplars."""
        return Rows(lesson.x, lesson.y), self.memory.rows(lesson)

    def plan(self, lesson: Lesson) -> Plan:
        rows, exemplars = self.training_rows(lesson)
        plan = self.amended(super().plan(lesson), rows=rows, replayed=exemplars)
        teacher, temperature = self.teacher(), self.settings.temperature
        if teacher is None:
            return plan
        of_labels, of_teacher = self.loss_weights(lesson)

        def weighted_labels(batch: Batch) -> Tensor:
            return of_labels * batch.targets  # cross-entropy is linear in its targets

        def distillation(batch: Batch, features: Tensor, logits: Tensor) -> Tensor:
            before = (teacher(batch.inputs) / temperature).softmax(dim=1)
            now = logits[:, : before.shape[1]] / temperature
            return of_teacher * functional.cross_entropy(now, before)

        return self.amended(plan, distillation, targets=weighted_labels)
