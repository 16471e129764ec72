"""How a learner is started and taught. `evaluate`, `learn` and `as_estimator` all use this."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from unfading.contract import Array, Learner, Lesson, Spec, start_afresh
from unfading.data.hierarchy import Hierarchy
from unfading.data.inputs import Inputs
from unfading.data.limits import check_limit
from unfading.evaluation.learner_calls import predictions_from
from unfading.metrics.kinds import KINDS, NUMBERS, Kind
from unfading.networks.batching import PresetBatching
from unfading.runtime.isolation import seed_globals


@dataclass(eq=False)
class Course:
    """A learner with its lessons so far. The caller fixes the threads, with `isolated`."""

    learner: Learner
    classes: list[Any] = field(default_factory=list)  # in the order of the learner's outputs
    lessons: int = 0
    hierarchy: Hierarchy | None = None

    @classmethod
    def start(cls, learner: Learner, spec: Spec, seed: int) -> Self:
        seed_globals(seed, "start")
        start_afresh(learner, spec, seed)
        return cls(learner)

    @property
    def kind(self) -> Kind:
        return KINDS[self.learner.spec.kind]

    @property
    def outputs(self) -> int:
        return self.learner.spec.outputs if self.kind is NUMBERS else len(self.classes)

    def teach(self, lesson: Lesson, stage: int) -> None:
        """A stream's lesson, whose classes are numbered already."""
        seed_globals(self.learner.seed, "learn", stage)
        self.learner.learn(lesson)
        self.lessons = stage + 1

    def teach_rows(self, x: Inputs, y: Array) -> None:
        """The next lesson. `y` has numbers, or one class a row. New classes get new outputs."""
        known = self.outputs if self.lessons else 0
        if self.kind is NUMBERS:
            targets = y.reshape(len(y), -1).astype(np.float64)
        else:
            targets = self._indicators(y.ravel().tolist())
        lesson = Lesson(
            x,
            targets,
            x[:0],
            targets[:0],
            range(known, self.outputs),
            batching=PresetBatching(self.learner.spec.preset),
            class_names=tuple(str(name) for name in self.classes),
            hierarchy=self.hierarchy,
        )
        self.teach(lesson, self.lessons)

    def predict(self, x: Inputs) -> Array:
        learner = self.learner
        return predictions_from(
            learner.predict, x, self.outputs, self.kind, f"{learner.name}.predict"
        )

    def _indicators(self, labels: Sequence[Any]) -> Array:
        self.classes += sorted(set(labels) - set(self.classes))
        advice = "If it is a quantity, add --kind regression."
        check_limit("classes", len(self.classes), "The target", advice)
        output_of = {name: output for output, name in enumerate(self.classes)}
        outputs = np.array([output_of[name] for name in labels])
        return np.asarray(outputs[:, None] == np.arange(len(self.classes)))
