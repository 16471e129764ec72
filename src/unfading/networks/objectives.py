"""Each kind's loss, and what a network's outputs mean under it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from torch import Tensor
from torch.nn import functional

from unfading.contract import Spec
from unfading.errors import InputError
from unfading.networks.recipes import Recipe


@dataclass(frozen=True)
class Objective:
    loss: Callable[..., Tensor]  # of outputs and targets: a mean over the rows
    as_targets: Callable[[Tensor], Tensor]  # a teacher's outputs, to be trained toward
    as_scores: Callable[[Tensor], Tensor]  # outputs that can be compared between rows


def _log_probabilities(outputs: Tensor) -> Tensor:
    """`log_softmax` rounds those of all sure answers to 0, and such ties would lower an AUC."""
    top, where = outputs.double().max(dim=1, keepdim=True)
    shifted = outputs - top
    return shifted - shifted.exp().scatter(1, where, 0.0).sum(dim=1, keepdim=True).log1p()


SQUARED_ERROR = Objective(functional.mse_loss, Tensor.detach, Tensor.detach)
SIGMOID = Objective(functional.binary_cross_entropy_with_logits, Tensor.sigmoid, Tensor.detach)
SOFTMAX = Objective(
    functional.cross_entropy,
    partial(functional.softmax, dim=1),
    _log_probabilities,
)


def among(outputs: Tensor, rivals: Tensor) -> Tensor:
    """Takes the other outputs out of a softmax. -inf would give NaN with a target of 0."""
    return outputs.masked_fill(~rivals, -1e9)


def row_losses(objective: Objective, outputs: Tensor, targets: Tensor) -> Tensor:
    each = objective.loss(outputs, targets, reduction="none")
    return each.reshape(len(outputs), -1).mean(dim=1)


def objective_for(recipe: Recipe, spec: Spec) -> Objective:
    if recipe.loss != "cross_entropy":
        if recipe.outputs == "task":
            raise InputError("outputs=task narrows a softmax, so it needs loss=cross_entropy.")
        return SQUARED_ERROR if spec.kind == "numbers" else SIGMOID
    if spec.kind != "class":
        has = "numeric targets" if spec.kind == "numbers" else "sets of labels"
        raise InputError(f"loss=cross_entropy is for one class a row, but this stream has {has}.")
    if recipe.decision != "top":
        raise InputError("loss=cross_entropy compares the classes, so it needs decision=top.")
    return SOFTMAX
