"""The trainer for any module on any device. No step waits for the device."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from unfading.contract import Array
from unfading.core.hashing import generator
from unfading.errors import InputError
from unfading.runtime.isolation import seed_globals
from unfading.training.feeds import make_feed
from unfading.training.model import Model
from unfading.training.plan import Batch, Plan, Round, Rows, Session


class TorchTrainer:
    name = "torch"

    def __init__(self, model: Model, plan: Plan, session: Session, seed: int) -> None:
        self.model, self.plan, self.session, self.seed = model, plan, session, seed
        self.parameters = model.trainable()
        self.source = _Source(plan.rows + plan.replayed, model)
        self.aside = _Source(plan.aside, model) if plan.aside else None
        self.optimizer = self._build_optimizer()
        penalty = plan.penalty
        self.penalized = [
            (value, *penalty.on(name, value))
            for name, value in self.parameters.items()
            if penalty and name in penalty.weight
        ]
        if plan.path_integral:
            for name, value in self.parameters.items():
                session.path[name] = session.path.get(name, torch.zeros_like(value)).to(value)

    def _build_optimizer(self) -> torch.optim.Optimizer:
        recipe, parameters = self.model.recipe, list(self.parameters.values())
        optimizer: torch.optim.Optimizer
        if recipe.optimizer == "adam":
            optimizer = torch.optim.Adam(parameters, weight_decay=recipe.weight_decay, foreach=True)
        else:
            optimizer = torch.optim.SGD(
                parameters, momentum=recipe.momentum, weight_decay=recipe.weight_decay, foreach=True
            )
        # The optimiser works on the session's own dictionaries, so the session is always current.
        for name, value in self.parameters.items():
            state = optimizer.state[value] = self.session.optimizer.setdefault(name, {})
            if any(state[key].shape != value.shape for key in state.keys() - {"step"}):
                state.clear()  # the layer has grown
            for key in state.keys() - {"step"}:
                state[key] = torch.empty_like(value).copy_(state[key])
        return optimizer

    def run(self, this: Round) -> Array:
        smallest = min(*this.sizes, self.aside.size if self.aside else 2)
        if self.model.needs_two_rows and smallest < 2:
            raise InputError(
                f"In task {self.session.task} a batch has one row, and this network's batch "
                "normalisation needs two. Raise batch_size, or the rows of the task or the store."
            )
        position = self.session.task, self.session.round
        seed_globals(self.seed, "dropout", *position)
        rng = generator(self.seed, "augmentation", *position)
        batches = self.source.batches(this.rows, this.sizes, rng)
        if self.aside:
            asides = self.aside.sample(len(this.sizes), generator(self.seed, "aside", *position))
            batches = (replace(b, aside=aside) for b, aside in zip(batches, asides, strict=True))
        self.model.train()
        losses = torch.zeros(len(this.sizes), device=self.model.device)
        for batch, rate, loss in zip(batches, this.rates.tolist(), losses, strict=True):
            self.optimizer.param_groups[0]["lr"] = rate
            loss.copy_(self._step(batch).reshape(()))
        self.optimizer.zero_grad()
        return losses.cpu().numpy()

    def _step(self, batch: Batch) -> Tensor:
        model, plan = self.model, self.plan
        self.optimizer.zero_grad()
        loss = plan.loss(batch) if plan.loss else model.loss(model(batch.inputs), batch.targets)
        loss.backward()
        if plan.transform:
            plan.transform(batch)
        with torch.no_grad():
            for value, weight, anchor in self.penalized:
                if value.grad is not None:
                    value.grad.addcmul_(weight, value - anchor)
            if plan.path_integral:
                self._step_along_path()
            else:
                self.optimizer.step()
        return loss.detach()

    def _step_along_path(self) -> None:
        before: dict[str, tuple[Tensor, Tensor]] = {
            name: (value.clone(), value.grad.clone())
            for name, value in self.parameters.items()
            if value.grad is not None
        }
        self.optimizer.step()
        for name, (value, gradient) in before.items():
            self.session.path[name].addcmul_(gradient, value - self.parameters[name])


class _Source:
    """Rows on the model's device."""

    def __init__(self, rows: Rows, model: Model) -> None:
        self.feed = make_feed(rows.x, model.recipe, model.device)
        self.size = min(model.recipe.batch_size, len(rows))
        # Label sets stay Boolean until a batch needs them: floats would take four times the room.
        targets = rows.y if rows.y.dtype == bool else rows.y.astype(np.float32)
        self.targets = torch.tensor(targets, device=model.device)

    def batches(self, rows: Array, sizes: list[int], rng: np.random.Generator) -> Iterator[Batch]:
        positions = torch.tensor(rows, device=self.targets.device).split(sizes)
        for inputs, batch in zip(self.feed.batches(rows, sizes, rng), positions, strict=True):
            yield Batch(inputs, self.targets[batch].float(), batch)

    def sample(self, steps: int, rng: np.random.Generator) -> Iterator[Batch]:
        draws = [rng.choice(len(self.targets), self.size, replace=False) for _ in range(steps)]
        return self.batches(np.concatenate(draws), [self.size] * steps, rng)
