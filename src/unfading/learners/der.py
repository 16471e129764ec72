"""DER++ (Buzzega et al., 2020)."""

import numpy as np
import torch
from pydantic import NonNegativeFloat

from unfading.contract import Array, Lesson
from unfading.core.inputs import Inputs
from unfading.learners.base.memory import MemoryLearner, MemorySettings, widened
from unfading.training.plan import Batch, Plan


class DER(MemoryLearner):
    """Replays stored rows toward the outputs they had when stored, and toward their targets.

    loss + alpha·(distance to the stored outputs)² + beta·(loss on the stored rows).
    Rows are stored at the end of a task, and one batch of them serves both terms.
    """

    class Settings(MemorySettings):
        alpha: NonNegativeFloat = 0.5
        beta: NonNegativeFloat = 0.5

    name = "der"
    custom_step = True

    def remember(self, x: Inputs) -> dict[str, Array]:
        outputs = self.model.infer(x).numpy()
        return {"outputs": outputs, "existed": np.ones(outputs.shape, dtype=bool)}

    def plan(self, lesson: Lesson) -> Plan:
        model, stored = self.model, self.memory.rows(lesson)
        then = {
            name: torch.tensor(widened(column, lesson.y.shape[1]), device=model.device)
            for name, column in self.memory.columns.items()
            if name in ("outputs", "existed")
        }

        def replayed(batch: Batch, *_: torch.Tensor) -> torch.Tensor:
            old, alpha, beta = batch.aside, float(self.settings.alpha), float(self.settings.beta)
            assert old is not None
            outputs, existed = model(old.inputs), then["existed"][old.rows]
            drift = ((outputs - then["outputs"][old.rows]) * existed).square().sum() / existed.sum()
            return beta * model.loss(outputs, old.targets) + torch.mul(drift, alpha)

        return self.amended(super().plan(lesson), *[replayed] * bool(stored), aside=stored)
