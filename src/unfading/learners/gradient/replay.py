"""Experience replay."""

from dataclasses import replace

from unfading.contract import Lesson, Spec
from unfading.errors import InputError
from unfading.learners.gradient.drawing import DrawingLearner, DrawSettings
from unfading.trainers.plan import Plan


class Replay(DrawingLearner):
    """Trains on stored rows of earlier tasks too.

    Counted in steps, they fill half of each batch. Counted in epochs, they join the shuffle; with
    `balance`, repeated until they are about as many as the task's (Hsu et al., 2018).
    With `reservoir` or `replay_batch`, a draw of them joins each whole batch instead.
    """

    class Settings(DrawSettings):
        balance: bool = False

    name = "replay"
    starts_plainly = True

    def check(self, spec: Spec) -> None:
        super().check(spec)
        chosen = self.settings
        if chosen.balance and (chosen.steps or chosen.reservoir or chosen.replay_batch):
            raise InputError("balance needs epochs and reservoir=false, and no replay_batch.")

    def plan(self, lesson: Lesson) -> Plan:
        if self.draws_apart:
            return self.amended(super().plan(lesson), **self.drawn(lesson, joins=True))
        plan = self.amended(super().plan(lesson), replayed=self.memory.rows(lesson))
        if self.settings.balance and plan.replayed:
            return replace(plan, repeats=max(len(plan.rows) // len(plan.replayed), 1))
        return plan

    def trains_old_outputs(self) -> bool:
        return len(self.memory) > 0
