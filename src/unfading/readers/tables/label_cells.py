"""Cells that hold a set of labels: a list, a JSON list, or names joined by `|`."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from unfading.contract import Array
from unfading.data.label_sets import Names, label_set, with_whole_numbers
from unfading.errors import InputError
from unfading.metrics.scores import indicators
from unfading.readers.tables.columns import Table


@dataclass(frozen=True, eq=False)
class LabelSets:
    """Row i holds `sets[of_row[i]]`. Each distinct set is listed once."""

    sets: list[tuple[str, ...]]
    of_row: Array

    def labels(self, rows: Array) -> list[str]:
        return sorted({name for i in np.unique(self.of_row[rows]) for name in self.sets[i]})

    def matrix(self, rows: Array, columns: dict[str, int]) -> Array:
        used, position = np.unique(self.of_row[rows], return_inverse=True)
        return np.asarray(indicators((self.sets[i] for i in used), columns)[position])


def read_label_sets(
    table: Table, *columns: str, known: Collection[str] = (), files: Sequence[object] | None = None
) -> list[LabelSets]:
    """Columns that are read together spell their labels alike, and as the `known` classes do.

    If the table joins several files, `files` says which one each column came from.
    """
    parsed = [_distinct_cells(table, column) for column in columns]
    files = [table] * len(columns) if files is None else files
    spelled, found = with_whole_numbers([s for s, _ in parsed], known, [*map(id, files)]), []
    for sets, (_, position) in zip(spelled, parsed, strict=True):
        number = {labels: i for i, labels in enumerate(dict.fromkeys(sets))}
        found.append(LabelSets(list(number), np.array([number[each] for each in sets])[position]))
    return found


def _distinct_cells(table: Table, column: str) -> tuple[list[Names], Array]:
    cells = table.sheets[0].frame[column]
    if cells.dtype.is_nested():
        cells = pl.Series([json.dumps(cell or [], default=str) for cell in cells.to_list()])
    cells = (
        (cells.fill_nan(None) if cells.dtype.is_float() else cells).cast(pl.String).fill_null("")
    )
    texts, sets = cells.unique(maintain_order=True).to_list(), []
    for text in texts:
        try:
            sets.append(label_set(text))
        except InputError as error:
            where = table.where((cells == text).arg_true()[0], column)
            raise InputError(f"{where}: cannot read '{text:.60}' as labels: {error}.") from None
    return sets, cells.cast(pl.Enum(texts)).to_physical().to_numpy()
