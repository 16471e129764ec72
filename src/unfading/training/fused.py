"""The trainer for a small MLP on the CPU, where PyTorch spends its time in the interpreter."""

from functools import cache

import numpy as np
import torch

from unfading.contract import Array
from unfading.training.kernel import train_round
from unfading.training.model import Model
from unfading.training.plan import Plan, Round, Session, Tensors

WEIGHTS, FIRST_MOMENT, SECOND_MOMENT, STIFFNESS, ANCHOR, PATH = range(6)


class FusedTrainer:
    """Keeps the model and the session as the torch trainer would, so either can go on."""

    name = "fused"

    def __init__(self, model: Model, plan: Plan, session: Session) -> None:
        self.plan, self.session = plan, session
        self.weights = {name: value.detach() for name, value in model.named_parameters()}
        layers = model.dense_layers() or []
        self.widths = np.array([layers[0].in_features, *(layer.out_features for layer in layers)])
        rows = plan.rows + plan.replayed
        self.x = np.array(rows.x, dtype=np.float32, order="C").reshape(len(rows), -1)
        self.y = np.array(rows.y, dtype=np.float32, order="C")

        self.state = np.zeros((6, sum(w.numel() for w in self.weights.values())), np.float32)
        self._load(WEIGHTS, self.weights)
        for row, key in ((FIRST_MOMENT, "exp_avg"), (SECOND_MOMENT, "exp_avg_sq")):
            self._load(row, {name: adam[key] for name, adam in session.optimizer.items()})
        self._load(PATH, session.path)
        if plan.penalty:
            self._load(STIFFNESS, plan.penalty.weight)
            self._load(ANCHOR, plan.penalty.anchor)
        self.steps = int(next((adam["step"] for adam in session.optimizer.values()), 0))

    def run(self, this: Round) -> Array:
        batches = this.rows, np.array(this.sizes), this.rates
        options = self.plan.penalty is not None, self.plan.path_integral
        losses = train_round(
            self.state, self.widths, self.x, self.y, *batches, self.steps, *options
        )
        self.steps += len(this.sizes)

        for name, value in self._tensors(WEIGHTS).items():
            self.weights[name].copy_(value)
        first, second = self._tensors(FIRST_MOMENT), self._tensors(SECOND_MOMENT)
        for name in self.weights:
            moments = {"exp_avg": first[name], "exp_avg_sq": second[name]}
            self.session.optimizer[name] = {"step": torch.tensor(float(self.steps)), **moments}
        if self.plan.path_integral:
            self.session.path = self._tensors(PATH)
        return np.asarray(losses)

    def _views(self, row: int) -> dict[str, Array]:
        """The kernel stores each matrix transposed."""
        views, start = {}, 0
        for name, value in self.weights.items():
            views[name] = (
                self.state[row, start : start + value.numel()].reshape(value.shape[::-1]).T
            )
            start += value.numel()
        return views

    def _load(self, row: int, tensors: Tensors) -> None:
        for name, view in self._views(row).items():
            if name in tensors:
                view[...] = tensors[name].numpy()

    def _tensors(self, row: int) -> Tensors:
        return {name: torch.from_numpy(view.copy()) for name, view in self._views(row).items()}


@cache
def load_kernel() -> None:
    """Compile it, or load it from the cache."""
    one, index = np.ones((1, 1), np.float32), np.ones(1, np.int64)
    state, widths = np.zeros((6, 2), np.float32), np.ones(2, np.int64)
    train_round(state, widths, one, one, index - 1, index, np.ones(1), 0, False, False)
