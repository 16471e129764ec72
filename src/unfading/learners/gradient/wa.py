"""Weight aligning (Zhao et al., 2020), as PyCIL has it."""

from typing import Literal

import torch

from unfading.contract import Lesson, Spec
from unfading.errors import InputError
from unfading.learners.gradient.distilling import DistillingLearner, DistillingSettings


class WA(DistillingLearner):
    """Distils and replays, and then scales the new classes' weights to the old ones' length.

    After each later task, the new rows of the head are multiplied by the mean norm of the old rows
    over their own. Biases stay. Unlike the paper, it does not keep the weights positive.
    """

    class Settings(DistillingSettings):
        head: Literal["linear"] = "linear"

    name = "wa"
    starts_plainly = True

    def check(self, spec: Spec) -> None:
        super().check(spec)
        if self.settings.network == "mlp-bn":
            raise InputError(
                "wa scales the outputs, and network=mlp-bn would normalise them again."
            )

    def consolidate(self, lesson: Lesson) -> None:
        *old, new = (block.detach() for block in self.model.growing_head.weights)
        if old and lesson.new_outputs:
            new *= torch.cat(old).norm(dim=1).mean() / new.norm(dim=1).mean()
        super().consolidate(lesson)
