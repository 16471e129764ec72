"""How much each weight matters, from the gradients of single rows or of batches."""

from collections.abc import Callable, Iterator
from contextlib import suppress

import torch
from torch import Tensor, nn

from unfading.networks.feeds import make_feed
from unfading.networks.model import Model
from unfading.trainers.plan import Rows, Tensors

# From outputs and targets to a number that is a mean over the rows.
Objective = Callable[[Tensor, Tensor], Tensor]
Magnitude = Callable[[Tensor], Tensor]


def mean_row_gradient(model: Model, rows: Rows, objective: Objective, size: Magnitude) -> Tensors:
    """The mean over rows of `size` (the square or the absolute value) of each row's gradient."""
    layers = model.dense_layers()
    weights = sum(value.numel() for value in model.parameters())
    totals = {name: torch.zeros_like(value) for name, value in model.trainable().items()}
    most = min(4096 if layers else max(2**24 // weights, 1), 64 if len(rows.x.shape) > 2 else 2**24)
    if model.recipe.is_fine_tuned:  # too large for several rows' gradients at once
        return mean_batch_gradient(model, rows, objective, size, 1)
    for inputs, targets in _batches(model, rows, most):
        if layers:
            sums = _dense_sums(model, layers, inputs, targets, objective, size)
        else:
            each = _row_gradients(model, inputs, targets, objective)
            sums = {name: size(rows).sum(dim=0) for name, rows in zip(totals, each, strict=True)}
        for name in totals.keys() & sums.keys():
            totals[name] += sums[name]
    return {name: total / len(rows) for name, total in totals.items()}


def mean_batch_gradient(
    model: Model, rows: Rows, objective: Objective, size: Magnitude, batch_size: int
) -> Tensors:
    """The same mean, over batches of the rows in their order."""
    totals = {name: torch.zeros_like(value) for name, value in model.trainable().items()}
    batches = 0
    for inputs, targets in _batches(model, rows, batch_size):
        gradients = gradients_of(objective(model(inputs), targets), model)
        for total, gradient in zip(totals.values(), gradients, strict=True):
            total += size(gradient)
        batches += 1
    return {name: total / batches for name, total in totals.items()}


def gradients_of(loss: Tensor, model: Model) -> tuple[Tensor, ...]:
    return torch.autograd.grad(loss, list(model.trainable().values()), materialize_grads=True)


def _batches(model: Model, rows: Rows, size: int) -> Iterator[tuple[Tensor, Tensor]]:
    model.eval()
    for layer in model.modules():
        if isinstance(layer, nn.RNNBase) and model.device.type == "cuda":
            layer.train()  # cuDNN has no backward pass for them otherwise
    targets = torch.tensor(rows.y, dtype=torch.float32, device=model.device).split(size)
    return zip(make_feed(rows.x, model.recipe, model.device).in_order(size), targets, strict=True)


def _dense_sums(
    model: Model,
    layers: list[list[tuple[str, str]]],
    inputs: Tensor,
    targets: Tensor,
    objective: Objective,
    size: Magnitude,
) -> Tensors:
    """A row's gradient is an outer product, so the sum of its sizes is one matrix product."""
    entering: list[Tensor] = []
    leaving: list[Tensor] = []
    for blocks in layers:
        weight, bias = (
            torch.cat([*map(model.get_parameter, n)]) for n in zip(*blocks, strict=True)
        )
        entering.append(leaving[-1].relu() if leaving else inputs.flatten(1))
        leaving.append(nn.functional.linear(entering[-1], weight, bias))
    errors = torch.autograd.grad(objective(leaving[-1], targets) * len(inputs), leaving)
    sums = {}
    for blocks, error, activation in zip(layers, errors, entering, strict=True):
        parts = size(error).split([len(model.get_parameter(bias)) for _, bias in blocks], dim=1)
        for names, part in zip(blocks, parts, strict=True):
            sums[names[0]], sums[names[1]] = part.T @ size(activation.detach()), part.sum(dim=0)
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
