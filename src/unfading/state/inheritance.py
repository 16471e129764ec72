"""A user's class with two learners as its parents must not hide one of them in silence."""

import inspect
from typing import Any

from unfading.errors import InputError


def check_parents(learner: Any, base: type) -> None:
    parents: list[Any] = [each for each in learner.__mro__ if issubclass(each, base)]
    for hook in learner.rule_hooks:
        owners = [each for each in parents if hook in vars(each)]
        last = last_called(owners, hook)
        for later in owners[owners.index(last) :]:
            if not issubclass(last, later):
                raise hidden_method(last, later, learner.name, hook)


def last_called(classes: list[Any], hook: str) -> Any:
    """The first of `classes` that defines the hook and does not pass it on to super()."""
    for each in classes:
        if hook in vars(each):
            code = getattr(inspect.unwrap(getattr(each, hook)), "__code__", None)
            if "super" not in getattr(code, "co_names", ()):
                return each
    return classes[-1]


def hidden_method(first: Any, second: Any, whole: str, hook: str) -> InputError:
    return InputError(
        f"{first.name} and {second.name} cannot combine in {whole}: "
        f"{first.__name__}.{hook} does not call super().{hook}."
    )
