"""DER++ (Buzzega et al., 2020)."""

import numpy as np
import torch
from pydantic import NonNegativeFloat

from unfading.contract import Array, Lesson
from unfading.core.inputs import Inputs
from unfading.learners.base.memory import MemoryLearner, MemorySettings, widened
from unfading.training.plan import Batch, Plan, Rows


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

        def loss(batch: Batch) -> torch.Tensor:
            fresh = model.loss(model(batch.inputs), batch.targets)
            if (old := batch.aside) is None:
                return fresh
            outputs, existed = model(old.inputs), then["existed"][old.rows]
            drift = ((outputs - then["outputs"][old.rows]) * existed).square().sum() / existed.sum()
            replayed = model.loss(outputs, old.targets)
            total: torch.Tensor = self.settings.alpha * drift + self.settings.beta * replayed
            return fresh + total

        return Plan(Rows(lesson.x, lesson.y), aside=stored, loss=loss)
