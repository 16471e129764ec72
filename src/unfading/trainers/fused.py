"""The trainer for a small MLP on the CPU, where PyTorch spends its time in the interpreter."""

from collections.abc import Callable, Collection
from itertools import pairwise

import numpy as np
import torch

from unfading.contract import Array
from unfading.networks.model import Model
from unfading.trainers.kernel import train_round
from unfading.trainers.plan import Plan, Session, Tensors
from unfading.trainers.timetable import Round

WEIGHTS, FIRST_MOMENT, SECOND_MOMENT, STIFFNESS, ANCHOR, PATH = range(6)


class FusedTrainer:
    """Keeps the model and the session as the torch trainer would, so either can go on."""

    name = "fused"

    def __init__(self, model: Model, plan: Plan, session: Session) -> None:
        self.plan, self.session, recipe = plan, session, model.recipe
        self.weights = {name: value.detach() for name, value in model.named_parameters()}
        self.layers = model.dense_layers() or []
        outputs = (sum(len(self.weights[bias]) for _, bias in layer) for layer in self.layers)
        self.widths = np.array([self.weights[self.layers[0][0][0]].shape[1], *outputs])
        rows = plan.rows + plan.replayed
        self.x = np.require(rows.x, np.float32, ["C", "W"]).reshape(len(rows), -1)
        self.y = np.array(rows.y, dtype=np.float32, order="C")
        self.is_adam = recipe.optimizer != "sgd"
        self.moments = {"exp_avg": FIRST_MOMENT, "exp_avg_sq": SECOND_MOMENT}
        if not self.is_adam:
            self.moments = {"momentum_buffer": FIRST_MOMENT} if recipe.momentum else {}
        penalized, softmax = bool(plan.penalty and plan.penalty.weight), model.on_labels
        is_plain = not (self.moments or penalized or plan.path_integral)
        sample = self.x[:: len(self.x) // 256 + 1]
        is_sparse = is_plain and recipe.batch_size <= 32 and bool(np.mean(sample != 0) < 1 / 3)
        self.options = (
            softmax,
            self.is_adam,
            recipe.momentum,
            penalized,
            plan.path_integral,
            is_sparse,
        )
        self.state = np.zeros((6, (self.widths[:-1] + 1) @ self.widths[1:]), np.float32)
        self._load(WEIGHTS, self.weights)
        for key, row in self.moments.items():
            self._load(row, {n: kept[key] for n, kept in session.optimizer.items() if key in kept})
        self._load(PATH, session.path)
        if plan.penalty:
            self._load(STIFFNESS, plan.penalty.weight)
            self._load(ANCHOR, plan.penalty.anchor)
        self.steps = int(
            max((kept.get("step", 0) for kept in session.optimizer.values()), default=0)
        )

    def run(
        self, this: Round, stops: Collection[int], on_test_step: Callable[[int], None]
    ) -> Array:
        sizes, starts, losses = np.array(this.sizes), np.cumsum([0, *this.sizes]), []
        for first, last in pairwise(sorted({0, *stops, len(sizes)})):
            batches = this.rows[starts[first] :], sizes[first:last], this.rates[first:last]
            arguments = self.state, self.widths, self.x, self.y, *batches, self.steps, *self.options
            losses.append(train_round(*arguments))
            self.steps += last - first
            for name, view in self._views(WEIGHTS).items():
                self.weights[name].copy_(torch.from_numpy(view))
            if last in stops:
                on_test_step(last)
        moments = {key: self._tensors(row) for key, row in self.moments.items()}
        for name in self._views(WEIGHTS):
            kept = {"step": torch.tensor(float(self.steps))} if self.is_adam else {}
            self.session.optimizer[name] = kept | {key: moments[key][name] for key in moments}
        if self.plan.path_integral:  # a head's `decay` is not trained here, and has no path
            unmoved = {name: torch.zeros_like(value) for name, value in self.weights.items()}
            self.session.path = unmoved | self._tensors(PATH)
        return np.concatenate(losses)

    def _views(self, row: int) -> dict[str, Array]:
        """The kernel stores each matrix transposed, with the biases as one more row."""
        views, start = {}, 0
        for blocks, (inputs, outputs) in zip(self.layers, pairwise(self.widths), strict=True):
            layer = self.state[row, start : start + (inputs + 1) * outputs].reshape(-1, outputs)
            start, column = start + layer.size, 0
            for weight, bias in blocks:
                block = layer[:, column : column + len(self.weights[bias])]
                views[weight], views[bias], column = (
                    block[:-1].T,
                    block[-1],
                    column + block.shape[1],
                )
        return views

    def _load(self, row: int, tensors: Tensors) -> None:
        for name, view in self._views(row).items():
            if name in tensors:
                view[...] = tensors[name].numpy()

    def _tensors(self, row: int) -> Tensors:
        return {name: torch.from_numpy(view.copy()) for name, view in self._views(row).items()}
