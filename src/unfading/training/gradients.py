"""How much each weight matters, from the gradients of single rows or of batches."""

from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor, nn

from unfading.training.feeds import make_feed
from unfading.training.model import Model
from unfading.training.plan import Rows, Tensors

# From outputs and targets to a number that is a mean over the rows.
Objective = Callable[[Tensor, Tensor], Tensor]
Magnitude = Callable[[Tensor], Tensor]


def mean_row_gradient(model: Model, rows: Rows, objective: Objective, size: Magnitude) -> Tensors:
    """The mean over rows of `size` (the square or the absolute value) of each row's gradient."""
    layers = model.dense_layers()
    weights = sum(value.numel() for value in model.parameters())
    totals = {name: torch.zeros_like(value) for name, value in model.trainable().items()}
    for inputs, targets in _batches(model, rows, 4096 if layers else max(2**24 // weights, 1)):
        if layers:
            sums = _dense_sums(model, layers, inputs, targets, objective, size)
        else:
            each = _row_gradients(model, inputs, targets, objective)
            sums = [size(gradients).sum(dim=0) for gradients in each]
        for total, part in zip(totals.values(), sums, strict=True):
            total += part
    return {name: total / len(rows) for name, total in totals.items()}


def mean_squared_batch_gradient(
    model: Model, rows: Rows, rng: np.random.Generator, batches: int, size: int
) -> Tensors:
    drawn = rng.integers(0, len(rows), batches * size)
    totals = {name: torch.zeros_like(value) for name, value in model.trainable().items()}
    for inputs, targets in _batches(model, Rows(rows.x[drawn], rows.y[drawn]), size):
        gradients = gradients_of(model.loss(model(inputs), targets), model)
        for total, gradient in zip(totals.values(), gradients, strict=True):
            total.addcmul_(gradient, gradient)
    return {name: total / batches for name, total in totals.items()}


def gradients_of(loss: Tensor, model: Model) -> tuple[Tensor, ...]:
    return torch.autograd.grad(loss, list(model.trainable().values()), materialize_grads=True)


def _batches(model: Model, rows: Rows, size: int) -> Iterator[tuple[Tensor, Tensor]]:
    model.eval()
    for layer in model.modules():
        if isinstance(layer, nn.RNNBase) and model.device.type == "cuda":
            layer.train()  # cuDNN has no backward pass for them otherwise
    size = min(size, 64) if len(rows.x.shape) > 2 else size
    targets = torch.tensor(rows.y, dtype=torch.float32, device=model.device).split(size)
    return zip(make_feed(rows.x, model.recipe, model.device).in_order(size), targets, strict=True)


def _dense_sums(
    model: Model,
    layers: list[nn.Linear],
    inputs: Tensor,
    targets: Tensor,
    objective: Objective,
    size: Magnitude,
) -> list[Tensor]:
    """A row's gradient is an outer product, so the sum of its sizes is one matrix product."""
    entering: list[Tensor] = []
    leaving: list[Tensor] = []
    for layer in layers:
        entering.append(leaving[-1].relu() if leaving else inputs.flatten(1))
        leaving.append(layer(entering[-1]))
    errors = torch.autograd.grad(objective(leaving[-1], targets) * len(inputs), leaving)
    sums = []
    for error, activation in zip(errors, entering, strict=True):
        sums += [size(error).T @ size(activation.detach()), size(error).sum(dim=0)]
    return sums


def _row_gradients(
    model: Model, inputs: Tensor, targets: Tensor, objective: Objective
) -> list[Tensor]:
    def of_one_row(weights: Tensors, row: Tensor, target: Tensor) -> Tensor:
        return objective(torch.func.functional_call(model, weights, row[None]), target[None])

    weights = {name: value.detach() for name, value in model.trainable().items()}
    # functional_call leaves a layer that is used twice with weights that no longer train.
    if len(list(model.named_modules(remove_duplicate=False))) == len(list(model.modules())):
        with suppress(RuntimeError):  # vmap cannot follow a module that branches on its data
            vectorised = torch.vmap(torch.func.grad(of_one_row), in_dims=(None, 0, 0))
            return list(vectorised(weights, inputs, targets).values())
    pairs = zip(inputs.split(1), targets.split(1), strict=True)
    each = [gradients_of(objective(model(row), target), model) for row, target in pairs]
    return [torch.stack(gradients) for gradients in zip(*each, strict=True)]
