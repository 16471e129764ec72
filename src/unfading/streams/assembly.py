"""Users' labelled rows as a stream: given tasks, or tasks cut from a hierarchy by IIRC's rule."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt

from unfading.contract import Array
from unfading.data.hierarchy import Hierarchy
from unfading.data.label_sets import NUMBER
from unfading.data.limits import check_limit, check_memory
from unfading.data.text import look_alikes
from unfading.errors import InputError, some_of, unknown_name
from unfading.metrics.kinds import CLASS, LABELS
from unfading.metrics.mistakes import parents_in
from unfading.metrics.scores import indicators
from unfading.settings.base import Settings
from unfading.state.hashing import generator
from unfading.streams.holdout import held_rows
from unfading.streams.refinement import Splits, draw_order, refine
from unfading.streams.scenarios import Scenario
from unfading.streams.stream import Labels, Task

Assembled = tuple[Array, tuple[Task, ...], Labels]


class SplitSettings(Settings):
    holdout: Literal["random", "last"] = "random"
    test_share: Annotated[float, Field(ge=0, lt=1)] = 0.2
    split_seed: NonNegativeInt | None = None


class RefinementSettings(SplitSettings):
    hierarchy: Any = None
    scenario: Scenario | None = None
    first_classes: PositiveInt | None = None
    classes_per_task: PositiveInt | None = None
    task_order: tuple[str, ...] | None = None

    def that_needs_classes(self) -> str:
        """Only classes have a hierarchy or a scenario, or arrive a few at a time."""
        if self.hierarchy is not None:
            return "A hierarchy"
        if getattr(self, "kind", None) == "regression":
            return ""
        if self.classes_per_task:
            return "classes_per_task"
        return "scenario" if self.scenario else ""

    def unused(self, has_tasks: bool, has_test: bool) -> list[str]:
        """A warning of the settings that the data's own tasks or test rows overrule."""
        keys = []
        if has_tasks:
            keys += ["first_classes", "classes_per_task"]
        else:
            keys += ["task_order"]
        if has_test:
            keys += ["holdout", "test_share"]
        if not getattr(self, "backbone", None):
            keys += ["backbone_device", "backbone_precision", "text_prefix"]
        idle = [key for key in keys if key in self.model_fields_set and getattr(self, key)]
        return [f"These settings have no effect on this data: {some_of(idle)}."] if idle else []


def rows_by_group(group: Array, groups: int, rows: Array) -> list[Array]:
    """`rows` sorted into their groups, keeping their order."""
    ordered = rows[np.argsort(group[rows], kind="stable")]
    return np.split(ordered, np.searchsorted(group[ordered], np.arange(1, groups)))


def rows_by_class(classes: Sequence[str], y: Array, rows: Array) -> dict[str, Array]:
    """Row i is of class `classes[y[i]]`. A class without any of `rows` is left out."""
    groups = zip(classes, rows_by_group(y, len(classes), rows), strict=True)
    return {name: own for name, own in groups if len(own)}


def split_tasks(
    names: Sequence[str],
    train: list[Array],
    test: list[Array] | None,
    settings: SplitSettings,
    seed: int,
    time: Array | None = None,
    groupings: Sequence[Array] = (),
) -> list[Task]:
    """Without test rows, some of each task's own are held out, as `held_rows` chooses them."""
    if test is not None:
        return [Task(*parts) for parts in zip(names, train, test, strict=True)]
    tasks, seed = [], seed if settings.split_seed is None else settings.split_seed
    for number, (name, rows) in enumerate(zip(names, train, strict=True)):
        rng = generator(seed, "held-out rows", number)
        is_last, own_time = settings.holdout == "last", None if time is None else time[rows]
        groups = [each[rows] for each in groupings]
        held = held_rows(len(rows), settings.test_share, is_last, rng, own_time, groups)
        tasks.append(Task(name, rows[~held], rows[held]))
    return tasks


