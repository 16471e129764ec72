"""Memory aware synapses (Aljundi et al., 2018)."""

import torch
from pydantic import NonNegativeFloat, PositiveInt

from unfading.contract import Lesson
from unfading.learners.base.penalty import PenaltyLearner
from unfading.training.gradients import mean_row_gradient
from unfading.training.plan import Tensors
from unfading.training.recipes import Recipe


class MAS(PenaltyLearner):
    """Ties each weight to its old value by the mean absolute gradient of the squared output."""

    class Settings(Recipe):
        strength: NonNegativeFloat = 1.0
        importance_rows: PositiveInt = 2048

    name = "mas"

    def importance(self, lesson: Lesson) -> Tensors:
        return mean_row_gradient(self.model, self.sample(lesson), _squared_norm, torch.abs)


def _squared_norm(outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    return outputs.square().sum(dim=1).mean()
