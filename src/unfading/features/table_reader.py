"""How a table becomes a learner's inputs. `run`, `learn` and `predict` all read through this.

A reader is fitted on the first rows, is extended by later ones, and remembers what it decided.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import polars as pl

from unfading.contract import Array
from unfading.data.inputs import TableRows
from unfading.errors import InputError
from unfading.features.encoder import Encoder, Feature
from unfading.features.records import encode_records
from unfading.features.text_embeddings import load_sentences
from unfading.readers.tables.columns import Cells, Table
from unfading.readers.tables.grid import Dialect
from unfading.readers.tables.sheets import read_sheet
from unfading.readers.tables.supervised import ColumnSettings, Examples, prose_of, read_examples

Prose = Mapping[str, pl.Series]
TRUE_WORDS, FALSE_WORDS = ("true", "yes", "1", "1.0"), ("false", "no", "0", "0.0")


@dataclass
class TableReader:
    target: list[str] = field(default_factory=list)
    kind: str = ""  # as --kind spells it
    encoder: Encoder = field(default_factory=lambda: Encoder([]))
    missing: list[str] = field(default_factory=list)
    detected_formats: dict[str, str] = field(default_factory=dict)
    verbatim: list[str] = field(default_factory=list)
    text: list[str] = field(default_factory=list)
    text_model: str | None = None
    text_prefix: str | None = None  # None until the model's own is known
    # Where the learner takes the table's own columns: their order, and their finer types.
    own_columns: list[str] = field(default_factory=list)
    booleans: list[str] = field(default_factory=list)
    whole: list[str] = field(default_factory=list)

    @property
    def columns(self) -> list[str]:
        return [*self.encoder.types, *self.text]

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"encoder": self.encoder.to_json()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return cls(**{**stored, "encoder": Encoder.from_json(stored["encoder"])})

    def open(self, data: Any, dialect: Dialect) -> Table:
        """One more table, with the gaps and formats of the earlier ones."""
        missing = tuple(dict.fromkeys([*self.missing, *dialect.missing]))
        dialect = dialect.model_copy(update={"missing": missing})
        return Table([read_sheet(data, dialect)], dialect, self.detected_formats)

    def examples(
        self,
        table: Table,
        settings: ColumnSettings,
        needs_classes: str = "",
        task: str | None = None,
        classes: Collection[str] = (),
    ) -> Examples:
        """The table's targets and cells. Once it is fitted, the columns keep their types."""
        if self.target:
            fixed = {"target": self.target, "text": self.text, "kind": self.kind}
            examples = read_examples(
                table,
                settings.model_copy(update=fixed),
                types=self.encoder.types,
                verbatim=self.verbatim,
                classes=classes,
            )
        else:
            examples = read_examples(
                table, settings, needs_classes=needs_classes, task=task, classes=classes
            )
        given = settings.model_dump(include={"dates", "decimal"}, exclude_none=True)
        for flag, usual in self.detected_formats.items():
            if flag not in given and table.detected_formats[flag] != usual:
                found = table.detected_formats[flag]
                examples.warnings.append(
                    f"{table.sheets[0].name} is read as with --{flag} {found}, "
                    f"unlike the earlier data. Where cells could be either, {usual} still holds."
                )
        self.missing = list(table.dialect.missing)
        self.detected_formats = table.detected_formats | self.detected_formats | given
        return examples

    def fit(self, examples: Examples, rows: Array, encodes: bool = True) -> None:
        """Unless it `encodes`, only the columns' types are fixed, for `own_rows`."""
        self.target, self.verbatim = examples.targets.columns, examples.verbatim
        self.kind = "regression" if examples.targets.classes is None else "classification"
        self.text = list(examples.prose)
        if encodes:
            self.encoder = Encoder.fit(examples.types, examples.cells, rows)
            return
        self.own_columns = examples.order
        self._note_types(examples, list(examples.types))

    def extend(self, examples: Examples, rows: Array, may_grow: bool) -> None:
        self.verbatim = examples.verbatim
        if self.own_columns:
            empty = [name for name, holds in self.encoder.types.items() if holds == "empty"]
            self._note_types(examples, empty)
        else:
            self.encoder = self.encoder.extended(examples.types, examples.cells, rows, may_grow)

    def _note_types(self, examples: Examples, new_columns: list[str]) -> None:
        self.encoder = Encoder([Feature(name, holds) for name, holds in examples.types.items()])
        self.whole = self.whole + examples.whole
        self.booleans = self.booleans + [
            name
            for name in new_columns
            if isinstance(cells := examples.cells[name], pl.Series)
            and set(cells.drop_nulls().unique()) <= {"true", "false"}
        ]

    def cells(self, table: Table) -> tuple[dict[str, Cells], Prose]:
        """Of a table without targets."""
        table.in_use = [name for name, holds in self.encoder.types.items() if holds != "empty"]
        table.leave_out_totals()
        return table.cells(self.encoder.types, self.verbatim), prose_of(table, self.text)

    def embed(self, prose: Prose, warnings: list[str], device: str = "auto") -> Array | None:
        if not prose:
            return None
        model = load_sentences(self.text_model, device, self.text_prefix)
        self.text_prefix = model.prefix
        return model.columns(prose, warnings)

    def transform(self, cells: Mapping[str, Cells], embedded: Array | None, rows: int) -> Array:
        parts = [self.encoder.encode(cells, rows)]
        if embedded is not None:
            parts.append(embedded)
        if self.encoder.added:
            parts.append(self.encoder.encode_added(cells, rows))
        return parts[0] if len(parts) == 1 else np.hstack(parts)

    def transform_records(self, records: list[Any]) -> Array | None:
        """Without making a table, which takes milliseconds. None if one is needed."""
        if self.text or self.own_columns:
            return None
        return encode_records(self.encoder, records, self.missing)

    def own_rows(self, cells: Mapping[str, Cells], prose: Prose) -> TableRows:
        columns = []
        for name in self.own_columns:
            column = pl.Series(
                name, prose[name] if name in prose else cells[name], nan_to_null=True
            )
            if self.encoder.types.get(name) == "date":
                column = (column * 86400).round().cast(pl.Int64) * 1_000_000
                column = column.cast(pl.Datetime("us"))
            elif name in self.booleans:
                column = _as_booleans(column)
            elif name in self.whole and (column % 1 == 0).all() and (column.abs() < 2**53).all():
                column = column.cast(pl.Int64)
            elif self.encoder.types.get(name) == "empty":
                column = pl.repeat(None, len(column), eager=True)  # joins any later type
            columns.append(column.alias(name))
        return TableRows(pl.DataFrame(columns))


def _as_booleans(cells: pl.Series) -> pl.Series:
    words = cells.str.to_lowercase()
    strangers = cells.filter(~words.is_in([*TRUE_WORDS, *FALSE_WORDS]))
    if len(strangers):
        raise InputError(
            f"The model knows the column '{cells.name}' as true or false, but it holds "
            f"'{strangers[0]}'."
        )
    return words.is_in(list(TRUE_WORDS))
