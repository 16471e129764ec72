"""The base of `ncm`, `ranpac` and `fecam`, which pick one class a row from feature vectors."""

from typing import Any, Self

import numpy as np
from pydantic import model_validator

from unfading.contract import Array, Learner, Lesson, Privilege, Spec, check_vectors
from unfading.data.hierarchy import NO_PARENT, lines_of
from unfading.data.inputs import Inputs, in_chunks
from unfading.learners import hcv
from unfading.learners.margins import margins
from unfading.metrics.mistakes import parents_in
from unfading.settings import base


class ParentSettings(base.Settings):
    hcv: bool = False
    true_hierarchy: bool = False

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if self.hcv and self.true_hierarchy:
            raise ValueError("give either hcv or true_hierarchy")
        return self


class SingleLabelLearner(Learner):
    """With `hcv`, or `true_hierarchy` (an upper bound), the class comes with its ancestors."""

    class Settings(ParentSettings):
        pass

    targets = ("labels",)

    @property
    def privilege(self) -> Privilege | None:
        return "true_labels" if self.settings.true_hierarchy else None

    def check(self, spec: Spec) -> None:
        super().check(spec)
        check_vectors(self, spec)

    def start(self, spec: Spec, seed: int) -> None:
        super().start(spec, seed)
        self.parents = np.zeros(0, dtype=np.int64)
        self.steps = self.stored_rows = 0

    def update(self, x: Array, y: Array) -> None:
        raise NotImplementedError

    def scores(self, x: Array) -> Array:
        raise NotImplementedError

    def learn(self, lesson: Lesson) -> None:
        y, parents = lesson.y, np.full(len(lesson.new_outputs), NO_PARENT)
        if self.settings.hcv:
            parents = hcv.find_parents(self.predict(lesson.x), lesson)
        if self.settings.true_hierarchy:
            parents = parents_in(np.unique(y, axis=0))[lesson.new_outputs.start :]
        self.parents = np.concatenate([self.parents, parents])
        if self.settings.true_hierarchy:  # the ancestors only named the parents
            above = lines_of(self.parents) & ~np.eye(len(self.parents), dtype=bool)
            y = y & ~(y.astype(np.float32) @ above > 0)
        self.update(np.asarray(lesson.x), y)

    def predict(self, x: Inputs) -> Array:
        if not len(self.parents):
            return np.zeros((len(x), 0), dtype=bool)
        best = in_chunks(lambda chunk: self.scores(chunk).argmax(axis=1), x)
        return np.asarray(lines_of(self.parents)[best])

    def predict_scores(self, x: Inputs) -> Array:
        lines = lines_of(self.parents)
        return in_chunks(lambda chunk: margins(self.scores(chunk), lines), x)

    def diagnostics(self) -> dict[str, Any]:
        return {"parents": self.parents} if self.settings.hcv else {}

    def provenance(self) -> dict[str, str]:
        return {"device": "cpu", "trainer": "exact"}


def unit_rows(x: Array) -> Array:
    return np.asarray(x / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1e-30))
