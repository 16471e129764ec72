"""The trainer for any module on any device. No step waits for the device."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from unfading.contract import Array
from unfading.networks.feeds import make_feed
from unfading.networks.fine_tuning import USUAL_RATES
from unfading.networks.model import Model
from unfading.runtime.isolation import seed_globals
from unfading.state.hashing import generator
from unfading.trainers.own_modules import OwnModules
from unfading.trainers.plan import Batch, Plan, Rows, Session
from unfading.trainers.reservoir import Drawn
from unfading.trainers.timetable import Round

REPLAY_DRAWS = "aside"  # the name seeds the draws, so it must never change


class TorchTrainer:
    name = "torch"

    def __init__(
        self, model: Model, plan: Plan, session: Session, seed: int, own: OwnModules
    ) -> None:
        self.model, self.plan, self.session, self.seed = model, plan, session, seed
        self.recipe = model.recipe.for_task(session.task)
        self.own, self.parameters = own, model.trainable()
        self.trained = self.parameters | own.trainable(self.parameters.values())
        self.source = _Source(plan.rows + plan.replayed, model)
        self.buffer = _Source(plan.replay_batch, model) if plan.replay_batch else None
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

    def _groups(self) -> list[dict[str, Any]]:
        """Each group's rate is the step's times its `share`."""
        recipe, weights = self.recipe, self.trained
        if not recipe.is_fine_tuned or recipe.train == "head":
            return [{"params": list(weights.values()), "share": 1.0}]
        pretrained = {name for name in self.parameters if not name.startswith("head.")}
        head = [value for name, value in weights.items() if name not in pretrained]
        body = [value for name, value in weights.items() if name in pretrained]
        rate = USUAL_RATES[recipe.train] if recipe.pretrained_lr is None else recipe.pretrained_lr
        return [{"params": head, "share": 1.0}, {"params": body, "share": rate / recipe.lr}]

    def _build_optimizer(self) -> torch.optim.Optimizer:
        recipe, groups = self.recipe, self._groups()
        options: dict[str, Any] = {"weight_decay": recipe.weight_decay}
        # On a CPU, one pass over millions of weights is far quicker than several.
        is_large = recipe.is_fine_tuned and self.model.device.type == "cpu"
        options["fused" if is_large and recipe.optimizer != "sgd" else "foreach"] = True
        optimizer: torch.optim.Optimizer
        if recipe.optimizer == "sgd":
            optimizer = torch.optim.SGD(groups, momentum=recipe.momentum, **options)
        elif recipe.optimizer == "adam":
            optimizer = torch.optim.Adam(groups, **options)
        else:
            optimizer = torch.optim.AdamW(groups, **options)
        # The optimiser works on the session's own dictionaries, so the session is always current.
        for name, value in self.trained.items():
            state = optimizer.state[value] = self.session.optimizer.setdefault(name, {})
            if any(state[key].shape != value.shape for key in state.keys() - {"step"}):
                state.clear()  # the layer has grown
            for key in state.keys() - {"step"}:
                state[key] = torch.empty_like(value).copy_(state[key])
        return optimizer

    def run(
        self, this: Round, stops: Collection[int], on_test_step: Callable[[int], None]
    ) -> Array:
        sizes = list(this.sizes)
        if this.drawn:
            sizes += [len(rows) for rows in this.drawn.rows if len(rows)]
        if self.buffer:
            sizes.append(self.buffer.size)
        self.model.check_batch(min(sizes))
        position = self.session.task, self.session.round
        seed_globals(self.seed, "dropout", *position)
        rng = generator(self.seed, "augmentation", *position)
        batches = self.source.batches(this.rows, this.sizes, rng)
        if self.buffer:
            replay_rng = generator(self.seed, REPLAY_DRAWS, *position)
            pairs = zip(batches, self.buffer.sample(len(this.sizes), replay_rng), strict=True)
            batches = (replace(batch, replay_batch=replayed) for batch, replayed in pairs)
        if this.drawn:
            batches = self._with_drawn(batches, this.sizes, this.drawn, position)
        self.model.train()
        self.own.train()
        if self.own.strays:
            self.own.strays.begin_round(self.trained.values())
        losses = torch.zeros(len(this.sizes), device=self.model.device)
        steps = zip(batches, this.rates.tolist(), losses, strict=True)
        for done, (batch, rate, loss) in enumerate(steps, start=1):
            for group in self.optimizer.param_groups:
                group["lr"] = rate * group["share"]
            loss.copy_(self._step(batch).reshape(()))
            if done in stops:
                self.own.eval()
                on_test_step(done)
                self.model.train()
                self.own.train()
        self.optimizer.zero_grad()
        self.own.eval()
        if self.own.strays:
            self.own.strays.end_round()
        return losses.cpu().numpy()

    def _with_drawn(
        self, batches: Iterator[Batch], sizes: list[int], drawn: Drawn, position: tuple[int, int]
    ) -> Iterator[Batch]:
        device, counts = self.model.device, [len(rows) for rows in drawn.rows]
        rng = generator(self.seed, REPLAY_DRAWS, *position)
        replay_batches = self.source.batches(
            np.concatenate(drawn.rows), [n for n in counts if n], rng
        )
        slots = torch.tensor(np.concatenate(drawn.slots), device=device).split(counts)
        taken = torch.tensor(drawn.taken, device=device).split(sizes)
        for batch, read, written in zip(batches, slots, taken, strict=True):
            replayed = replace(next(replay_batches), rows=read) if len(read) else None
            yield replace(batch, replay_batch=replayed, slots=written)

    def _step(self, batch: Batch) -> Tensor:
        model, plan = self.model, self.plan
        self.optimizer.zero_grad()
        loss = plan.loss(batch) if plan.loss else model.loss(model(batch.inputs), batch.targets)
        if self.own.strays:
            self.own.strays.follow(loss)
        loss.backward()
        if plan.transform:
            plan.transform(batch)
        with torch.no_grad():
            before = self._weights_and_gradients() if plan.path_without_penalty else {}
            for value, weight, anchor in self.penalized:
                if value.grad is not None:
                    value.grad.addcmul_(weight, value - anchor)
            if model.recipe.clip_value:
                nn.utils.clip_grad_value_(self.trained.values(), model.recipe.clip_value)
            if model.recipe.clip_norm:
                nn.utils.clip_grad_norm_(self.trained.values(), model.recipe.clip_norm)
            if plan.path_integral and not before:
                before = self._weights_and_gradients()
            self.optimizer.step()
            for name, (old, gradient) in before.items():
                self.session.path[name].addcmul_(gradient, old - self.parameters[name])
        return loss.detach()

    def _weights_and_gradients(self) -> dict[str, tuple[Tensor, Tensor]]:
        return {
            name: (value.clone(), value.grad.clone())
            for name, value in self.parameters.items()
            if value.grad is not None
        }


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
