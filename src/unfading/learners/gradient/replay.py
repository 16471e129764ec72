"""Experience replay."""

from dataclasses import replace

from unfading.contract import Array, Lesson, Spec
from unfading.errors import InputError
from unfading.learners.gradient.drawing import DrawingLearner, DrawSettings
from unfading.learners.gradient.herding import herded
from unfading.settings.resolution import Layer, Source
from unfading.trainers.plan import Plan


class Replay(DrawingLearner):
    """Trains on stored rows of earlier tasks too.

    Counted in steps, they fill half of each batch. Counted in epochs, they join the shuffle; with
    `balance`, repeated until they are about as many as the task's (Hsu et al., 2018).
    With `reservoir` or `replay_batch`, a draw of them joins each whole batch instead.
    With `herding`, the rows are chosen as iCaRL chooses its exemplars, and not at random.
    """

    class Settings(DrawSettings):
        balance: bool = False
        herding: bool = False

    name = "replay"
    starts_plainly = True

    def default_layers(self, spec: Spec) -> list[Layer]:
        implied = {"reservoir": False} if self.settings.herding else {}
        return [*super().default_layers(spec), Layer(Source.RULE, implied)]

    def check(self, spec: Spec) -> None:
        super().check(spec)
        chosen = self.settings
        if chosen.balance and (chosen.steps or chosen.reservoir or chosen.replay_batch):
            raise InputError("balance needs epochs and reservoir=false, and no replay_batch.")
        if chosen.herding and chosen.reservoir:
            raise InputError("herding chooses rows after each task, so it needs reservoir=false.")

    def choose(self, lesson: Lesson, pool: Array, most: int, group: int) -> tuple[Array, Array]:
        if self.settings.herding:
            return herded(self.model, lesson.x, pool, most)
        return super().choose(lesson, pool, most, group)

    def plan(self, lesson: Lesson) -> Plan:
        if self.draws_apart:
            return self.amended(super().plan(lesson), **self.drawn(lesson, joins=True))
        plan = self.amended(super().plan(lesson), replayed=self.memory.rows(lesson))
        if self.settings.balance and plan.replayed:
            return replace(plan, repeats=max(len(plan.rows) // len(plan.replayed), 1))
        return plan

    def trains_old_outputs(self) -> bool:
        return len(self.memory) > 0
