"""Weights that a user's `prepare` or `consolidate` freezes, thaws, replaces or grows."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from torch import Tensor
from torch.nn.parameter import Parameter, is_lazy

from unfading.errors import LearnerError
from unfading.learners.gradient.training import Training
from unfading.settings.base import is_ours
from unfading.trainers.own_modules import OwnModules, held_weights


@contextmanager
def watching_hooks(methods: Sequence[Any], training: Training) -> Iterator[None]:
    """Notes the weights that the hooks freeze or thaw, and restarts those that they replace."""
    own_before = _own_parameters(methods, training)
    before = _weights(methods, training)
    was_trainable = {name: weight.requires_grad for name, weight in before.items()}
    shapes = {name: _shape(weight) for name, weight in before.items()}
    yield
    own, after = _own_parameters(methods, training), _weights(methods, training)

    beside_network = set(own.values()) - set(training.model.parameters())
    for name, weight in after.items():
        if weight in beside_network and (name not in shapes or _shape(weight) != shapes[name]):
            raise LearnerError(
                f"{name} is new or has another shape, so a stored run could not be restored. "
                "Own modules cannot grow: create them at their full size in start()."
            )

    for name, weight in after.items():
        if isinstance(weight, Parameter) and weight.requires_grad != was_trainable.get(name, True):
            training.trainable_by_hooks[name] = weight.requires_grad

    for name, weight in own.items():
        if own_before.get(name) is not weight:
            training.session.optimizer.pop(name, None)


def freeze_as_hooks_did(methods: Sequence[Any], training: Training) -> None:
    """A restored learner has the weights' values, but has not run the earlier hooks."""
    for name, weight in _weights(methods, training).items():
        if name in training.trainable_by_hooks:
            weight.requires_grad_(training.trainable_by_hooks[name])


def _own_parameters(methods: Sequence[Any], training: Training) -> dict[str, Parameter]:
    """This also places them on the device, where the hooks may use them."""
    return dict(OwnModules(methods, training.model).named_parameters())


def _weights(methods: Sequence[Any], training: Training) -> dict[str, Tensor]:
    users = [method for method in methods if not is_ours(type(method))]
    if not users:
        return {}
    return held_weights(users) | dict(training.model.named_parameters("the network"))


def _shape(weight: Tensor) -> tuple[int, ...] | None:
    return None if is_lazy(weight) else tuple(weight.shape)
