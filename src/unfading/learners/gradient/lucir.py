"""LUCIR (Hou et al., 2019), in the multi-label form of the IIRC paper."""

import math
from typing import ClassVar, Literal

import numpy as np
import torch
from pydantic import NonNegativeFloat
from torch import Tensor
from torch.nn import functional

from unfading.contract import Lesson
from unfading.learners.gradient.exemplars import ExemplarLearner, ExemplarSettings
from unfading.trainers.plan import Batch, Plan, Rows

IMPRINT_ROWS, HARD_NEGATIVES = 1000, 2


class LUCIR(ExemplarLearner):
    """Freezes old class rows, keeps features near the old ones, and ranks exemplars by a margin.

    loss + strength·√(old classes / new classes)·(1 − cos(feature, previous feature))
         + max(0, margin − cos(own class) + cos(new class)), on exemplars.
    """

    class Settings(ExemplarSettings):
        head: Literal["cosine"] = "cosine"
        strength: NonNegativeFloat = 5.0
        margin: NonNegativeFloat = 0.5

    name = "lucir"
    starts_plainly = True
    recipes: ClassVar = {"*": {"keep_epoch": "last", "head": "cosine"}}

    def prepare(self, lesson: Lesson) -> None:
        super().prepare(lesson)
        *old, new = (block.detach() for block in self.model.growing_head.weights)
        if not old or not lesson.new_outputs:
            return
        length = torch.cat(old).norm(dim=1).mean()
        for row, output in zip(new, lesson.new_outputs, strict=True):
            if len(pool := np.flatnonzero(lesson.y[:, output])[:IMPRINT_ROWS]):
                mean = torch.from_numpy(self.unit_features(lesson, pool).mean(axis=0))
                row.copy_(functional.normalize(mean, dim=0).to(row) * length)

    def plan(self, lesson: Lesson) -> Plan:
        model, teacher, stored = self.model, self.teacher(), self.memory.rows(lesson)
        old, new = lesson.new_outputs.start, len(lesson.new_outputs)
        blocks = list(model.growing_head.weights)
        for block in blocks:
            block.requires_grad_(block is blocks[-1] or not new)
        strength = self.settings.strength * math.sqrt(old / max(new, 1))
        stored_class = np.append(np.full(len(lesson.y), -1), self.memory.columns.get("group", []))
        own_class = torch.tensor(stored_class, dtype=torch.int64, device=model.device)

        def less_forget(batch: Batch, features: Tensor, logits: Tensor) -> Tensor:
            assert teacher is not None
            before = teacher.features(batch.inputs)
            kept = functional.cosine_similarity(features[:, : before.shape[1]], before)
            return float(strength) * (1 - kept).mean()

        def margin(batch: Batch, features: Tensor, logits: Tensor) -> Tensor:
            cosines = logits / model.head.get_parameter("sigma").detach()
            return ranking(cosines, own_class[batch.rows], old, self.settings.margin)

        terms = []
        if teacher is not None:
            terms = [less_forget, margin] if new else [less_forget]
        rows = Rows(lesson.x, self.labels(lesson.y))
        replayed = Rows(stored.x, self.labels(stored.y)) if stored else None
        return self.amended(super().plan(lesson), *terms, rows=rows, replayed=replayed)


def ranking(cosines: Tensor, own_class: Tensor, old: int, margin: float) -> Tensor:
    """The mean hinge over exemplars and their two highest new classes. Other rows have class -1."""
    own = cosines.gather(1, own_class.clamp(min=0)[:, None])
    rivals = cosines[:, old:].topk(min(HARD_NEGATIVES, cosines.shape[1] - old)).values
    is_exemplar = own_class >= 0
    hinge = (margin - own + rivals).relu().mean(dim=1)
    return (hinge * is_exemplar).sum() / is_exemplar.sum().clamp(min=1)
