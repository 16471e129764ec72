"""A forest of classes, by name and as an array of parents."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from unfading.data.limits import check_limit
from unfading.errors import InputError

NO_PARENT = -1


@dataclass(frozen=True)
class Hierarchy:
    """Each class with its parent, or None. The order of the classes is kept."""

    parents: dict[str, str | None]

    @classmethod
    def from_links(cls, links: Iterable[tuple[str, str | None]], where: str = "Hierarchy") -> Self:
        """From (child, parent) pairs."""
        parents: dict[str, str | None] = {}
        for child, parent in links:
            known = parents.get(child)
            if known is not None and parent not in (None, known):
                raise InputError(f"{where}: '{child}' has two parents, '{known}' and '{parent}'.")
            if parent is not None:
                parents.setdefault(parent, None)
            parents[child] = known if parent is None else parent
        check_limit("classes", len(parents), where)
        for name in parents:
            line = [name]
            while (parent := parents[line[-1]]) is not None:
                if parent in line:
                    cycle = " -> ".join([*line[line.index(parent) :], parent])
                    raise InputError(f"{where} has a cycle: {cycle}.")
                line.append(parent)
                check_limit("levels in a hierarchy", len(line), where)
        return cls(parents)

    def line(self, name: str) -> list[str]:
        """A class, then its ancestors up to the root."""
        parent = self.parents[name]
        return [name] if parent is None else [name, *self.line(parent)]

    @cached_property
    def superclasses(self) -> list[str]:
        inner = set(self.parents.values())
        return [name for name in self.parents if name in inner]

    def parent_numbers(self, classes: Sequence[str]) -> NDArray[np.int64]:
        """For each of `classes`, the position of its nearest ancestor among them."""
        number = {name: i for i, name in enumerate(classes)}
        above = ([number[a] for a in self.line(name)[1:] if a in number] for name in classes)
        return np.array([line[0] if line else NO_PARENT for line in above], dtype=np.int64)

    def untaught_shares(self, taught: Sequence[str]) -> NDArray[np.float64]:
        """For each of the `taught`, the share of its children with nothing taught at or below."""
        reached = {above for name in taught for above in self.line(name)}
        children: dict[str | None, list[bool]] = {}
        for name, parent in self.parents.items():
            children.setdefault(parent, []).append(name not in reached)
        return np.array([np.mean(children.get(name, [False])) for name in taught])


def lines_of(parents: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Row c marks class c and its ancestors."""
    lines = np.eye(len(parents), dtype=bool)
    classes, above = np.arange(len(parents)), parents
    while (linked := above != NO_PARENT).any():
        classes, above = classes[linked], above[linked]
        lines[classes, above] = True
        above = parents[above]
    return lines
