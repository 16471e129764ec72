"""The three scenarios of van de Ven and Tolias (2019), on any stream of one class a row."""

from dataclasses import replace
from typing import Literal

import numpy as np

from unfading.data.hierarchy import NO_PARENT
from unfading.data.text import natural_key
from unfading.errors import InputError
from unfading.metrics.kinds import CLASS
from unfading.streams.stream import Labels, Stream

Scenario = Literal["class", "task", "domain"]


def in_scenario(stream: Stream, scenario: Scenario | None) -> Stream:
    """`class` leaves the stream as it is. With `task`, a row is scored among its task's classes.

    With `domain`, the first class of each task is one class, the second another, and so on.
    """
    if scenario is None:
        return stream
    if not stream.labels or stream.kind is not CLASS:
        raise InputError(f"scenario={scenario} is for plain classification, with one class a row.")
    if scenario == "task":
        return replace(stream, tells_tasks=True)
    taught = [task.classes for task in stream]
    if scenario == "class" or len({frozenset(classes) for classes in taught}) == 1:
        return stream
    if len({len(classes) for classes in taught}) > 1 or sum(map(len, taught)) > stream.outputs[-1]:
        raise InputError(
            "scenario=domain needs tasks with the same classes, or with equally many of their own."
        )
    if len(taught[0]) < 2:
        raise InputError("scenario=domain needs two classes a task, or there would be just one.")
    places = np.array([_in_order(classes, stream.labels.classes) for classes in taught]).T
    names = tuple("/".join(stream.labels.classes[i] for i in place) for place in places)
    sets = np.column_stack([stream.labels.sets[:, place].any(axis=1) for place in places])
    return replace(
        stream,
        labels=Labels(names, sets, np.full(len(names), NO_PARENT), CLASS),
        tasks=tuple(replace(task, classes=tuple(range(len(names)))) for task in stream),
    )


def _in_order(classes: tuple[int, ...], names: tuple[str, ...]) -> list[int]:
    """Classes that were sorted as text go by their numbers instead, so that 9 comes before 10."""
    own = [names[number] for number in classes]
    if own != sorted(own):
        return list(classes)
    return sorted(classes, key=lambda number: natural_key(names[number]))
