"""One step of training, from tensors of row numbers to updated weights."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from unfading.errors import InputError
from unfading.networks.feeds import Pick, make_feed
from unfading.networks.fine_tuning import USUAL_RATES
from unfading.networks.model import Model
from unfading.trainers.own_modules import OwnModules
from unfading.trainers.plan import Batch, Plan, Rows, Session


@dataclass(frozen=True, eq=False)
class Picks:
    """All that differs from one step to the next, but for its rate."""

    batch: Pick
    replay_batch: Pick | None = None
    read_slots: Tensor | None = None  # where the replay batch's rows lie in the buffer
    taken_slots: Tensor | None = None  # that the batch's rows take in a reservoir


class Source:
    """Rows on the model's device."""

    def __init__(self, rows: Rows, model: Model) -> None:
        self.feed = make_feed(rows.x, model.recipe, model.device)
        # Label sets stay Boolean until a batch needs them: floats would take four times the room.
        targets = rows.y if rows.y.dtype == bool else rows.y.astype(np.float32)
        self.targets = torch.tensor(targets, device=model.device)

    def batch(self, pick: Pick) -> Batch:
        return Batch(self.feed.gather(pick), self.targets[pick.rows].float(), pick.rows)


class Step:
    """Gathers the rows, augments them, computes the loss and updates the weights.

    It sends nothing to the device and reads nothing back, unless a method's own code does.
    """

    def __init__(self, model: Model, plan: Plan, session: Session, own: OwnModules) -> None:
        self.model, self.plan, self.session, self.strays = model, plan, session, own.strays
        self.recipe = model.recipe.for_task(session.task)
        self.source = Source(plan.rows + plan.replayed, model)
        if plan.replay_batch and plan.draws and not plan.draws.joins:
            raise InputError("A step has one replay batch, but this plan asks for two.")
        # Without rows of its own, a replay batch is drawn from those that are `replayed`.
        self.buffer = Source(plan.replay_batch, model) if plan.replay_batch else self.source
        self.weights = model.trainable()  # penalties and paths cover only these
        self.trained = self.weights | own.trainable(self.weights.values())
        self.optimizer = self._build_optimizer()
        self.penalized = [
            (value, *plan.penalty.on(name, value))
            for name, value in self.weights.items()
            if plan.penalty and name in plan.penalty.weight
        ]
        if plan.path_integral:
            for name, value in self.weights.items():
                session.path[name] = session.path.get(name, torch.zeros_like(value)).to(value)

    def __call__(self, picks: Picks, rate: float) -> Tensor:
        """Returns the loss."""
        model, plan, batch = self.model, self.plan, self._gathered(picks)
        self.optimizer.zero_grad()
        loss = plan.loss(batch) if plan.loss else model.loss(model(batch.inputs), batch.targets)
        if self.strays:
            self.strays.follow(loss)
        loss.backward()
        if plan.transform:
            plan.transform(batch)
        self._update(rate)
        return loss.detach()

    def _gathered(self, picks: Picks) -> Batch:
        batch = self.source.batch(picks.batch)
        replayed = self.buffer.batch(picks.replay_batch) if picks.replay_batch else None
        if replayed and picks.read_slots is not None:
            replayed = replace(replayed, rows=picks.read_slots)
        return Batch(batch.inputs, batch.targets, batch.rows, replayed, picks.taken_slots)

    @torch.no_grad()
    def _update(self, rate: float) -> None:
        plan, recipe = self.plan, self.recipe
        before = self._weights_and_gradients() if plan.path_without_penalty else {}
        for value, weight, anchor in self.penalized:
            if value.grad is not None:
                value.grad.addcmul_(weight, value - anchor)
        if recipe.clip_value:
            nn.utils.clip_grad_value_(self.trained.values(), recipe.clip_value)
        if recipe.clip_norm:
            nn.utils.clip_grad_norm_(self.trained.values(), recipe.clip_norm)
        if plan.path_integral and not before:
            before = self._weights_and_gradients()
        for group in self.optimizer.param_groups:
            group["lr"] = rate * group["share"]
        self.optimizer.step()
        for name, (old, gradient) in before.items():
            self.session.path[name].addcmul_(gradient, old - self.weights[name])

    def _weights_and_gradients(self) -> dict[str, tuple[Tensor, Tensor]]:
        return {
            name: (value.clone(), value.grad.clone())
            for name, value in self.weights.items()
            if value.grad is not None
        }

    def _groups(self) -> list[dict[str, Any]]:
        """Each group's rate is the step's times its `share`."""
        recipe, weights = self.recipe, self.trained
        if not recipe.is_fine_tuned or recipe.train == "head":
            return [{"params": list(weights.values()), "share": 1.0}]
        pretrained = {name for name in self.weights if not name.startswith("head.")}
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
