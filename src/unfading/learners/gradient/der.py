"""DER++ (Buzzega et al., 2020)."""

from collections.abc import Sequence

import numpy as np
import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from unfading.contract import Array, Lesson, Spec
from unfading.data.inputs import Inputs
from unfading.learners.gradient.drawing import DrawingLearner, DrawSettings
from unfading.learners.gradient.memory import widened
from unfading.trainers.plan import Batch, Plan


class DER(DrawingLearner):
    """Replays stored rows toward the outputs they had when stored, and toward their targets.

    loss + alpha·(distance to the stored outputs)² + beta·(loss on the stored rows).
    With `reservoir`, as published, a row keeps the outputs of its own step, and each term has its
    own draw and its own forward pass. Otherwise rows are stored at the end of a task, and one draw
    serves both terms.
    """

    class Settings(DrawSettings):
        alpha: NonNegativeFloat = 0.5
        beta: NonNegativeFloat = 0.5

    name = "der"
    custom_step = True

    def start(self, spec: Spec, seed: int) -> None:
        super().start(spec, seed)
        # One pass is quicker, and gives the same outputs where no row affects another.
        self.joins_draws = self.settings.network == "mlp"

    def remember(self, x: Inputs) -> dict[str, Array]:
        outputs = self.model.infer(x).numpy()
        return {"outputs": outputs, "existed": np.ones(outputs.shape, dtype=bool)}

    def plan(self, lesson: Lesson) -> Plan:
        model, stored, draws = self.model, self.memory.rows(lesson), 2 if self.reservoir else 1
        alpha, beta = float(self.settings.alpha), float(self.settings.beta)
        if not (stored or self.reservoir):
            return self.amended(super().plan(lesson))
        then, existed = (self._stored(name, lesson.y.shape[1]) for name in ("outputs", "existed"))

        def outputs_of_draws(inputs: Tensor) -> Sequence[Tensor]:
            if self.joins_draws:
                return tuple(model(inputs).chunk(draws))
            return [model(each) for each in inputs.chunk(draws)]

        def replayed(batch: Batch, features: Tensor, outputs: Tensor) -> Tensor:
            loss = outputs.new_zeros(())
            if old := batch.replay_batch:
                now, slots = outputs_of_draws(old.inputs), old.rows.chunk(draws)[0]
                drift = ((now[0] - then[slots]) * existed[slots]).square().sum()
                loss = beta * model.loss(now[-1], old.targets.chunk(draws)[-1])
                loss = loss + alpha * (drift / existed[slots].sum())
            if self.reservoir:
                then[batch.slots] = outputs.detach()
                existed[batch.slots] = torch.ones_like(outputs)
            return loss

        fields = self.drawn(lesson, count=draws) if self.draws_apart else {"replay_batch": stored}
        return self.amended(super().plan(lesson), replayed, **fields)

    def _stored(self, name: str, width: int) -> Tensor:
        if self.reservoir:
            return self.notes(name, width)
        return torch.tensor(widened(self.memory.columns[name], width), device=self.model.device)
