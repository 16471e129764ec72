"""Learning without Forgetting (Li and Hoiem, 2016)."""

from typing import Annotated

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from unfading.contract import Lesson, Spec
from unfading.errors import InputError
from unfading.learners.gradient.learner import GradientLearner
from unfading.learners.gradient.parts import DISTILLATION
from unfading.networks.recipes import Recipe
from unfading.settings.resolution import OnlyIf
from unfading.trainers.plan import Batch, Plan

_WITH_SOFTMAX = OnlyIf(lambda settings, spec: settings.loss == "cross_entropy")


class LwF(GradientLearner):
    """Stays near the previous model's outputs on the current inputs. Stores no rows.

    loss + strength·distance, where the distance is the recipe's own loss toward those outputs.
    On labels, the first term covers the task's own classes and the second the old ones.
    A softmax is softened by `temperature` on both sides. `warm_up` first trains the new outputs
    alone, for an epoch of plain SGD.
    """

    class Settings(Recipe):
        strength: NonNegativeFloat = 1.0
        temperature: Annotated[PositiveFloat, _WITH_SOFTMAX] = 1.0
        warm_up: bool = False

    name = "lwf"
    custom_step = distils = True
    needs_alone = (DISTILLATION,)

    @property
    def is_turned_off(self) -> bool:
        return bool(self.settings.strength == 0)

    def check(self, spec: Spec) -> None:
        super().check(spec)
        if self.settings.warm_up and spec.kind == "numbers":
            raise InputError("warm_up trains the outputs of new classes, so it is for labels.")

    def prepare(self, lesson: Lesson) -> None:
        super().prepare(lesson)
        new, model = list(lesson.new_outputs), self.model
        if not (self.settings.warm_up and new and self.session.task):
            return
        features = model.infer(lesson.x, features=True).to(model.device)
        targets = torch.tensor(lesson.y[:, new], dtype=torch.float32, device=model.device)
        order = torch.tensor(self.rng("warm-up").permutation(len(targets)), device=model.device)
        optimizer = torch.optim.SGD(model.head.parameters(), self.settings.lr)
        for rows in order.split(self.settings.batch_size):
            outputs = model.head(features[rows])[:, new[0] : new[-1] + 1]
            model.objective.loss(outputs, targets[rows]).backward()
            optimizer.step()
            optimizer.zero_grad()

    def plan(self, lesson: Lesson) -> Plan:
        model, teacher = self.model, self.teacher()
        plan = self.amended(super().plan(lesson), covered=self.own_outputs(lesson))
        if teacher is None:
            return plan

        old = slice(lesson.new_outputs.start) if lesson.new_outputs.start else slice(None)
        heat = self.settings.temperature if self.settings.loss == "cross_entropy" else 1.0

        def distance(batch: Batch, features: Tensor, outputs: Tensor) -> Tensor:
            before = model.objective.as_targets(teacher(batch.inputs)[:, old] / heat)
            now = outputs[:, : before.shape[1]] / heat
            return float(self.settings.strength) * model.objective.loss(now, before)

        return self.amended(plan, distance)
