"""IIRC's rule, for any labels and hierarchy: which rows a task gets, and in which orders."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from unfading.contract import Array
from unfading.data.hierarchy import Hierarchy
from unfading.errors import InputError, some_of
from unfading.metrics.kinds import CLASS, LABELS
from unfading.state.hashing import generator
from unfading.streams.stream import Labels, Task, no_rows

Order = Sequence[Sequence[str]]
RowsByClass = dict[str, Array]

SUBCLASS_SHARE, SUPERCLASS_SHARE, FULL_SHARE_CHILDREN = Fraction(4, 5), Fraction(2, 5), 8


@dataclass(frozen=True)
class Splits:
    """The rows of each class that rows are labelled with. `train` gives the layout's order."""

    train: RowsByClass
    validation: RowsByClass
    tuning: RowsByClass
    test: RowsByClass

    @classmethod
    def cut(cls, train: RowsByClass, test: RowsByClass, share: Fraction) -> "Splits":
        """The first `share` of a class is in-task validation, and the next post-task."""
        sizes = {name: int(len(rows) * share) for name, rows in train.items()}
        return cls(
            {name: train[name][2 * size :] for name, size in sizes.items()},
            {name: train[name][:size] for name, size in sizes.items()},
            {name: train[name][size : 2 * size] for name, size in sizes.items()},
            {name: test.get(name, no_rows()) for name in sizes},
        )


def refine(
    splits: Splits, hierarchy: Hierarchy, order: Order, rows: int
) -> tuple[Array, tuple[Task, ...], Labels]:
    """A stream's `y`, tasks and labels."""
    classes = tuple(name for task in order for name in task)
    number = {name: i for i, name in enumerate(classes)}
    leaves = list(splits.train)
    below = _labelled_below(leaves, hierarchy)

    y = np.full(rows, len(leaves))  # the last, empty set is for rows that no split uses
    sets = np.zeros((len(leaves) + 1, len(classes)), dtype=bool)
    for i, leaf in enumerate(leaves):
        sets[i, [number[name] for name in hierarchy.line(leaf) if name in number]] = True
        for split in (splits.train, splits.validation, splits.tuning, splits.test):
            y[split[leaf]] = i

    def pools(split: RowsByClass, names: Sequence[str]) -> Array:
        chosen = {leaf: np.zeros(len(split[leaf]), dtype=bool) for leaf in _under(names, below)}
        for name in names:
            for leaf in below[name]:
                chosen[leaf][_pool(name, leaf, len(split[leaf]), len(below[name]), hierarchy)] = (
                    True
                )
        return np.concatenate([split[leaf][chosen[leaf]] for leaf in leaves if leaf in chosen])

    def everything(split: RowsByClass, names: Sequence[str]) -> Array:
        wanted = _under(names, below)
        return np.concatenate([split[leaf] for leaf in leaves if leaf in wanted])

    if empty := [name for name in classes if not len(pools(splits.train, [name]))]:
        raise InputError(
            f"Too few rows to teach {some_of(empty)}: a superclass takes two fifths of each "
            "child's training rows at most, and a subclass four fifths."
        )
    tasks = tuple(
        Task(
            name=str(i),
            train=pools(splits.train, names),
            validation=pools(splits.validation, names),
            tuning=everything(splits.tuning, names),
            test=everything(splits.test, names),
            classes=tuple(number[name] for name in names),
        )
        for i, names in enumerate(order)
    )
    kind = LABELS if hierarchy.superclasses else CLASS
    return y, tasks, Labels(classes, sets, hierarchy.parent_numbers(classes), kind)


def _labelled_below(leaves: Sequence[str], hierarchy: Hierarchy) -> dict[str, list[str]]:
    below: dict[str, list[str]] = {}
    for leaf in leaves:
        for name in hierarchy.line(leaf):
            below.setdefault(name, []).append(leaf)
    return below


def _under(names: Sequence[str], below: dict[str, list[str]]) -> set[str]:
    return {leaf for name in names for leaf in below[name]}


def _pool(name: str, leaf: str, rows: int, leaves_below: int, hierarchy: Hierarchy) -> slice:
    """Which of a leaf's rows carry the label `name`."""
    if name != leaf:
        share = SUPERCLASS_SHARE * min(Fraction(1), Fraction(FULL_SHARE_CHILDREN, leaves_below))
        return slice(int(rows * share))
    if hierarchy.parents[leaf] is None:
        return slice(None)
    return slice(rows - int(rows * SUBCLASS_SHARE), None)


def draw_order(hierarchy: Hierarchy, first: int, later: int, seed: int) -> list[list[str]]:
    """A first task of top superclasses, then tasks in which each class follows its parent.

    Where those are fewer than `first`, other classes without a parent fill the first task.
    """
    rng = generator(seed, "task order")
    parents = hierarchy.parents
    # A class that holds others back is drawn sooner, so that the last tasks are seldom short.
    weight = dict.fromkeys(parents, 0)
    for name in parents:
        for each in hierarchy.line(name):
            weight[each] += 1
    tops = [name for name in hierarchy.superclasses if parents[name] is None]
    others = [name for name in parents if parents[name] is None and name not in tops]
    if first > len(tops) + len(others):
        raise InputError(
            f"The first task cannot have {first} classes: only {len(tops) + len(others)} can be "
            "taught first, as they have no parent. Set first_classes to at most that."
        )
    order = [[tops[i] for i in rng.permutation(len(tops))[:first]]]
    if first > len(tops):
        order[0] += [others[i] for i in rng.permutation(len(others))[: first - len(tops)]]
    taught: set[str | None] = {None, *order[0]}
    while ready := [name for name in parents if name not in taught and parents[name] in taught]:
        odds = np.sqrt([weight[name] for name in ready])
        drawn = rng.choice(len(ready), min(later, len(ready)), replace=False, p=odds / odds.sum())
        order.append([ready[i] for i in drawn])
        taught.update(order[-1])
    return order
