"""How a model reads tables: as it read its first."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Self
from warnings import warn

import numpy as np
import polars as pl

from unfading.contract import Array
from unfading.errors import InputError, some_of
from unfading.features.encoder import Encoder
from unfading.features.suspects import suspect_inputs
from unfading.models.batches import BatchSettings, NewRows, refuse_settings
from unfading.readers.tables.columns import Table
from unfading.readers.tables.grid import Dialect, name_key
from unfading.readers.tables.sheets import read_sheet
from unfading.readers.tables.supervised import named_columns, read_examples
from unfading.streams.assembly import RefinementSettings
from unfading.streams.image_inputs import ImageSettings


@dataclass
class TableReading:
    """Empty until its first batch, which fixes the target and the encoder."""

    inputs: ClassVar[str] = "table"

    target: list[str] = field(default_factory=list)
    kind: str = ""
    encoder: Encoder = field(default_factory=lambda: Encoder([]))
    missing: list[str] = field(default_factory=list)
    habits: dict[str, str] = field(default_factory=dict)
    later_categories: dict[str, list[str]] = field(default_factory=dict)
    verbatim: list[str] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"encoder": self.encoder.to_json()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        fields: dict[str, Any] = stored | {"encoder": Encoder.from_json(stored["encoder"])}
        return cls(**fields)

    @property
    def columns(self) -> list[str]:
        return list(self.encoder.types)

    def to_learn(self, data: Any, settings: BatchSettings, seed: int) -> NewRows:
        refuse_settings(settings, ImageSettings, "a table")
        table, is_first = self._table(data, settings), not self.target
        if is_first:
            kind = RefinementSettings(hierarchy=settings.hierarchy).kind_of_target(settings.kind)
            examples = read_examples(table, settings, kind=kind)
        else:
            self._check_unchanged(table, settings)
            fixed = settings.model_copy(update={"target": self.target})
            types, verbatim = self.encoder.types, self.verbatim
            examples = read_examples(table, fixed, kind=self.kind, types=types, verbatim=verbatim)
        targets, cells, warnings = examples.targets, examples.cells, list(examples.warnings)
        held = settings.held_out(len(targets.known), seed)
        train = targets.known[~held]
        if is_first:
            warnings += suspect_inputs(examples, train)
            self.target, self.encoder = targets.columns, Encoder.fit(examples.types, cells, train)
            self.kind = "regression" if targets.classes is None else "classification"
            self.verbatim = examples.verbatim
        self.encoder = self.encoder.extended(cells, targets.known)
        chosen = settings.model_dump(include={"dates", "decimal"}, exclude_none=True)
        self.missing, self.habits = list(table.dialect.missing), table.habits | chosen
        taught = {name: column[train] for name, column in cells.items()}
        warnings += self.encoder.unfamiliar(taught, self.later_categories)
        self.later_categories = self.encoder.later_categories(taught, self.later_categories)
        if joined := [name for name in targets.classes or () if "|" in name or name[0] in "[{"]:
            warnings.append(f"learn takes one class a row, so '{joined[0]}' is a class of its own.")
        x, y = self.encoder.encode(cells)[targets.known], targets.y[targets.known]
        y = y if targets.classes is None else np.array(targets.classes)[y]
        return NewRows(x, y, held, warnings + self.encoder.warnings(cells))

    def to_predict(self, data: Any, dialect: Dialect) -> tuple[Array, pl.DataFrame]:
        """Inputs, and the rows that they came from."""
        table = self._table(data, dialect)
        table.in_use = self.columns
        table.leave_out_totals()
        cells, sheet = table.cells(self.encoder.types, self.verbatim), table.sheets[0]
        unseen = self.encoder.unfamiliar(cells, self.later_categories)
        for message in (*sheet.warnings, *table.warnings, *unseen):
            warn(message, stacklevel=3)
        return self.encoder.encode(cells), sheet.frame

    def _table(self, data: Any, dialect: Dialect) -> Table:
        missing = tuple(dict.fromkeys([*self.missing, *dialect.missing]))
        dialect = dialect.model_copy(update={"missing": missing})
        return Table([read_sheet(data, dialect)], dialect, self.habits)

    def _check_unchanged(self, table: Table, settings: BatchSettings) -> None:
        def keys(names: Any) -> set[str]:
            return {name_key(name) for name in names}

        inputs = keys(self.columns)
        texts = keys(name for name, each in self.encoder.types.items() if each == "text")
        target, features, drop, categories = (
            keys(named_columns(table, getattr(settings, part)))
            for part in ("target", "features", "drop", "categories")
        )
        conflicts = {
            "--target": target and target != keys(self.target),
            "--kind": settings.kind not in (None, self.kind),
            "--features": features and features - drop != inputs,
            "--drop": drop & inputs,
            "--categories": categories & inputs - texts,
        }
        for flag in (flag for flag, differs in conflicts.items() if differs):
            raise InputError(
                f"{flag} cannot change once a model exists: this one predicts "
                f"{some_of(self.target)} from {some_of(self.columns, 12)}. Start another model."
            )
