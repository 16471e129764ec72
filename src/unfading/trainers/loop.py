"""One task's training: choose a trainer, run its rounds, follow the validation score."""

import math
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Protocol

import torch

from unfading.contract import Array
from unfading.errors import InputError, LearnerError
from unfading.networks.model import Model
from unfading.networks.recipes import Recipe
from unfading.trainers.own_modules import OwnModules
from unfading.trainers.plan import Plan, Session
from unfading.trainers.timetable import Round, Timetable
from unfading.trainers.torch_trainer import TorchTrainer

PATIENCE, SMALLEST_GAIN = 10, 1e-3


class Trainer(Protocol):
    name: str

    def run(
        self, this: Round, stops: Collection[int], on_test_step: Callable[[int], None]
    ) -> Array:
        """Returns each step's loss. Calls `on_test_step` after each count of steps in `stops`."""


def why_not_fused(model: Model, custom_step: bool) -> str | None:
    if custom_step:
        return "this method changes the loss or the gradients"
    recipe, on_labels = model.recipe, model.on_labels
    if model.dense_layers() is None:
        return "it trains only the float32 MLP, with a linear head"
    if not all(weight.requires_grad for weight in model.parameters()):
        return "it cannot leave frozen weights alone"
    if on_labels and (recipe.loss != "cross_entropy" or recipe.outputs == "task"):
        return "on labels it has only loss=cross_entropy, with outputs=seen or all"
    decays = recipe.weight_decay or recipe.first_task_weight_decay
    if decays or recipe.clip_value or recipe.clip_norm or recipe.shift:
        return "it has no weight decay, clipping or shifts"
    grows = on_labels and recipe.outputs == "seen"
    if grows and recipe.optimizer != "sgd" and recipe.carry_optimizer:
        return "it cannot carry Adam's state over while the head grows"
    return None if model.device.type == "cpu" else "it runs only on the CPU"


def takes_fused(model: Model, custom_step: bool) -> bool:
    obstacle = why_not_fused(model, custom_step)
    if obstacle and model.recipe.trainer == "fused":
        raise InputError(f"Cannot use trainer=fused: {obstacle}. Use trainer=auto.")
    return obstacle is None and model.recipe.trainer != "torch"


def warm_up(model: Model, custom_step: bool) -> None:
    """Load the trainer now, or the first run in a process would count that as training."""
    if takes_fused(model, custom_step):
        from unfading.trainers import compiling, fused  # noqa: F401

        compiling.load_kernel()
    else:
        torch.optim.SGD([torch.zeros(1)]).step()  # the first optimiser imports for seconds


def train(
    model: Model,
    plan: Plan,
    session: Session,
    seed: int,
    own: OwnModules,
    validate: Callable[[], float] | None = None,
    pause: Callable[[float], None] = lambda share_done: None,
    log: Callable[[int, float, float], None] = lambda step, loss, rate: None,
    stops: range = range(0),
    on_test_step: Callable[[int], None] = lambda steps_done: None,
) -> str:
    """Go on from where `session` stands. Returns the name of the trainer.

    `on_test_step` is called whenever the task's steps so far are in `stops`.
    """
    recipe = model.recipe
    trainer: Trainer
    if takes_fused(model, bool(plan.loss or plan.transform or plan.path_without_penalty)):
        from unfading.trainers.fused import FusedTrainer

        trainer = FusedTrainer(model, plan, session)
    else:
        trainer = TorchTrainer(model, plan, session, seed, own)
    timetable = Timetable(recipe, plan, seed, session.task, model.needs_two_rows)
    while session.round < timetable.rounds and not has_stopped(recipe, session):
        this = timetable.round(session.round)
        rates = this.rates * session.rate_factor
        due = {n for n in range(1, len(rates) + 1) if session.steps + n in stops}
        losses = trainer.run(
            replace(this, rates=rates), due, lambda n: on_test_step(session.steps + n)
        )
        for i, (loss, rate) in enumerate(zip(losses.tolist(), rates.tolist(), strict=True)):
            log(session.steps + i, loss, rate)
        session.round += 1
        session.steps += len(this.sizes)
        sums = [value.detach().sum() for value in (*model.parameters(), *own.parameters())]
        if not torch.stack(sums).isfinite().all():
            raise LearnerError(
                f"Training diverged in task {session.task}: the weights are no longer finite. "
                "Try a lower lr."
            )
        if validate:
            follow_validation(model, session, validate(), own)
        if session.round < timetable.rounds:
            pause(session.round / timetable.rounds)
    return trainer.name


def has_stopped(recipe: Recipe, session: Session) -> bool:
    """Whether the plateau schedule has cut the rate to below `stop_lr`."""
    if recipe.stop_lr is None:
        return False
    rate = recipe.for_task(session.task).lr * session.rate_factor
    return rate < recipe.stop_lr and not math.isclose(rate, recipe.stop_lr)


def keep_chosen_epoch(model: Model, session: Session, own: OwnModules) -> None:
    if model.recipe.keep_epoch == "best" and session.best_weights:
        best = dict(session.best_weights)
        own.load_state_dict({name: best.pop(name) for name in own.state_dict()})
        model.load_state_dict(best)


def follow_validation(model: Model, session: Session, score: float, own: OwnModules) -> None:
    # Also under keep_epoch=last: a method that keeps the best epoch may share this task.
    if score >= session.best_score:
        session.best_score, session.best_weights = score, model.weights() | own.weights()
    if model.recipe.schedule != "plateau":
        return
    if score > session.plateau_score + SMALLEST_GAIN:
        session.plateau_score, session.rounds_without_gain = score, 0
    else:
        session.rounds_without_gain += 1
    if session.rounds_without_gain > PATIENCE:
        session.rate_factor, session.rounds_without_gain = session.rate_factor / 10, 0
