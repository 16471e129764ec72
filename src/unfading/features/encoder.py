"""A table's columns as numbers. Fitted on the first task's training rows, then frozen."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from itertools import chain, combinations, cycle
from typing import Any, Self

import numpy as np
import polars as pl

from unfading.contract import Array
from unfading.core.hashing import fingerprint
from unfading.core.limits import check_limit, check_memory
from unfading.core.text import look_alikes
from unfading.errors import some_of
from unfading.metrics.moments import centre_and_scale
from unfading.readers.tables.columns import Cells, ColumnType

SPARE_SLOTS = 16


def text_advice(column: str) -> str:
    return f"For free text, add --text {column} --backbone sentence-transformers/all-MiniLM-L6-v2."


@dataclass(frozen=True)
class Feature:
    """One column. Its last slot flags a missing cell."""

    name: str
    kind: ColumnType  # stored under this name
    centre: list[float] = field(default_factory=list)
    scale: list[float] = field(default_factory=list)
    categories: list[str] = field(default_factory=list)
    spare: int = 0
    # Later categories, in order of arrival. None in a model of format 1, which hashes them.
    later: list[str] | None = None

    @cached_property
    def slots(self) -> dict[str, tuple[int, int]]:
        """Of each category that was taught."""
        own = {name: (slot, slot) for slot, name in enumerate(self.categories)}
        return own | self._spare_slots([])

    @cached_property
    def width(self) -> int:
        return len(self.centre) + len(self.categories) + self.spare + 1

    @classmethod
    def fit(cls, name: str, holds: ColumnType, cells: Cells) -> Self:
        if isinstance(cells, pl.Series):
            categories = cells.drop_nulls().unique().sort().to_list()
            where, advice = (
                f"Column '{name}'",
                f"If it is an id, add --drop {name}. " + text_advice(name),
            )
            check_limit("categories in one column", len(categories), where, advice)
            is_flag = set(categories) == {"true", "false"}
            spare = 0 if is_flag else max(SPARE_SLOTS, len(categories) // 2)
            return cls(name, holds, categories=categories, spare=spare, later=[])
        known = cells[~np.isnan(cells)]
        centre, scale = centre_and_scale(_parts(known if len(known) else np.zeros(1), holds))
        return cls(name, holds, centre.tolist(), scale.tolist())

    def encode(self, cells: Cells, into: Array) -> None:
        """A missing number becomes the mean, which is 0 once standardised."""
        if not isinstance(cells, pl.Series):
            into[:, -1] = is_missing = np.isnan(cells)
            scaled = (_parts(np.where(is_missing, 0, cells), self.kind) - self.centre) / self.scale
            scaled[is_missing] = 0
            into[:, :-1] = scaled.clip(-1e30, 1e30)
            return
        into[:, -1] = cells.is_null().to_numpy()
        present = cells.drop_nulls().unique().to_list()
        slots = self.slots | self._spare_slots(present)
        if slots:
            numbers = cells.cast(pl.Enum(list(slots)), strict=False).to_physical()
            rows = numbers.is_not_null().arg_true().to_numpy()
            into[rows[:, None], np.array(list(slots.values()))[numbers.drop_nulls().to_numpy()]] = 1

    def _spare_slots(self, present: list[str]) -> dict[str, tuple[int, int]]:
        """A slot each while they last, and then a pair each. What was never taught gets none."""
        if self.later is None or not self.spare:
            return {name: self._hashed_slots(name) for name in set(present) - set(self.categories)}
        spare = range(len(self.categories), len(self.categories) + self.spare)
        codes = chain(zip(spare, spare, strict=True), cycle(combinations(spare, 2)))
        return dict(zip(self.later, codes, strict=False))

    def extended(self, cells: Cells, rows: Array) -> Self:
        if self.later is None or not isinstance(cells, pl.Series):
            return self
        known = {*self.categories, *self.later}
        present = cells[rows].drop_nulls().unique(maintain_order=True)
        return replace(self, later=self.later + [name for name in present if name not in known])

    def _hashed_slots(self, category: str) -> tuple[int, int]:
        if not self.spare:
            return self.width - 1, self.width - 1
        first, step = divmod(
            int(fingerprint(category), 16) % (self.spare * (self.spare - 1)), self.spare - 1
        )
        return len(self.categories) + first, len(self.categories) + (first + step + 1) % self.spare


def _parts(values: Array, holds: ColumnType) -> Array:
    return date_parts(values) if holds == "date" else values[:, None]


def date_parts(values: Array) -> Array:
    """The day, weekday, month and hour."""
    day = np.floor(values).astype(np.int64)
    month = day.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64) % 12
    return np.column_stack([values, (day + 3) % 7, month, np.round((values - day) * 24, 4)])


@dataclass(frozen=True)
class Encoder:
    features: list[Feature]

    @classmethod
    def fit(cls, types: Mapping[str, ColumnType], cells: Mapping[str, Cells], rows: Array) -> Self:
        return cls([Feature.fit(name, holds, cells[name][rows]) for name, holds in types.items()])

    def extended(self, cells: Mapping[str, Cells], rows: Array) -> "Encoder":
        """With slots for the new categories of `rows`, in their order."""
        return Encoder([each.extended(cells[each.name], rows) for each in self.features])

    @property
    def types(self) -> dict[str, ColumnType]:
        return {feature.name: feature.kind for feature in self.features}

    @property
    def width(self) -> int:
        return sum(feature.width for feature in self.features)

    def encode(self, cells: Mapping[str, Cells], rows: int) -> Array:
        check_memory(8 * rows * self.width, f"{rows:,} rows of {self.width:,} encoded inputs")
        x = np.zeros((rows, self.width), dtype=np.float32)
        for start in range(0, rows, 16384):  # a block stays in the cache while its columns fill
            block, slot = slice(start, start + 16384), 0
            for feature in self.features:
                feature.encode(cells[feature.name][block], x[block, slot : slot + feature.width])
                slot += feature.width
        return x

    def warnings(self, cells: Mapping[str, Cells]) -> list[str]:
        found = []
        for feature in self.features:
            if isinstance(column := cells[feature.name], pl.Series):
                present = set(column.drop_nulls().unique())
                found += look_alikes([*present, *feature.categories], f"Column '{feature.name}'")
                later = len(feature.later or present - set(feature.categories))
                if later > feature.spare:
                    found.append(
                        f"Column '{feature.name}' has {later:,} categories that the first task did "
                        f"not. They share {feature.spare} spare slots, so some look alike."
                    )
        return found

    def unfamiliar(self, cells: Mapping[str, Cells], learned: Mapping[str, list[str]]) -> list[str]:
        """`learned` has each column's categories from after the first task."""
        found = []
        for feature in self.features:
            if isinstance(column := cells[feature.name], pl.Series):
                known = {*feature.categories, *learned.get(feature.name, ())}
                if new := sorted(set(column.drop_nulls().unique()) - known):
                    found.append(
                        f"Column '{feature.name}' has categories that the model has not seen: "
                        f"{some_of(map(repr, new))}."
                    )
        return found

    def later_categories(
        self, cells: Mapping[str, Cells], learned: Mapping[str, list[str]]
    ) -> dict[str, list[str]]:
        return {
            each.name: sorted(
                {*column.drop_nulls().unique(), *learned.get(each.name, ())} - {*each.categories}
            )
            for each in self.features
            if isinstance(column := cells[each.name], pl.Series)
        }

    def to_json(self) -> list[dict[str, Any]]:
        return [asdict(feature) for feature in self.features]

    @classmethod
    def from_json(cls, stored: Sequence[dict[str, Any]]) -> Self:
        return cls([Feature(**feature) for feature in stored])
