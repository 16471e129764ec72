"""Elastic weight consolidation (Kirkpatrick et al., 2017)."""

from typing import Annotated, Literal

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

from unfading.contract import Lesson, Spec
from unfading.errors import InputError
from unfading.learners.gradient.penalty import PenaltyLearner, PenaltySettings
from unfading.settings.resolution import OnlyIf
from unfading.trainers.gradients import mean_batch_gradient, mean_row_gradient
from unfading.trainers.plan import Rows, Tensors

BATCHES, BATCH_SIZE = 16, 64
_BY_ROWS = OnlyIf(lambda settings, spec: settings.fisher != "batch")


class EWC(PenaltyLearner):
    """Ties each weight to its old value by the mean squared gradient of single rows.

    `fisher=batch` squares the gradients of 16 batches of 64 rows instead, as the published
    ten-part table does. That makes the importance depend on the batch size. `weighted`
    weighs each row by its class's probability (Buzzega et al., 2020), and `predicted` takes the
    likeliest class for the true one (Hsu et al., 2018).
    """

    class Settings(PenaltySettings):
        strength: NonNegativeFloat = 100.0
        fisher: Literal["row", "batch", "weighted", "predicted"] = "row"
        importance_rows: Annotated[PositiveInt, _BY_ROWS] = 2048

    name = "ewc"

    def check(self, spec: Spec) -> None:
        super().check(spec)
        fisher = self.settings.fisher
        if fisher in ("weighted", "predicted") and self.settings.loss != "cross_entropy":
            raise InputError(f"fisher={fisher} needs loss=cross_entropy. Otherwise use fisher=row.")

    def importance(self, lesson: Lesson) -> Tensors:
        model, rows = self.model, len(lesson.y)
        if self.settings.fisher != "batch":
            return mean_row_gradient(model, self.sample(lesson), self._objective, torch.square)
        drawn = self.rng("fisher").integers(0, rows, BATCHES * BATCH_SIZE)
        if self.published:
            drawn = self.published.batches("fisher", BATCHES, (range(rows), BATCH_SIZE)).ravel()
        sample = Rows(lesson.x, lesson.y)[drawn]
        return mean_batch_gradient(model, sample, model.loss, torch.square, BATCH_SIZE)

    def _objective(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if self.settings.fisher == "row":
            return self.model.loss(outputs, targets)
        surprises = -self.model.competing(outputs, targets).log_softmax(dim=1)
        if self.settings.fisher == "predicted":
            return surprises.min(dim=1).values.mean()
        own = (surprises * targets).sum(dim=1)
        return (own * (-own.detach() / 2).exp()).mean()  # squared, that factor is the probability
