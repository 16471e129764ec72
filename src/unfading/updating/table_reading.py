"""How a model reads its tables: with one fitted reader, and checks that each table still fits."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar
from warnings import warn

import numpy as np
import polars as pl

from unfading.contract import Array, Learner
from unfading.data.inputs import Inputs, TableRows
from unfading.errors import InputError, some_of
from unfading.features.decoding import decoded
from unfading.features.leak_checks import leak_warnings, unfit_inputs
from unfading.features.table_reader import Prose, TableReader
from unfading.features.text_embeddings import load_sentences
from unfading.readers.hierarchies import read_hierarchy
from unfading.readers.tables.columns import Cells, Table
from unfading.readers.tables.grid import Dialect, name_key
from unfading.readers.tables.periods import row_dates, time_column
from unfading.readers.tables.supervised import Examples, named_columns
from unfading.streams.stream import only_text_is_read
from unfading.updating.backbone_check import KnownBackbone, checked_probe
from unfading.updating.batches import BatchSettings, NewRows
from unfading.updating.former_settings import settings_as_before
from unfading.updating.table_checks import (
    check_columns,
    check_filled,
    check_settings,
    check_unchanged,
    gap_share,
    name_keys,
    new_columns,
)
from unfading.updating.table_rows import unencoded_rows


@dataclass
class TableReading(TableReader):
    """Empty until its first batch, which fixes the target and the inputs."""

    inputs: ClassVar[str] = "table"

    later_categories: dict[str, list[str]] = field(default_factory=dict)
    unused: list[str] | None = None  # the other columns so far, once those are known
    left_out: list[str] = field(default_factory=list)  # ids and sentences
    named: list[str] = field(default_factory=list)  # in --features
    named_categories: list[str] = field(default_factory=list)
    former_columns: dict[str, str] = field(default_factory=dict)
    time: str | None = None  # the column that says when a row happened
    gaps: dict[str, float] = field(default_factory=dict)  # each input's largest share of them
    largest_batch: int = 0
    twins: float = math.inf  # as RowKeys has it
    text_weights: str = ""
    text_probe: list[list[float]] | None = None
    last_learned: float = 0.0  # when a model that has no probe was written
    predecessor: "TableReading | None" = None  # until the first batch of a model built again

    @property
    def embedded_inputs(self) -> int:
        """Each text has its embedding, and a flag that it is missing."""
        return len(self.text) * (len(self.text_probe[0]) + 1) if self.text_probe else 0

    def rename(self, old: str, new: str) -> None:
        def now(name: str) -> str:
            return new if name == old else name

        if self.own_columns and old in self.columns:
            raise InputError(f"The estimator knows the column as '{old}'. Rename it in the data.")
        self.encoder, self.time = self.encoder.renamed(old, new), self.time and now(self.time)
        self.later_categories = {now(name): each for name, each in self.later_categories.items()}
        self.gaps = {now(name): share for name, share in self.gaps.items()}
        self.former_columns = {a: now(b) for a, b in self.former_columns.items()} | {old: new}
        for names in (self.target, self.verbatim, self.text, self.named, self.named_categories):
            names[:] = map(now, names)

    def afresh(self) -> "TableReading":
        """One that is still to be fitted, and that will read files as this one does."""
        return TableReading(
            missing=self.missing,
            detected_formats=self.detected_formats,
            former_columns=self.former_columns,
            named_categories=list(self.named_categories),
            predecessor=self,
        )

    def has_target(self, given: BatchSettings) -> bool:
        named = [
            part
            for name in given.target
            for part in ([name] if name_key(name) in name_keys(self.target) else name.split(","))
        ]
        return (not named or name_keys(named) == name_keys(self.target)) and given.kind in (
            None,
            self.kind,
        )

    def to_learn(
        self, data: Any, settings: BatchSettings, learner: Learner, seed: int, known: Sequence[str]
    ) -> NewRows:
        """`known` are the classes that the model has."""
        table, is_first = self._opened(data, settings), not self.target
        is_encoded = not (learner.takes_columns() or learner.takes_raw_inputs())
        named = named_columns(table, settings.features)
        if not is_first:
            check_columns(self, table, [*self.target, *self.needed_columns()])
            check_unchanged(self, table, settings)
        self._note_categories(table, settings)
        if self.predecessor:
            named = named if named else self.predecessor.named
            settings = settings_as_before(self.predecessor, table, settings, is_encoded)
        check_settings(self, settings, learner, is_encoded)
        present = [name for name in self.named_categories if table.find(name)]
        settings = settings.model_copy(update={"categories": (*present, *settings.categories)})
        needs_classes = "" if settings.hierarchy is None else "A hierarchy"
        listed = () if settings.hierarchy is None else read_hierarchy(settings.hierarchy).parents
        examples = self.examples(table, settings, needs_classes, classes=[*known, *listed])
        warnings, rows = list(examples.warnings), examples.targets.known
        if is_first:
            self.named, self.predecessor, self.text_prefix = named, None, settings.text_prefix
            examples = self._chosen_inputs(examples, learner, warnings)
        elif is_encoded:
            examples = self._without_late_ids(examples, warnings)
        time = self._time_of(table)
        batch = unencoded_rows(self, table, examples, time, warnings)
        if len(batch) > self.largest_batch:  # which shows best how often values repeat
            self.largest_batch, self.twins = len(batch), batch.keys.twins
        batch = replace(batch, keys=replace(batch.keys, twins=self.twins))
        if is_first:
            train = rows[~batch.held(settings, seed)]
            warnings += leak_warnings(examples, train)
            self.fit(examples, train, encodes=is_encoded)
        warnings += self._note_columns(table)
        if name := settings.backbone:  # a local model's folder may have moved
            self.text_model = str(Path(name).resolve()) if Path(name).is_dir() else name
            self.last_learned = np.inf
        is_familiar = self._are_familiar(examples.cells, table.rows)
        columns = {**examples.cells, **examples.prose}
        emptied = tuple(n for n in columns if self.gaps.get(n) == 0 and gap_share(columns[n]) == 1)
        self._extend(examples, learner, warnings)
        x = self._inputs(
            examples.cells, examples.prose, table.rows, warnings, settings.backbone_device
        )
        return replace(batch, x=x[rows], is_familiar=is_familiar[rows], emptied=emptied)

    def to_predict(
        self, data: Any, dialect: Dialect, is_one_record: bool = False
    ) -> tuple[Array | TableRows, pl.DataFrame]:
        """Inputs, and the rows that they came from."""
        table = self.open(data, dialect)
        check_columns(self, table, self.needed_columns())
        cells, prose = self.cells(table)
        if not is_one_record:
            check_filled(self, table, {**cells, **prose})
        said = [] if self.own_columns else self.encoder.unfamiliar(cells, self.later_categories)
        x = self._inputs(cells, prose, table.rows, said)
        for message in (*table.sheets[0].warnings, *table.warnings, *said):
            warn(message, stacklevel=3)
        return x, table.sheets[0].frame

    def with_scaled_columns(self, x: Inputs, factors: Mapping[str, float]) -> Inputs:
        if isinstance(x, TableRows):
            numbers = [name for name in factors if self.encoder.types[name] == "number"]
            return TableRows(x.frame.with_columns(pl.col(n) * factors[n] for n in numbers))
        cells, embedded = decoded(self.encoder, np.asarray(x), self.embedded_inputs)
        cells |= {name: cells[name] * factor for name, factor in factors.items()}
        return self.transform(cells, embedded, len(x))

    def reads_like(self, other: object) -> bool:
        """Whether the columns that both use have the same types."""
        if not isinstance(other, TableReading):
            return False
        types = other.encoder.types
        return all(
            types.get(name, own) == own or own == "empty"
            for name, own in self.encoder.types.items()
        )

    def translated(self, x: Inputs, other: object) -> Inputs | None:
        """Rows that `other` has read, as this one reads them. None if that cannot be known."""
        if not isinstance(other, TableReading):
            return None
        own, theirs = (
            (each.text, each.text_model, each.text_prefix or "") for each in (self, other)
        )
        if own != theirs or not self.encoder.types.items() <= other.encoder.types.items():
            return None
        if isinstance(x, TableRows):
            return TableRows(x.frame.select(self.own_columns)) if self.own_columns else None
        cells, embedded = decoded(other.encoder, np.asarray(x), other.embedded_inputs)
        return (
            self.own_rows(cells, {})
            if self.own_columns
            else self.transform(cells, embedded, len(x))
        )

    def _opened(self, data: Any, dialect: Dialect) -> Table:
        """A file from before a renaming has the former names of its columns."""
        table = self.open(data, dialect)
        sheet = table.sheets[0]
        names = {
            found: new
            for old, new in self.former_columns.items()
            if (found := sheet.find(old)) and not sheet.find(new)
        }
        if not names:
            return table
        numbers = {names.get(name, name): cells for name, cells in sheet.numbers.items()}
        sheet = replace(sheet, frame=sheet.frame.rename(names), numbers=numbers)
        return Table([sheet], table.dialect, table.detected_formats)

    def _note_categories(self, table: Table, settings: BatchSettings) -> None:
        named = [*self.named_categories, *named_columns(table, settings.categories)]
        self.named_categories = list(dict.fromkeys(named))

    def _chosen_inputs(self, examples: Examples, learner: Learner, warnings: list[str]) -> Examples:
        """A user's estimator that takes the table's own columns chooses among them itself."""
        if learner.takes_raw_inputs():
            if not examples.prose:
                raise InputError(
                    "On a table, network=hf:NAME reads text. Name its column with --text."
                )
            warnings += only_text_is_read(list(examples.types))
            return examples.without(list(examples.types))
        if learner.takes_columns():
            return examples
        examples = replace(examples, named=[*self.named, *self.named_categories])
        unfit = unfit_inputs(examples, examples.targets.known)
        self.left_out = list(unfit)
        warnings += unfit.values()
        return examples.without(unfit)

    def _without_late_ids(self, examples: Examples, warnings: list[str]) -> Examples:
        """A column that fills with ids or addresses goes on counting as empty."""
        empty = [name for name, holds in self.encoder.types.items() if holds == "empty"]
        filled = [name for name in empty if examples.types[name] != "empty"]
        if not filled:
            return examples
        named = [*self.named, *self.named_categories, *examples.types.keys() - filled]
        unfit = unfit_inputs(replace(examples, named=named), examples.targets.known)
        warnings += [why for name, why in unfit.items() if name not in self.left_out]
        self.left_out = list(dict.fromkeys([*self.left_out, *unfit]))
        ignored = [name for name in filled if name in self.left_out]
        types = examples.types.copy()
        types.update(dict.fromkeys(ignored, "empty"))
        gaps = {name: np.full(len(examples.cells[name]), np.nan) for name in ignored}
        return replace(examples, types=types, cells=examples.cells | gaps)

    def _time_of(self, table: Table) -> Array | None:
        dates = row_dates(table)
        if self.time is None:
            self.time = time_column(dates)
        return dates.get(table.find(self.time) or "") if self.time else None

    def _are_familiar(self, cells: Mapping[str, Cells], rows: int) -> Array:
        is_familiar = np.ones(rows, dtype=bool)
        for feature in self.encoder.features:
            known = [*feature.categories, *self.later_categories.get(feature.name, ())]
            if known and isinstance(column := cells[feature.name], pl.Series):
                is_familiar &= column.is_in(known).fill_null(True).to_numpy()
        return is_familiar

    def _extend(self, examples: Examples, learner: Learner, warnings: list[str]) -> None:
        self.extend(examples, examples.targets.known, may_grow=learner.can_add_inputs())
        for name, cells in {**examples.cells, **examples.prose}.items():
            if examples.types.get(name) != "empty":
                before = self.gaps.get(name, 0)  # a column that has filled again is needed again
                self.gaps[name] = max(before if before < 1 else 0, gap_share(cells))
        if not self.own_columns:
            taught = {
                name: column[examples.targets.known] for name, column in examples.cells.items()
            }
            warnings += self.encoder.unfamiliar(taught, self.later_categories)
            self.later_categories = self.encoder.later_categories(taught, self.later_categories)
            warnings += self.encoder.warnings(examples.cells)

    def needed_columns(self) -> list[str]:
        return [name for name in self.columns if self.encoder.types.get(name) != "empty"]

    def _inputs(
        self,
        cells: Mapping[str, Cells],
        prose: Prose,
        rows: int,
        warnings: list[str],
        device: str = "auto",
    ) -> Array | TableRows:
        if self.own_columns:
            return self.own_rows(cells, prose)
        if prose:
            model = load_sentences(self.text_model, device, self.text_prefix)
            known = KnownBackbone(self.text_probe, self.text_weights, self.last_learned)
            self.text_probe = checked_probe(model, known, warnings)
        return self.transform(cells, self.embed(prose, warnings, device), rows)

    def _note_columns(self, table: Table) -> list[str]:
        new, known = new_columns(self, table), self.unused
        self.unused = new if known is None else known + new
        if known is None or not new:
            return []
        return [
            f"New columns, which the model cannot use: {some_of(map(repr, new), 12)}. To use "
            "them, build the model again with --fresh and --features."
        ]
