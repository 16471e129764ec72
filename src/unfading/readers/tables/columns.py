"""What type each column is, and its values, read across all the sheets of a table."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Literal

import numpy as np
import polars as pl

from unfading.contract import Array
from unfading.data.label_sets import NUMBER
from unfading.data.text import WHOLE_NUMBER
from unfading.errors import InputError
from unfading.readers.tables import spellings
from unfading.readers.tables.conventions import (
    Readings,
    better_reading,
    date_readings,
    may_start_with_years,
    number_readings,
)
from unfading.readers.tables.grid import Dialect, Sheet, is_total_word

ColumnType = Literal["number", "date", "time", "text", "empty"]
Cells = Array | pl.Series  # numbers, or text
SAMPLE_ROWS = 2000
_WHAT: dict[ColumnType, str] = {"number": "a number", "date": "a date", "time": "a time of day"}


class UnreadableCell(InputError):
    """`fault` says which cell, without the advice, which is for a column of inputs."""

    def __init__(self, fault: str, advice: str = "") -> None:
        super().__init__(f"{fault} {advice}".strip())
        self.fault = fault


class Table:
    """Sheets one below the other. Each may be written in a dialect of its own."""

    def __init__(
        self,
        sheets: Sequence[Sheet],
        dialect: Dialect,
        detected_formats: dict[str, str] | None = None,
    ):
        """`detected_formats` were seen in earlier files, and settle an ambiguous column."""
        self.sheets, self.dialect, self.detected_formats = (
            list(sheets),
            dialect,
            dict(detected_formats or {}),
        )
        self.in_use: list[str] = []  # only these columns may settle how another is written
        self.point_columns: set[str] = set()  # that we wrote, so with decimal points
        self.warnings: list[str] = []
        self.names = list(sheets[0].frame.columns)
        self.type_of = cache(self._type_of)

    @property
    def starts(self) -> Array:
        return np.cumsum([0, *(sheet.frame.height for sheet in self.sheets)])

    @property
    def rows(self) -> int:
        return int(self.starts[-1])

    def leave_out_totals(self, column: str | None = None) -> None:
        """A last row that is called a total is one if `column` has the sum there, or nothing.

        So it is if the word stands among dates or numbers, and cannot be a name.
        """
        for i, sheet in enumerate(self.sheets):
            if sheet.ends_in_total():
                is_total = Table([sheet], self.dialect, self.detected_formats)._ends_in_sum(column)
                verdict = (
                    "is a total, so it is left out" if is_total else "may be a total, but is kept"
                )
                self.warnings.append(f"{sheet.name}: row {sheet.lines[-1]} {verdict}.")
                self.sheets[i] = sheet.without_last_row() if is_total else sheet

    def _ends_in_sum(self, column: str | None) -> bool:
        called = (c.name for c in self.sheets[0].frame if is_total_word(str(c[-1])))
        if any(self.type_of(name) != "text" for name in called):
            return True
        if column is None:
            return False
        last = self.texts(column)[-1]
        if last is None or is_total_word(last):
            return True
        if self.type_of(column) != "number":
            return False
        self.in_use = self.names  # a misreading could only keep the row, with a warning
        values = self.values(column)
        return bool(np.isclose(np.nansum(values[:-1]), values[-1], rtol=1e-3))

    def target_numbers(self, columns: Sequence[str]) -> list[Array] | None:
        """The columns' values, or None if any of them is text."""
        if any(self.type_of(column) == "text" for column in columns):
            return None
        try:
            return [self.values(column) for column in columns]
        except UnreadableCell as error:
            raise InputError(f"{error.fault} For classes, add --kind classification.") from None

    def is_numeric(self, column: str) -> bool:
        return bool(self.texts(column, verbatim=True).str.contains(f"^{NUMBER}$").all())

    def find(self, column: str) -> str | None:
        return self.sheets[0].find(column)

    def require(self, column: str) -> str:
        return self.sheets[0].require(column)

    def where(self, row: int, column: str) -> str:
        number = int(np.searchsorted(self.starts, row, side="right")) - 1
        return self.sheets[number].where(row - self.starts[number], column)

    def _type_of(self, column: str) -> ColumnType:
        """The type of most cells, so that a stray word is an error and not a new category."""
        votes: Counter[ColumnType] = Counter()
        filled = 0
        for sheet in self.sheets:
            cells = sheet.frame[sheet.require(column)].drop_nulls()
            if cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Object):
                raise InputError(
                    f"{sheet.name}: the column '{column}' holds {cells.dtype}. Add --drop {column}."
                )
            if holds := _stored_type(cells):
                size = min(len(cells.drop_nans() if cells.dtype.is_float() else cells), SAMPLE_ROWS)
                votes[holds], filled = votes[holds] + size, filled + size
                continue
            sample = cells.gather_every(len(cells) // SAMPLE_ROWS + 1)
            if self.dialect.missing or not _all_plain_numbers(sample):
                sample = self._cleaned(sample).drop_nulls()
            sample = sample if len(sample) else self._cleaned(cells).drop_nulls().head(SAMPLE_ROWS)
            votes.update(_votes(sample))
            filled += len(sample)
        if not filled:
            return "empty"
        best = max(_WHAT, key=lambda holds: votes[holds])
        return best if 2 * votes[best] >= filled else "text"

    def cells(self, types: Mapping[str, ColumnType], verbatim: Sequence[str]) -> dict[str, Cells]:
        found: dict[str, Cells] = {}
        for name, holds in types.items():
            if holds == "empty":
                found[name] = np.full(self.rows, np.nan)
            elif holds == "text":
                found[name] = self.texts(name, (), name in verbatim)
            else:
                found[name] = self.values(name, holds)
        return found

    def is_written_whole(self, column: str) -> bool:
        """Whether pandas and Polars would read the column as integers."""
        for sheet in self.sheets:
            cells = sheet.frame[sheet.require(column)]
            is_text = cells.dtype == pl.String
            if is_text and self._cleaned(cells).str.contains(r"^[+-]?\d{1,15}$").all():
                continue
            if not cells.dtype.is_integer():
                return False
        return True

    def texts(
        self,
        column: str,
        keep: tuple[str, ...] = (),
        verbatim: bool | None = None,
        codes: Collection[str] = (),
    ) -> pl.Series:
        """Null where missing. The spellings in `keep` are names here, not signs of a gap.

        3.0 is read as 3 unless `verbatim`, which a column is that holds more than numbers.
        The `codes` always stay as they are written.
        """
        verbatim = not self.is_numeric(column) if verbatim is None else verbatim
        parts = []
        for sheet in self.sheets:
            cells = sheet.frame[sheet.require(column)]
            if cells.dtype.is_nested():
                raise InputError(
                    f"{sheet.name}: the column '{column}' holds {cells.dtype}, not text."
                )
            text = self._cleaned(cells, keep)
            if not verbatim or cells.dtype.is_numeric():
                whole = text.str.replace(WHOLE_NUMBER, "${1}")
                text = text.zip_with(text.is_in(list(codes)), whole) if codes else whole
            text = text.str.normalize("NFC").str.replace_all("\xa0", " ")  # as `canonical` does
            parts.append(
                text.replace(
                    {w.title(): w for w in ("true", "false")} | {"TRUE": "true", "FALSE": "false"}
                )
            )
        return pl.concat(parts)

    def values(self, column: str, holds: ColumnType = "number") -> Array:
        """Numbers, days since 1970 or hours since midnight. NaN where missing."""
        parts = [self._values(sheet, sheet.require(column), holds) for sheet in self.sheets]
        values = np.concatenate([part.to_numpy() for part in parts])
        if holds == "number" and self.dialect.missing:
            signs = (
                pl.Series(self.dialect.missing).str.replace(",", ".").cast(pl.Float64, strict=False)
            )
            values[np.isin(values, signs.drop_nulls().to_numpy())] = np.nan
        if (too_large := np.abs(values) > 1e30).any():
            row = int(too_large.argmax())
            raise InputError(
                f"{self.where(row, column)}: {values[row]} is not finite, or is beyond 1e30."
            )
        return values

    def _cleaned(self, cells: pl.Series, keep: tuple[str, ...] = ()) -> pl.Series:
        text = cells.cast(pl.String).str.strip_chars()
        signs = {*spellings.MISSING} - {*keep} | {
            sign.strip().lower() for sign in self.dialect.missing
        }
        return pl.select(
            pl.when(~text.str.to_lowercase().is_in(list(signs))).then(text)
        ).to_series()

    def _values(self, sheet: Sheet, column: str, holds: ColumnType) -> pl.Series:
        cells = sheet.frame[column]
        if _stored_type(cells) == holds:
            return _stored_values(cells)
        if holds == "number" and (stored := sheet.stored_numbers(column)) is not None:
            written = pl.select(pl.when(stored.is_null()).then(cells).alias(column))
            texts = replace(sheet, frame=sheet.frame.with_columns(written), numbers={})
            return stored.fill_null(self._values(texts, column, holds))
        if holds == "number" and self._takes_points(sheet, cells):
            direct = cells.cast(pl.Float64, strict=False)
            rest = cells.filter(direct.is_null())
            if rest.is_empty() or self._cleaned(rest).is_null().all():
                return direct
        cells = self._cleaned(cells)
        if holds == "time":
            values = spellings.hours(cells)
        elif holds == "date":
            values = self._settle(sheet, column, cells, "dates", date_readings)
        else:
            values = self._settle(sheet, column, cells, "decimal", number_readings)
        if len(unread := (values.is_null() & cells.is_not_null()).arg_true()):
            fault = f"'{cells[unread[0]]:.60}' is not {_WHAT[holds]}"
            if len(unread) > 1:
                fault += f" (nor are {len(unread) - 1} more cells)"
            raise UnreadableCell(
                f"{sheet.where(unread[0], column)}: {fault}. Mend it, or give it to --missing if "
                "it marks a gap.",
                "--categories reads a column as text.",
            )
        return values

    def _takes_points(self, sheet: Sheet, cells: pl.Series) -> bool:
        """Whether a column that reads as plain numbers can only mean them."""
        if cells.name in self.point_columns:
            return True
        if cells.dtype != pl.String or self.dialect.decimal:
            return cells.dtype == pl.String and self.dialect.decimal == "point"
        if cells.head(100).str.contains(r"\.(\d{0,2}|\d{4,})$|\d{4}\.|^-?0?\.\d").any():
            return True
        return not cells.str.contains(".", literal=True).any()

    def _settle(
        self,
        sheet: Sheet,
        column: str,
        cells: pl.Series,
        flag: str,
        read: Callable[[pl.Series], Readings],
    ) -> pl.Series:
        """Choose between two conventions: by the flag, the column, or the rest of the table."""
        remembered = "year-first" if self.detected_formats.get(flag) == "year-first" else None
        chosen = getattr(self.dialect, flag)
        if chosen is None:
            chosen = remembered
        if chosen:
            return spellings.days(cells, chosen) if flag == "dates" else read(cells)[chosen]
        readings = read(cells)
        if (
            flag == "dates"
            and flag not in self.detected_formats
            and may_start_with_years(cells, readings)
        ):
            raise InputError(
                f"{sheet.name}, column '{column}': dates such as '{cells.drop_nulls()[0]}' may "
                "start with the year. Add --dates year-first, day-first or month-first."
            )
        if chosen := better_reading(readings):
            self.detected_formats[flag] = chosen
            return readings[chosen]
        first, second = readings.values()
        if not len(differing := first.ne_missing(second).arg_true()):
            return first
        chosen = self._custom(sheet, flag, read)
        if chosen is None:
            chosen = self.detected_formats.get(flag)
        is_plain = flag == "decimal" and not cells.str.contains(",").any()
        if is_plain and chosen != "comma" and sheet.notes.get("separator") != ";":
            return readings["point"]
        if chosen:
            self.warnings.append(
                f"{sheet.name}, column '{column}': '{cells[differing[0]]}' is read as with "
                f"--{flag} {chosen}, as other cells are written so."
            )
            return spellings.days(cells, chosen) if flag == "dates" else readings[chosen]
        ways = " or ".join(f"--{flag} {way}" for way in readings)
        raise InputError(
            f"{sheet.where(differing[0], column)}: '{cells[differing[0]]}' can be read in two "
            "ways, "
            f"and nothing in the data says which. Add {ways}."
        )

    def _custom(self, sheet: Sheet, flag: str, read: Callable[[pl.Series], Readings]) -> str | None:
        """What the other columns in use show, or else the other sheets of the same sort."""
        alike = [s for s in self.sheets if s.notes.get("separator") == sheet.notes.get("separator")]
        for sheets in ([sheet], alike):
            shown = set()
            used = (each.texts_only(name) for each in sheets for name in self.in_use)
            for cells in (cells for cells in used if cells is not None):
                sample = self._cleaned(
                    cells.gather_every(len(cells) // SAMPLE_ROWS + 1)
                ).drop_nulls()
                readings = read(sample)
                better = better_reading(readings)
                if better == "comma" and not sample.str.contains(",").any():
                    continue  # 410.520.630 is more often a code than a number
                if better and readings[better].count() > len(sample) / 2:
                    shown.add(better)
            if len(shown) == 1:
                return shown.pop()
        return None


def _all_plain_numbers(cells: pl.Series) -> bool:
    if cells.dtype != pl.String:
        return False
    return bool(np.isfinite(cells.cast(pl.Float64, strict=False).to_numpy()).all())


def _votes(sample: pl.Series) -> dict[ColumnType, int]:
    if _all_plain_numbers(sample):
        return {"number": len(sample)}
    is_number = pl.select(pl.coalesce(*number_readings(sample).values())).to_series().is_not_null()
    rest = sample.filter(~is_number & sample.str.contains(r"\d"))
    if not len(rest):
        return {"number": int(is_number.sum())}
    dates = max(values.count() for values in date_readings(rest).values())
    times = spellings.hours(rest).count()
    is_excel_time = rest.str.starts_with("1899-12-3").all()
    return {"number": int(is_number.sum()), "date": 0 if is_excel_time else dates, "time": times}


def _stored_type(cells: pl.Series) -> ColumnType | None:
    if cells.dtype.is_numeric() or cells.dtype == pl.Duration:
        return "number"
    if cells.dtype in (pl.Date, pl.Datetime):
        return "date"
    return "time" if cells.dtype == pl.Time else None


def _stored_values(cells: pl.Series) -> pl.Series:
    if cells.dtype == pl.Time:
        return cells.cast(pl.Int64) // 10**9 / 3600
    if cells.dtype == pl.Duration:
        return cells.dt.total_milliseconds() / 1000
    if cells.dtype.is_numeric():
        return cells.cast(pl.Float64)
    moments = cells.dt.replace_time_zone(None) if cells.dtype == pl.Datetime else cells
    seconds = moments.dt.epoch("s")
    return seconds // 86400 + seconds % 86400 / 86400
