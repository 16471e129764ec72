"""A pretrained network is tried before it is trusted: its configuration does not say what works."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from unfading.errors import InputError, first_line

# How transformers' models and peft fail on what they cannot take.
FAILURES = (AssertionError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)


@dataclass(frozen=True)
class Rehearsal:
    """What one training step showed."""

    features: Tensor
    reached: frozenset[str]  # the weights that got a gradient
    needs_two_rows: bool  # since a batch normalisation gets one value from each


def rehearse(network: nn.Module, forward: Callable[[Tensor], Tensor], inputs: Tensor) -> Rehearsal:
    """One step without its update, in the network's present mode. It changes nothing."""
    weights = {name: each for name, each in network.named_parameters() if each.requires_grad}
    values_a_channel = []

    def note(layer: nn.Module, given: tuple[Tensor, ...]) -> None:
        values_a_channel.append(given[0][:, 0].numel())

    with ExitStack() as stack:
        stack.enter_context(torch.enable_grad())
        stack.enter_context(torch.random.fork_rng(devices=[]))
        for layer in network.modules():
            if isinstance(layer, _BatchNorm) and layer.training:
                stack.enter_context(layer.register_forward_pre_hook(note))
                stack.enter_context(_buffers_kept(layer))
        features, reached = forward(inputs), frozenset[str]()
        if features.requires_grad:
            gradients = torch.autograd.grad(features.sum(), [*weights.values()], allow_unused=True)
            reached = frozenset(n for n, g in zip(weights, gradients, strict=True) if g is not None)
    return Rehearsal(features.detach(), reached, len(inputs) in values_a_channel)


@contextmanager
def refusing(what: str) -> Iterator[None]:
    """A network's failure becomes a message: `what`, and then the cause."""
    try:
        yield
    except InputError:
        raise
    except FAILURES as error:
        raise InputError(f"{what}: {first_line(error)}") from error


@contextmanager
def _buffers_kept(layer: nn.Module) -> Iterator[None]:
    before = [each.clone() for each in layer.buffers()]
    try:
        yield
    finally:
        for buffer, value in zip(layer.buffers(), before, strict=True):
            buffer.copy_(value)