def label_tasks(
    tasks: Sequence[Task], y: Array, given: Sequence[Sequence[str]], hierarchy: Hierarchy | None
) -> tuple[Assembled, list[str]]:
    """Row i is labelled `given[y[i]]`. A task teaches the labels of its training rows."""
    taught = [
        sorted({name for i in np.unique(y[task.train]) for name in given[i]}) for task in tasks
    ]
    classes = tuple(dict.fromkeys(name for names in taught for name in names))
    check_limit(
        "classes", len(classes), "The target", "If it is a quantity, add --kind regression."
    )
    check_memory(len(given) * len(classes), "The table of label sets")
    if bare := [task.name for task, names in zip(tasks, taught, strict=True) if not names]:
        raise InputError(f"Task '{bare[0]}' has no labelled training rows.")
    number = {name: i for i, name in enumerate(classes)}
    lines = [
        {a for name in row for a in (hierarchy.line(name) if hierarchy else [name])}
        for row in given
    ]
    sets = indicators((line & number.keys() for line in lines), number)
    parents = hierarchy.parent_numbers(classes) if hierarchy else parents_in(sets)
    tasks = [
        replace(t, classes=tuple(number[n] for n in names))
        for t, names in zip(tasks, taught, strict=True)
    ]

    known = np.maximum.accumulate([max(task.classes) for task in tasks]) + 1
    untaught = sum(
        len(t.test) - np.count_nonzero(np.asarray(sets[:, :n].any(axis=1))[y[t.test]])
        for t, n in zip(tasks, known, strict=True)
    )
    warnings = []
    if untaught:
        warnings.append(
            f"{untaught:,} test rows have only labels that a later task trains on. They score 0 "
            "until then."
        )
    kind = CLASS if not hierarchy and all(len(row) == 1 for row in given) else LABELS
    return (y, tuple(tasks), Labels(classes, sets, parents, kind)), warnings


def refinement_tasks(
    train: dict[str, Array],
    test: dict[str, Array] | None,
    hierarchy: Hierarchy | None,
    settings: RefinementSettings,
    seed: int,
    rows: int,
) -> Assembled:
    """The seed draws the order of the classes. Without a hierarchy, classes only arrive."""
    check_limit("classes", len(train), "The data")
    if unseen := [name for name in test or () if name not in train]:
        raise InputError(f"The test data has classes without training rows: {some_of(unseen)}.")
    tree = pruned(hierarchy, list(train)) if hierarchy else Hierarchy(dict.fromkeys(train))
    parts = split_tasks(list(train), list(train.values()), None, settings, seed)
    if test is None:
        train, test = {p.name: p.train for p in parts}, {p.name: p.test for p in parts}
    # Files are often sorted, and the rule takes the first and the last rows of a class.
    train = {
        name: generator(seed, "pools", i).permutation(r)
        for i, (name, r) in enumerate(train.items())
    }
    first, later = settings.first_classes, settings.classes_per_task
    if later is None:
        later = max(2, math.ceil(len(tree.parents) / 20))
    if first is None:
        tops = sum(tree.parents[name] is None for name in tree.superclasses)
        first = min(tops, max(2, math.ceil(tops * 2 / 3))) if tops else later
    return refine(
        Splits.cut(train, test, Fraction(0)), tree, draw_order(tree, first, later, seed), rows
    )


def pruned(hierarchy: Hierarchy, classes: Sequence[str]) -> Hierarchy:
    """The classes that have rows, and their ancestors."""
    for name in classes:
        if name not in hierarchy.parents:
            error = unknown_name("class", name, hierarchy.parents, ", which the hierarchy lacks")
            raise InputError(f"{error} List a class that has no parent with an empty one.")
    used = {each for name in classes for each in hierarchy.line(name)}
    return Hierarchy({name: hierarchy.parents[name] for name in sorted(used)})


def in_task_order(names: Sequence[str], given: Sequence[str] | None) -> list[str]:
    """The order that the user gives, or else that of the tasks' numbers, or else as they came."""
    if given is not None:
        for name in given:
            if name not in names:
                raise unknown_name("task", name, names, " in task_order")
        if sorted(given) != sorted(names):
            raise InputError(f"task_order must list each task once: {some_of(names, 12)}.")
        return list(given)
    if all(re.fullmatch(NUMBER, name) for name in names):
        return sorted(names, key=float)
    return list(names)


def class_warnings(hierarchy: Hierarchy | None, classes: Sequence[str]) -> list[str]:
    if hierarchy is None:
        return look_alikes(classes, "The target")
    used = pruned(hierarchy, classes).parents
    unused = [name for name in hierarchy.parents if name not in used]
    warnings = []
    if unused:
        warnings.append(f"The hierarchy names classes that have no rows: {some_of(unused)}.")
    return warnings + look_alikes(hierarchy.parents, "The hierarchy")
