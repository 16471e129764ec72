"""iCaRL (Rebuffi et al., 2017), in the two multi-label forms of the IIRC paper."""

from typing import ClassVar

import numpy as np
import torch

from unfading.contract import Lesson, Spec
from unfading.errors import InputError
from unfading.learners.gradient.exemplars import ExemplarLearner
from unfading.networks.heads import CosineHead
from unfading.trainers.plan import Batch, Plan, Rows


class ICaRLCNN(ExemplarLearner):
    """Trains old outputs toward the previous model's, on new rows and on exemplars."""

    name = "icarl-cnn"
    starts_plainly = True
    recipes: ClassVar = {"*": {"keep_epoch": "last"}}

    def check(self, spec: Spec) -> None:
        super().check(spec)
        if self.settings.loss == "cross_entropy":
            raise InputError(f"{self.name} trains each output toward its own target: use loss=bce.")

    def plan(self, lesson: Lesson) -> Plan:
        model, teacher, stored = self.model, self.teacher(), self.memory.rows(lesson)
        labels, old = self.labels(lesson.y), lesson.new_outputs.start
        # Labels win over the teacher for an old class that is taught again, and on the rows of a
        # class whose parent HCV found.
        trusted = lesson.y[:, :old].any(axis=0) | (labels != lesson.y).any(axis=1, keepdims=True)
        trusted = np.pad(trusted, ((0, len(stored or ())), (0, 0)))
        is_trusted = torch.tensor(trusted, device=model.device)

        def targets(batch: Batch) -> torch.Tensor:
            mixed = batch.targets.clone()
            if teacher is not None:
                before = teacher(batch.inputs).sigmoid()
                mixed[:, :old] = torch.where(is_trusted[batch.rows], mixed[:, :old], before)
            return mixed

        rows = Rows(lesson.x, labels)
        return self.amended(super().plan(lesson), targets=targets, rows=rows, replayed=stored)


class ICaRLNorm(ICaRLCNN):
    """iCaRL with a cosine head, whose scale starts afresh with each task."""

    name = "icarl-norm"
    starts_plainly = True
    recipes: ClassVar = {"*": {"keep_epoch": "last", "head": "cosine"}}

    def prepare(self, lesson: Lesson) -> None:
        super().prepare(lesson)
        if isinstance(self.model.head, CosineHead):
            self.model.head.sigma.detach().fill_(self.settings.cosine_scale)
