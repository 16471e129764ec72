"""Classes in a chosen order, cut into tasks of chosen sizes."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, ValidationError, ValidatorFunctionWrapHandler, WrapValidator

from unfading.contract import Array
from unfading.errors import InputError
from unfading.settings.base import spell
from unfading.state.hashing import generator


def _naming_every_form(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    try:
        return validate(value)
    except ValidationError:
        raise ValueError("give natural, drawn, a seed, or a list of class numbers") from None


# A number is a seed of NumPy's RandomState, whose permutation is the order.
Order = Annotated[
    Literal["natural", "drawn"] | Annotated[int, Field(ge=0, lt=2**32)] | tuple[int, ...],
    WrapValidator(_naming_every_form),
]


def classes_by_task(
    classes: list[str], order: Order, sizes: list[int], seed: int
) -> list[list[str]]:
    """`classes` are numbered as they are listed."""
    names = np.array(classes)[class_order(order, len(classes), seed)]
    return [part.tolist() for part in np.split(names, np.cumsum(sizes))[:-1]]


def class_order(order: Order, count: int, seed: int) -> Array:
    if isinstance(order, int):
        return np.random.RandomState(order).permutation(count)
    if isinstance(order, tuple):
        if sorted(order) != list(range(count)):
            raise InputError(f"order must list each of the classes 0 to {count - 1} once.")
        return np.array(order)
    drawn = generator(seed, "class order").permutation(count)
    return drawn if order == "drawn" else np.arange(count)


def task_sizes(count: int, tasks: int | None, first: int | None, later: int | None) -> list[int]:
    """How many of `count` classes each task has.

    `tasks` alone shares them out evenly. With `later` classes a task, the last task may be
    smaller, and `tasks` ends the stream early.
    """
    given = {"tasks": tasks, "first_classes": first, "classes_per_task": later}
    spelled = spell({key: value for key, value in given.items() if value})
    if later is None:
        assert tasks
        first = first or count // tasks
        sizes = [first] + [(count - first) // max(tasks - 1, 1)] * (tasks - 1)
        is_even = given["first_classes"] or len(set(sizes)) == 1
        if sum(sizes) != count or min(sizes) < 1 or not is_even:
            raise InputError(f"{count} classes do not split evenly with {spelled}.")
        return sizes
    first = first or later
    sizes = [first, *(min(later, count - start) for start in range(first, count, later))]
    if first > count or len(sizes) < (tasks or 0):
        raise InputError(f"{count} classes are too few for {spelled}.")
    return sizes[:tasks]
