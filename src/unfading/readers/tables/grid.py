"""Rows of cells as a frame: finds the header, and drops what is empty."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Literal

import numpy as np
import polars as pl
from pydantic import PositiveInt, field_validator

from unfading.contract import Array
from unfading.data.limits import check_limit
from unfading.data.text import canonical
from unfading.errors import InputError, unknown_name
from unfading.settings.base import Settings

HEAD_ROWS = 200
TOTALS = ("total", "totals", "grand total", "sum", "summe", "gesamt")
_NUMBER = re.compile(r"[+-]?[\d.,' ]*\d([eE][+-]?\d+)?")


class Dialect(Settings):
    """How a file is written. What is left out is worked out from the file."""

    missing: tuple[str, ...] = ()
    decimal: Literal["point", "comma"] | None = None
    dates: Literal["day-first", "month-first", "year-first"] | None = None
    separator: str | None = None
    encoding: str | None = None
    header_row: PositiveInt | None = None
    sheet: str | None = None

    @field_validator("missing", mode="before")
    @classmethod
    def _one_or_many(cls, value: object) -> object:
        return value if isinstance(value, list | tuple) else [value]


@dataclass(frozen=True, eq=False)
class Sheet:
    """One file's cells, still as the file has them. `lines` are the row numbers a user sees."""

    name: str
    frame: pl.DataFrame
    lines: Array
    notes: dict[str, str | int] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    # A workbook's cells that are numbers and not text, by column and by line from 1.
    numbers: dict[str, pl.Series] = field(default_factory=dict)

    def stored_numbers(self, column: str) -> pl.Series | None:
        return self.numbers[column].gather(self.lines - 1) if column in self.numbers else None

    def texts_only(self, name: str) -> pl.Series | None:
        """The cells of a column that were written as text, if the sheet has it."""
        if (column := self.find(name)) is None or self.frame[column].dtype != pl.String:
            return None
        stored = self.stored_numbers(column)
        return self.frame[column] if stored is None else self.frame[column].filter(stored.is_null())

    def ends_in_total(self) -> bool:
        columns = (cells for cells in self.frame if cells.dtype == pl.String and len(cells) > 2)
        return any(is_total_word(c[-1] or "") and (c == c[-1]).sum() == 1 for c in columns)

    def without_last_row(self) -> "Sheet":
        return replace(self, frame=self.frame[:-1], lines=self.lines[:-1])

    def find(self, column: str) -> str | None:
        """The column of this name, whatever its letter case, spaces and underscores."""
        if column in self.frame.columns:
            return column
        found = [name for name in self.frame.columns if name_key(name) == name_key(column)]
        if len(found) > 1:
            raise InputError(f"{self.name}: '{column}' could be '{found[0]}' or '{found[1]}'.")
        return found[0] if found else None

    def require(self, column: str) -> str:
        found = self.find(column)
        if found is None:
            error = unknown_name("column", column, self.frame.columns, f" in {self.name}")
            raise InputError(" ".join([str(error), *self.warnings]))  # they may say where it went
        return found

    def where(self, row: int, column: str) -> str:
        return f"{self.name}, row {self.lines[row]}, column '{column}'"


def name_key(name: str) -> str:
    return " ".join(canonical(name).casefold().replace("_", " ").split())


def is_total_word(cell: str) -> bool:
    return name_key(cell).rstrip(":") in TOTALS


def find_header(head: Sequence[Sequence[str | None]]) -> int:
    """The first row that fills most columns, unless a fuller row of words follows it."""
    cells = [[(cell or "").strip() for cell in row] for row in head]
    filled = [sum(map(bool, row)) for row in cells]
    widest = max(filled, default=0)
    usual = sorted(count for count in filled if count)[sum(map(bool, filled)) // 2] if widest else 0
    candidates = [i for i, count in enumerate(filled) if count > usual / 2]
    for this, following in pairwise(candidates):
        lacks_only_index = not cells[this][0] and filled[this] == filled[following] - 1
        is_words = not any(
            _NUMBER.fullmatch(cell) or cell[:1].isdigit() for cell in cells[following]
        )
        if lacks_only_index or filled[following] <= filled[this] or not is_words:
            return this
    return candidates[-1] if candidates else 0


def from_grid(
    name: str,
    header: Sequence[str | None],
    body: pl.DataFrame,
    lines: Array,
    notes: dict[str, str | int],
    numbers: Sequence[pl.Series] = (),
) -> Sheet:
    check_limit("columns", body.width, name)
    titles = [" ".join((cell or "").split()) for cell in header]
    titles += [""] * (body.width - len(titles))
    named = [title for title in titles if title.strip(",;")]
    if named and all(map(_NUMBER.fullmatch, named)) and not all(map(str.isdigit, named)):
        raise InputError(f"{name} has no header: row {notes['header_row']} holds only numbers.")
    columns, warnings = {}, []
    for i, (title, cells) in enumerate(zip(titles, body.get_columns(), strict=False)):
        if title.strip(",;"):
            if title in columns:
                raise InputError(f"{name} has two columns called '{title}'.")
            columns[title] = cells
        elif len(used := (cells.str.strip_chars(" \t,;") != "").arg_true()):
            if columns and i >= len(header):
                raise InputError(
                    f"{name}, row {lines[used[0]]}, has more cells than the header. "
                    "A separator inside a cell needs quotes around the cell."
                )
            warnings.append(f"{name}: column {i + 1} has no name, so it is left out.")
    sheet = Sheet(
        name,
        pl.DataFrame(columns),
        lines,
        notes,
        tuple(warnings),
        dict(zip(titles, numbers, strict=False)),
    )
    return _without_empty_rows(sheet)


def _without_empty_rows(sheet: Sheet) -> Sheet:
    empty = np.arange(sheet.frame.height)
    for cells in sheet.frame.get_columns():
        some = cells if len(empty) == len(cells) else cells.gather(empty)
        blank = some.str.strip_chars(" \t\xa0,;") == ""
        empty = empty[blank.fill_null(True).to_numpy()]
        if not len(empty):
            break
    if len(empty) == sheet.frame.height:
        raise InputError(f"{sheet.name} has no rows of data.")
    if not len(empty):
        return sheet
    kept = np.delete(np.arange(sheet.frame.height), empty)
    notes = sheet.notes | {"empty_rows": len(empty)}
    return replace(sheet, frame=sheet.frame[kept], lines=sheet.lines[kept], notes=notes)
