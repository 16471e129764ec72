"""Experience replay."""

from unfading.contract import Lesson
from unfading.learners.base.memory import MemoryLearner
from unfading.training.plan import Plan, Rows


class Replay(MemoryLearner):
    """Trains on stored rows of earlier tasks too.

    Counted in steps, they fill half of each batch. Counted in epochs, they join the shuffle.
    """

    name = "replay"

    def plan(self, lesson: Lesson) -> Plan:
        return Plan(Rows(lesson.x, lesson.y), replayed=self.memory.rows(lesson))
