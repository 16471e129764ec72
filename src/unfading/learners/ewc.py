"""Elastic weight consolidation (Kirkpatrick et al., 2017)."""

from typing import Literal

import torch
from pydantic import NonNegativeFloat, PositiveInt

from unfading.contract import Lesson
from unfading.learners.base.penalty import PenaltyLearner
from unfading.training.gradients import mean_row_gradient, mean_squared_batch_gradient
from unfading.training.plan import Rows, Tensors
from unfading.training.recipes import Recipe


class EWC(PenaltyLearner):
    """Ties each weight to its old value by the mean squared gradient of single rows.

    `fisher=batch` squares the gradients of 16 batches of 64 rows instead, as the published
    ten-part table does. That makes the importance depend on the batch size.
    """

    class Settings(Recipe):
        strength: NonNegativeFloat = 100.0
        fisher: Literal["row", "batch"] = "row"
        importance_rows: PositiveInt = 2048

    name = "ewc"

    def importance(self, lesson: Lesson) -> Tensors:
        if self.settings.fisher == "row":
            return mean_row_gradient(self.model, self.sample(lesson), self.model.loss, torch.square)
        rows = Rows(lesson.x, lesson.y)
        return mean_squared_batch_gradient(self.model, rows, self.rng("fisher"), 16, 64)
