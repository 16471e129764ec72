"""Experience replay."""

from torch import Tensor

from unfading.contract import Lesson
from unfading.learners.base.memory import MemoryLearner
from unfading.training.plan import Plan


class Replay(MemoryLearner):
    """Trains on stored rows of earlier tasks too.

    Counted in steps, they fill half of each batch. Counted in epochs, they join the shuffle.
    """

    name = "replay"

    def plan(self, lesson: Lesson) -> Plan:
        return self.amended(super().plan(lesson), replayed=self.memory.rows(lesson))

    def own_outputs(self, lesson: Lesson) -> Tensor | None:
        """Stored rows bring targets for the old outputs too."""
        return None if len(self.memory) else super().own_outputs(lesson)
