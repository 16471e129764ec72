"""A table's columns as numbers. Later rows may extend the encoding, but never change it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from itertools import chain, combinations, cycle
from typing import Any, Self

import numpy as np
import polars as pl

from unfading.contract import Array
from unfading.data.limits import LIMITS, check_limit, check_memory
from unfading.data.text import look_alikes
from unfading.errors import some_of
from unfading.metrics.moments import centre_and_scale
from unfading.readers.tables.columns import Cells, ColumnType
from unfading.state.hashing import fingerprint

SPARE_SLOTS = 16


def text_advice(column: str) -> str:
    return f"For free text, add --text {column} --backbone sentence-transformers/all-MiniLM-L6-v2."


@dataclass(frozen=True)
class Feature:
    """One column. Its last slot flags a missing cell.

    A column that is empty at first has only spare slots, which take it once it fills.
    """

    name: str
    kind: ColumnType  # stored under this name
    centre: list[float] = field(default_factory=list)
    scale: list[float] = field(default_factory=list)
    categories: list[str] = field(default_factory=list)
    spare: int = 0
    # Later categories, in order of arrival. None in a model of format 1, which hashes them.
    later: list[str] | None = None
    # For each part of a number or date: whether it has had just one value, and so has no scale yet.
    is_constant: list[bool] = field(default_factory=list)
    has_trend: bool = False  # as the dates in models of formats 1 to 3 have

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
        if holds == "empty":
            return cls(name, holds, spare=SPARE_SLOTS)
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
        parts = cls(name, holds).parts(known if len(known) else np.zeros(1))
        centre, scale = centre_and_scale(parts)
        is_constant = np.ptp(parts, axis=0) == 0
        return cls(name, holds, centre.tolist(), scale.tolist(), is_constant=is_constant.tolist())

    def filled(self, holds: ColumnType, cells: Cells) -> Self:
        """An empty column that now has cells. It keeps its width, so no other input moves."""
        if isinstance(cells, pl.Series):
            return replace(self, kind=holds, later=[])
        fitted = self.fit(self.name, holds, cells)
        return replace(fitted, spare=self.spare - len(fitted.centre))

    def parts(self, values: Array) -> Array:
        """A date gives its weekday, season and hour. Its trend would be carried on for ever."""
        if self.kind != "date":
            return values[:, None]
        day = np.floor(values).astype(np.int64)
        weekday, hour = (day + 3) % 7, np.round((values - day) * 24, 4)
        month = day.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64) % 12
        if self.has_trend:
            return np.column_stack([values, weekday, month, hour])
        angle = month * np.pi / 6
        return np.column_stack([weekday, np.sin(angle).round(6), np.cos(angle).round(6), hour])

    def encode(self, cells: Cells, into: Array) -> None:
        """A missing number becomes the mean, which is 0 once standardised."""
        if self.kind == "empty":
            into[:, -1] = 1
            return
        if not isinstance(cells, pl.Series):
            into[:, -1] = is_missing = np.isnan(cells)
            scaled = (self.parts(np.where(is_missing, 0, cells)) - self.centre) / self.scale
            scaled[is_missing] = 0
            into[:, : len(self.centre)] = scaled.clip(-1e30, 1e30)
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

    def rescaled(self, values: Array) -> Self:
        """With a scale for each part that now varies. It was 0 on all earlier rows at any scale."""
        known = values[~np.isnan(values)]
        if not any(self.is_constant) or not len(known):
            return self
        moves = self.parts(known) - self.centre
        sizes = np.sqrt(np.square(moves).mean(axis=0))
        wakes = np.array(self.is_constant) & (sizes > 1e-9 * np.abs(self.centre))
        scale, is_constant = np.where(wakes, sizes, self.scale), ~wakes & self.is_constant
        return replace(self, scale=scale.tolist(), is_constant=is_constant.tolist())

    def _hashed_slots(self, category: str) -> tuple[int, int]:
        if not self.spare:
            return self.width - 1, self.width - 1
        first, step = divmod(
            int(fingerprint(category), 16) % (self.spare * (self.spare - 1)), self.spare - 1
        )
        return len(self.categories) + first, len(self.categories) + (first + step + 1) % self.spare


@dataclass(frozen=True)
class Encoder:
    features: list[Feature]
    # A column's name and a category for each input that was added when the spare slots ran out.
    added: list[tuple[str, str]] = field(default_factory=list)

    @classmethod
    def fit(cls, types: Mapping[str, ColumnType], cells: Mapping[str, Cells], rows: Array) -> Self:
        return cls([Feature.fit(name, holds, cells[name][rows]) for name, holds in types.items()])

    def extended(
        self,
        types: Mapping[str, ColumnType],
        cells: Mapping[str, Cells],
        rows: Array,
        may_grow: bool,
    ) -> "Encoder":
        """With what these rows bring: new categories in their order, scales, and first cells.

        Unless it `may_grow`, categories share the spare slots once those run out.
        """
        features, added = [], list(self.added)
        for feature in self.features:
            column = cells[feature.name]
            if feature.kind == "empty" and types[feature.name] != "empty":
                feature = feature.filled(types[feature.name], column[rows])
            if not isinstance(column, pl.Series):
                feature = feature.rescaled(column[rows]) if any(feature.is_constant) else feature
            elif feature.later is not None:
                known = {*feature.categories, *feature.later, *self._added_to(feature.name)}
                present = column[rows].drop_nulls().unique(maintain_order=True)
                new = [name for name in present if name not in known]
                free = max(feature.spare - len(feature.later), 0)
                fits = len(known) + len(new) <= LIMITS["categories in one column"]
                if may_grow and fits:
                    added += [(feature.name, name) for name in new[free:]]
                    new = new[:free]
                feature = replace(feature, later=feature.later + new)
            features.append(feature)
        return Encoder(features, added)

    def renamed(self, old: str, new: str) -> "Encoder":
        features = [replace(each, name=new) if each.name == old else each for each in self.features]
        return Encoder(features, [(new if name == old else name, c) for name, c in self.added])

    def _added_to(self, column: str) -> dict[str, int]:
        return {each: i for i, (name, each) in enumerate(self.added) if name == column}

    @cached_property
    def added_slots(self) -> dict[tuple[str, str], int]:
        return {pair: slot for slot, pair in enumerate(self.added)}

    def encode_added(self, cells: Mapping[str, Cells], rows: int) -> Array:
        """The added inputs. They go last in a row, so that no earlier input moves."""
        check_memory(8 * rows * len(self.added), f"{rows:,} rows of {len(self.added):,} categories")
        x = np.zeros((rows, len(self.added)), dtype=np.float32)
        for name in dict.fromkeys(name for name, _ in self.added):
            column = pl.Series(cells[name])
            slots = column.replace_strict(self._added_to(name), default=None, return_dtype=pl.Int64)
            x[slots.is_not_null().to_numpy(), slots.drop_nulls().to_numpy()] = 1
        return x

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
                is_hashed = feature.later is None
                later = len(present - set(feature.categories) if is_hashed else feature.later or ())
                if later > feature.spare:
                    found.append(
                        f"Column '{feature.name}' has {later:,} categories that the first task did "
                        f"not. They share {feature.spare} spare slots, so the model confuses them. "
                        "ridge, boosting and a refitted estimator make room for new categories."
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

    def to_json(self) -> dict[str, Any]:
        return {"features": [asdict(feature) for feature in self.features], "added": self.added}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return cls([Feature(**feature) for feature in stored["features"]], stored["added"])
