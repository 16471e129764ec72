"""Memory aware synapses (Aljundi et al., 2018)."""

from typing import Literal

import torch
from pydantic import NonNegativeFloat, PositiveInt

from unfading.contract import Lesson
from unfading.learners.gradient.penalty import PenaltyLearner, PenaltySettings
from unfading.trainers.gradients import mean_batch_gradient, mean_row_gradient
from unfading.trainers.plan import Tensors


class MAS(PenaltyLearner):
    """Ties each weight to its old value by the mean absolute gradient of the squared output.

    `gradients=batch` takes whole batches, and the mean over outputs, as Hsu et al. (2018) do.
    """

    class Settings(PenaltySettings):
        gradients: Literal["row", "batch"] = "row"
        strength: NonNegativeFloat = 1.0
        importance_rows: PositiveInt = 2048

    name = "mas"

    def importance(self, lesson: Lesson) -> Tensors:
        model, rows = self.model, self.sample(lesson)
        if self.settings.gradients == "row":
            return mean_row_gradient(model, rows, self._objective, torch.abs)
        rows = rows[self.rng("batches of importance").permutation(len(rows))]
        return mean_batch_gradient(
            model, rows, self._objective, torch.abs, self.settings.batch_size
        )

    def _objective(self, outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        counts = torch.ones_like(outputs)
        if self.settings.outputs == "task":
            counts = counts * self.model.growing_head.taught_with(targets)
        total = (outputs.square() * counts).sum()
        return total / (len(outputs) if self.settings.gradients == "row" else counts.sum())
