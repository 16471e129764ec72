"""The upper bound."""

from unfading.contract import Lesson, Privilege, Spec
from unfading.errors import InputError
from unfading.learners.gradient.learner import GradientLearner
from unfading.learners.gradient.memory import Memory
from unfading.learners.gradient.parts import REPLAY
from unfading.networks.recipes import Recipe
from unfading.settings.resolution import Layer, Source
from unfading.trainers.plan import Plan


class Joint(GradientLearner):
    """Trains on all rows so far, with every true label: an upper bound.

    `at_once` trains on the whole of a label stream as one task.
    """

    class Settings(Recipe):
        at_once: bool = False

    name = "joint"
    starts_plainly = True
    needs_alone = (REPLAY,)

    @property
    def privilege(self) -> Privilege:
        return "all_at_once" if self.settings.at_once else "all_rows"

    def default_layers(self, spec: Spec) -> list[Layer]:
        layers, epochs = super().default_layers(spec), spec.preset.epochs_at_once
        if self.settings.at_once and epochs:
            layers.append(Layer(Source.PRESET, {"epochs": epochs}))
        return layers

    def check(self, spec: Spec) -> None:
        super().check(spec)
        if self.settings.at_once and spec.kind == "numbers":
            raise InputError("joint:at_once is for labels. Plain joint ends on all rows too.")
        if self.settings.at_once and self.settings.outputs == "task":
            raise InputError(
                "joint:at_once learns all classes as one task, so it cannot have outputs=task. "
                "Plain joint trains a head for each task."
            )

    def start(self, spec: Spec, seed: int) -> None:
        super().start(spec, seed)
        self.memory = Memory()

    def plan(self, lesson: Lesson) -> Plan:
        plan = super().plan(lesson)
        stored = self.memory.rows(lesson)
        rows = stored + plan.rows if stored and self.published else plan.rows + stored
        return self.amended(plan, rows=rows)

    def trains_old_outputs(self) -> bool:
        return True

    def consolidate(self, lesson: Lesson) -> None:
        super().consolidate(lesson)
        if not lesson.cumulative:
            self.memory.add(lesson.x, y=lesson.y)
            self.stored_rows = len(self.memory)
