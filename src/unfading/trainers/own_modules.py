"""The trainable parts that methods own beside the network, and those that they forgot to name."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from unfading.contract import Learner
from unfading.errors import LearnerError
from unfading.networks.model import Model
from unfading.settings.base import is_ours
from unfading.trainers.plan import Tensors


class OwnModules(nn.Module):
    """What the methods' `own_modules` give, on the model's device and in evaluation mode."""

    def __init__(self, methods: Sequence[Any], model: Model) -> None:
        super().__init__()
        for position, method in enumerate(methods):
            for name, part in method.own_modules().items():
                _check_part(method, name, part)
                # No name in the model starts like this, so the two can share a dictionary.
                key = f"{position}:{name}".replace(".", ":")
                setattr(self, key, _placed(part, model.device))
        self.eval()
        has_users_code = model.recipe.has_own_network or not all(is_ours(type(m)) for m in methods)
        self.strays = Strays(methods) if has_users_code else None

    def train(self, mode: bool = True) -> Self:
        """A frozen layer stays in evaluation mode, or its running statistics would still move."""
        super().train(mode)
        for layer in self.modules():
            weights = list(layer.parameters())
            if layer is not self and weights and not any(each.requires_grad for each in weights):
                layer.eval()
        return self

    def trainable(self, beside: Collection[Tensor]) -> dict[str, nn.Parameter]:
        """Without the weights that are trained anyway, as a module may wrap the network's."""
        known = set(beside)
        weights = self.named_parameters()
        return {name: each for name, each in weights if each.requires_grad and each not in known}

    def weights(self) -> Tensors:
        """A copy, never an alias of the live weights."""
        return {name: value.detach().clone() for name, value in self.state_dict().items()}


def _check_part(method: Any, name: str, part: object) -> None:
    if not isinstance(part, nn.Module | nn.Parameter):
        raise LearnerError(
            f"own_modules() of {method.name} gives a {type(part).__name__} as '{name}'. It must "
            "give each nn.Module or nn.Parameter under a name of its own. Create them in start()."
        )
    if any(part is getattr(method, attribute, None) for attribute in method.transient):
        raise LearnerError(
            f"{method.name} trains '{name}', so checkpoints need it. Take it out of `transient`."
        )


def _placed(part: nn.Module | nn.Parameter, device: torch.device) -> nn.Module | nn.Parameter:
    if isinstance(part, nn.Module):
        return part.to(device)
    moved = part.detach().to(device)
    if moved.device != part.device:  # in place, since the method keeps the parameter too
        torch.utils.swap_tensors(part, nn.Parameter(moved, part.requires_grad))
    return part


class Strays:
    """Finds the parameters that get gradients, and that nothing updates.

    A method may update a parameter itself. So a stray is one that no optimiser of the method
    holds, and whose gradient has changed during a round while its value has not.
    """

    def __init__(self, methods: Sequence[Any]) -> None:
        self.methods = methods
        self.names: dict[Tensor, str] = {}
        self.exempt: set[Tensor] = set()
        self.before: dict[Tensor, tuple[Tensor, Tensor]] = {}

    def begin_round(self, trained: Collection[Tensor]) -> None:
        self.names = {weight: name for name, weight in held_weights(self.methods).items()}
        self.exempt, self.before = set(trained), {}
        for _, value in _attributes(self.methods):
            if isinstance(value, torch.optim.Optimizer):
                self.exempt.update(w for group in value.param_groups for w in group["params"])
        for weight in self.names:
            self._watch(weight)

    def follow(self, loss: Tensor) -> None:
        """Before its backward pass. This finds what no attribute holds, as in a closure."""
        waiting, seen = [loss.grad_fn], set()
        while waiting:
            node = waiting.pop()
            if node is None or node in seen:
                continue
            seen.add(node)
            leaf = getattr(node, "variable", None)
            if isinstance(leaf, nn.Parameter):
                self._watch(leaf)
            waiting += [earlier for earlier, _ in node.next_functions]

    def _watch(self, weight: Tensor) -> None:
        if weight.requires_grad and weight not in self.exempt and weight not in self.before:
            gradient = torch.zeros_like(weight) if weight.grad is None else weight.grad.clone()
            self.before[weight] = weight.detach().clone(), gradient

    def end_round(self) -> None:
        for weight, (value, gradient) in self.before.items():
            now = weight.grad
            if now is not None and now.any() and not now.equal(gradient) and weight.equal(value):
                name = self.names.get(weight, f"A parameter of shape {tuple(weight.shape)}")
                raise LearnerError(
                    f"{name} gets a gradient, but nothing trains it. To train it, return it or "
                    "its module from the method's own_modules(), or make it part of the network. "
                    "To leave it as it is, call requires_grad_(False) on it."
                )


def held_weights(methods: Sequence[Any]) -> dict[str, Tensor]:
    """The tensors that the methods' attributes hold, by their paths."""
    found: dict[str, Tensor] = {}
    for name, value in _attributes(methods):
        if isinstance(value, nn.Module):
            found |= dict(value.named_parameters(name))
        elif isinstance(value, Tensor) and value.is_leaf:
            found[name] = value
    return found


def _attributes(methods: Sequence[Any]) -> Iterator[tuple[str, Any]]:
    for method in methods:
        # Its settings may hold a whole network, of which the model is a copy.
        own = {name: each for name, each in vars(method).items() if name not in Learner.transient}
        yield from _contents(own, method.name)


def _contents(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    """Each thing in these lists and dictionaries, with its path."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _contents(item, f"{name}.{key}")
    elif isinstance(value, list | tuple):
        for position, item in enumerate(value):
            yield from _contents(item, f"{name}.{position}")
    else:
        yield name, value
