"""All that a model remembers of its commands, and the one rule for merging that with the next.

What a command gives replaces what is remembered. Marks of missing values, links of the hierarchy
and renamings add up.
"""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from unfading.contract import Array, KindName
from unfading.data.hierarchy import Hierarchy
from unfading.errors import InputError, some_of
from unfading.metrics.kinds import KINDS, LABELS, Kind
from unfading.readers.hierarchies import read_hierarchy
from unfading.updating.batches import BatchSettings, ModelSettings
from unfading.updating.image_reading import ImageReading
from unfading.updating.table_reading import TableReading

Reading = TableReading | ImageReading


@dataclass
class Record:
    reading: Reading  # the columns, their types and formats, or the backbone
    settings: dict[str, Any] = field(default_factory=dict)  # the ModelSettings that were given
    metrics: dict[str, str] = field(default_factory=dict)  # by name, as they were given
    parents: dict[str, str | None] | None = None
    follows_parents: bool = True  # in its predictions; format 1 only scored by its hierarchy
    has_default_method: bool = False  # if so, --fresh chooses it again
    renamed: list[tuple[str, str]] = field(default_factory=list)
    former_names: dict[str, str] = field(default_factory=dict)  # of classes, oldest first

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"reading": self.reading.to_json()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        kind = ImageReading if "backbone" in stored["reading"] else TableReading
        rest = {key: value for key, value in stored.items() if key != "reading"}
        return cls(kind.from_json(stored["reading"]), **rest)

    def remembered(self) -> ModelSettings:
        return ModelSettings(**self.settings)

    def lasting_choices(self) -> tuple[Any, ...]:
        """What a command can change without bringing a new row."""
        return self.remembered(), self.metrics, self.parents, self.renamed

    def merge(self, given: BatchSettings) -> BatchSettings:
        """Takes in a command's settings, and returns those that hold for it."""
        lasting = given.model_dump(include=set(ModelSettings.model_fields), exclude_unset=True)
        if "test_share" in lasting:
            self.settings.pop("no_holdout", None)
        self.settings |= lasting
        if given.hierarchy is not None:
            links = [
                *(self.parents or {}).items(),
                *read_hierarchy(given.hierarchy).parents.items(),
            ]
            self.parents = Hierarchy.from_links(
                links, "The model's hierarchy with the new one"
            ).parents
            self.follows_parents = True
        return given.model_copy(update=self.settings | {"hierarchy": self.parents})

    def afresh(self, given: BatchSettings) -> "Record":
        """For a model that is built again. Nothing that was fitted to the old rows remains."""
        settings, reading = dict(self.settings), self.reading.afresh()
        if self.has_target(given):
            return replace(self, reading=reading, settings=settings, follows_parents=True)
        settings.pop("max_drop", None)  # all that it knows of the old target is void
        return Record(reading, settings, has_default_method=self.has_default_method)

    def has_target(self, given: BatchSettings) -> bool:
        """Whether a command leaves the model's target as it is."""
        return not isinstance(self.reading, TableReading) or self.reading.has_target(given)

    def kind(self, of_learner: KindName) -> Kind:
        """A learner of single classes may get its hierarchy later."""
        return LABELS if self.parents else KINDS[of_learner]

    def with_current_names(self, labels: Array, batch: str) -> Array:
        """A file from before a renaming has the former names of its classes."""
        if labels.ndim > 1 or not self.former_names:
            return labels
        present, current = set(labels.tolist()), set(self.former_names.values())
        retired = present & self.former_names.keys() - current
        reused = present & self.former_names.keys() & current
        if not retired:
            return labels
        if reused and present & current - reused:
            raise InputError(
                f"{batch} has both former and present names of classes, so "
                f"{some_of(map(repr, sorted(reused)))} could be either. Use the present names."
            )
        return np.array([self.former_names.get(name, name) for name in labels.tolist()])
