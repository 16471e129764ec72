"""Gradient episodic memory (Lopez-Paz and Ranzato, 2017)."""

import numpy as np
import torch
from pydantic import NonNegativeFloat
from scipy.optimize import nnls

from unfading.contract import Array, Lesson
from unfading.data.inputs import Inputs
from unfading.learners.gradient.memory import MemoryLearner, MemorySettings
from unfading.networks.feeds import make_feed
from unfading.trainers.gradients import gradients_of
from unfading.trainers.plan import Batch, Plan

RIDGE = 1e-3


class GEM(MemoryLearner):
    """Bends each gradient so that it raises the loss on no earlier task's stored rows.

    With those losses' gradients as the rows of G, g becomes g + Gᵀv if any of Gg is negative.
    v minimises ½·vᵀ(GGᵀ + 0.001·I)v + (Gg)ᵀv, with all of it at least `margin`. That is solved
    on the CPU, so on a GPU each step waits once.
    """

    class Settings(MemorySettings):
        margin: NonNegativeFloat = 0.5

    name = "gem"
    custom_step = True

    def remember(self, x: Inputs) -> dict[str, Array]:
        return {"task": np.full(len(x), self.session.task)}

    def plan(self, lesson: Lesson) -> Plan:
        model, stored, tasks = self.model, self.memory.rows(lesson), self.memory.columns.get("task")
        if not stored or tasks is None:
            return self.amended(super().plan(lesson))
        sizes = np.unique(tasks, return_counts=True)[1].tolist()  # rows are stored in task order
        model.check_batch(min(sizes))
        feed = make_feed(stored.x, model.recipe, model.device)
        inputs = list(feed.batches(np.arange(len(stored)), sizes, None))
        targets = torch.tensor(stored.y, dtype=torch.float32, device=model.device).split(sizes)

        def transform(batch: Batch) -> None:
            weights = list(model.trainable().values())
            own = [torch.zeros_like(w) if w.grad is None else w.grad for w in weights]
            old = [
                gradients_of(model.loss(model(x), y), model)
                for x, y in zip(inputs, targets, strict=True)
            ]
            rows = torch.stack([torch.cat([g.flatten() for g in each]) for each in (own, *old)])
            mix = multipliers((rows @ rows.T).cpu().double().numpy(), self.settings.margin)
            change = (torch.tensor(mix).to(rows) @ rows[1:]).split([w.numel() for w in weights])
            for weight, gradient, part in zip(weights, own, change, strict=True):
                weight.grad = gradient.add_(part.view_as(gradient))

        return self.amended(super().plan(lesson), transform=transform)


def multipliers(products: Array, margin: float) -> Array:
    """v, from the inner products of g (first) and the rows of G."""
    with_own, among_old = products[0, 1:], products[1:, 1:]
    if (with_own >= 0).all() or not np.isfinite(products).all():  # the loop reports divergence
        return np.zeros(len(with_own))
    values, vectors = np.linalg.eigh(among_old)
    root = np.sqrt(values.clip(min=0) + RIDGE)[:, None] * vectors.T
    target = -np.linalg.solve(root.T, with_own) - margin * root.sum(axis=1)
    return np.asarray(margin + nnls(root, target, maxiter=100 * len(target))[0])
