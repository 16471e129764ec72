"""The base of iCaRL and LUCIR: a teacher, exemplars by herding, and HCV as an option."""

from typing import Any

import numpy as np
from torch.nn import functional

from unfading.contract import Array, Lesson, Spec
from unfading.errors import InputError
from unfading.learners import hcv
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
        return functional.normalize(self.model.infer(lesson.x[rows], features=True)).numpy()

    def choose(self, lesson: Lesson, pool: Array, most: int, group: int) -> tuple[Array, Array]:
        chosen = herd(self.unit_features(lesson, pool), most)
        return pool[chosen], np.arange(len(chosen), dtype=np.float64)

    def diagnostics(self) -> dict[str, Any]:
        return {"parents": self.parents} if self.settings.hcv else {}


def herd(features: Array, most: int) -> Array:
    """Greedily, the rows that bring the mean of those chosen closest to the mean of all."""
    features = features.astype(np.float64)
    mean, norms = features.mean(axis=0), np.square(features).sum(axis=1)
    chosen: list[int] = []
    shortfall = np.zeros_like(mean)
    for _ in range(min(most, len(features))):
        shortfall += mean
        distance = norms - 2 * features @ shortfall
        distance[chosen] = np.inf
        chosen.append(int(distance.argmin()))
        shortfall -= features[chosen[-1]]
    return np.array(chosen)
