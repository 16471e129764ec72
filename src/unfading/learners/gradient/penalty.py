"""The base of the methods that tie important weights to their old values."""

from typing import Annotated

import numpy as np
from pydantic import Field

from unfading.contract import Lesson, Spec
from unfading.learners.gradient.learner import GradientLearner
from unfading.learners.gradient.parts import PENALTY
from unfading.networks.recipes import Recipe
from unfading.settings.resolution import OnlyIf
from unfading.trainers.plan import Penalty, Plan, Rows, Tensors


class PenaltySettings(Recipe):
    online: bool = False
    decay: Annotated[float, Field(ge=0, le=1), OnlyIf(lambda settings, spec: settings.online)] = 1.0


class PenaltyLearner(GradientLearner):
    """Adds ½·strength·Σ importance·(θ − θ*)² for each finished task.

    With `online`, one term stands for all (Schwarz et al., 2018): θ* is the last task's, and the
    older importances are multiplied by `decay` before the new ones are added.
    """

    needs_alone = (PENALTY,)

    @property
    def is_turned_off(self) -> bool:
        return bool(self.settings.strength == 0)

    def start(self, spec: Spec, seed: int) -> None:
        super().start(spec, seed)
        self.penalty = Penalty()

    def importance(self, lesson: Lesson) -> Tensors:
        raise NotImplementedError

    def plan(self, lesson: Lesson) -> Plan:
        weights = self.penalty.weight.values()
        if weights and not any(weight.any() for weight in weights):
            self.warn(f"The penalty of {self.name} is zero everywhere, so it trains as naive does.")
        return self.amended(super().plan(lesson), penalty=self.penalty)

    def consolidate(self, lesson: Lesson) -> None:
        super().consolidate(lesson)
        strength = self.settings.strength
        weight = {name: strength * value for name, value in self.importance(lesson).items()}
        if self.settings.online:
            self.penalty.move(dict(self.model.trainable()), self.settings.decay)
        self.penalty.add(weight, dict(self.model.trainable()))

    def sample(self, lesson: Lesson) -> Rows:
        """At most `importance_rows` of the task's rows."""
        rows = np.sort(
            self.rng("importance").permutation(len(lesson.y))[: self.settings.importance_rows]
        )
        return Rows(lesson.x[rows], lesson.y[rows])
