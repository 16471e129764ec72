"""Cells that hold a set of labels: a list, a JSON list, or names joined by `|`."""

import ast
import json
from dataclasses import dataclass

import numpy as np
import polars as pl

from unfading.contract import Array
from unfading.core.text import canonical, from_csv_text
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


def read_label_sets(table: Table, column: str) -> LabelSets:
    cells = table.sheets[0].frame[column]
    if cells.dtype.is_nested():
        cells = pl.Series([json.dumps(cell or [], default=str) for cell in cells.to_list()])
    cells = (
        (cells.fill_nan(None) if cells.dtype.is_float() else cells).cast(pl.String).fill_null("")
    )
    texts = cells.unique(maintain_order=True).to_list()
    number: dict[tuple[str, ...], int] = {}
    of_text = []
    for text in texts:
        try:
            of_text.append(number.setdefault(_parse(canonical(text)), len(number)))
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError) as error:
            where = table.where((cells == text).arg_true()[0], column)
            reason = error if isinstance(error, InputError) else 'write ["a", "b"] or a|b'
            raise InputError(f"{where}: cannot read '{text:.60}' as labels: {reason}.") from None
    if list(number) == [("0", "1")]:
        raise InputError(
            f"The column '{column}' holds 0/1 vectors. List the labels that are 1 instead."
        )
    position = cells.cast(pl.Enum(texts)).to_physical().to_numpy()
    return LabelSets(list(number), np.array(of_text)[position])


def _parse(text: str) -> tuple[str, ...]:
    if not text.startswith(("[", "{", "('", '("', "()", "set()")):
        names = [_whole(name.strip()) for name in from_csv_text(text).split("|")]
        return tuple(sorted(set(names) - {""}))
    try:
        listed = json.loads(text)
    except ValueError:
        if "' '" in text:  # how NumPy prints an array; Python would join the names into one
            text = text.replace("' '", "', '")
        listed = ast.literal_eval(text)  # how pandas writes a list
    if isinstance(listed, dict) or not all(isinstance(n, str | int | float) for n in listed):
        raise ValueError
    if any(isinstance(n, float) and n % 1 for n in listed):
        raise InputError("these are scores, so threshold them and list the labels")
    if len(listed) > len(set(listed)) and set(listed) <= {0, 1}:
        raise InputError("this is a 0/1 vector, so list the labels that are 1 instead")
    return tuple(sorted({canonical(n) if isinstance(n, str) else str(int(n)) for n in listed}))


def _whole(name: str) -> str:
    """A column of class numbers with a gap in it is saved as 3.0 by pandas."""
    return name[:-2] if name.endswith(".0") and name[:-2].isdigit() else name
