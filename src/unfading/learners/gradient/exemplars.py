"""The base of IIRC's iCaRL and LUCIR: a teacher, exemplars by herding, and HCV as an option."""

from typing import Any

import numpy as np

from unfading.contract import Array, Lesson, Spec
from unfading.errors import InputError
from unfading.learners import hcv
from unfading.learners.gradient.herding import herded, unit_features
from unfading.learners.gradient.memory import MemoryLearner, MemorySettings
from unfading.learners.gradient.parts import DISTILLATION, REPLAY
from unfading.settings.resolution import Layer, Source


class ExemplarSettings(MemorySettings):
    hcv: bool = False


class ExemplarLearner(MemoryLearner):
    class Settings(ExemplarSettings):
        pass

    targets = ("labels",)
    custom_step = distils = True
    needs_alone = (REPLAY, DISTILLATION)

    @property
    def is_turned_off(self) -> bool:
        return False  # without exemplars it still distils

    def default_layers(self, spec: Spec) -> list[Layer]:
        """They were published with a sigmoid for each class, and a head that grows."""
        published = Layer(Source.METHOD, {"loss": "bce", "outputs": "seen"})
        return [*super().default_layers(spec), published]

    def check(self, spec: Spec) -> None:
        super().check(spec)
        if self.settings.outputs == "all":
            raise InputError(f"{self.name} tells old outputs from new ones: use outputs=seen.")

    def start(self, spec: Spec, seed: int) -> None:
        super().start(spec, seed)
        self.parents = np.zeros(0, dtype=np.int64)

    def prepare(self, lesson: Lesson) -> None:
        super().prepare(lesson)
        if self.settings.hcv:
            fired = np.zeros((len(lesson.y), 0), dtype=bool)
            if teacher := self.teacher():
                fired = teacher.infer(lesson.x).numpy() >= 0
            self.parents = np.concatenate([self.parents, hcv.find_parents(fired, lesson)])

    def labels(self, given: Array) -> Array:
        return hcv.with_ancestors(given, self.parents) if self.settings.hcv else given

    def decide(self, logits: Array) -> Array:
        predicted = super().decide(logits) if self.settings.decision == "top" else logits >= 0
        if self.settings.hcv:
            return hcv.nearest_allowed(predicted, logits, self.parents)
        return predicted

    def unit_features(self, lesson: Lesson, rows: Array) -> Array:
        return unit_features(self.model, lesson.x[rows]).numpy()

    def choose(self, lesson: Lesson, pool: Array, most: int, group: int) -> tuple[Array, Array]:
        return herded(self.model, lesson.x, pool, most)

    def diagnostics(self) -> dict[str, Any]:
        return {"parents": self.parents} if self.settings.hcv else {}
