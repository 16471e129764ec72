"""Excel's and LibreOffice's workbooks."""

import io
import re
import zipfile
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from unfading.data.limits import check_memory
from unfading.errors import InputError, first_line, unknown_name
from unfading.readers.tables.grid import HEAD_ROWS, Dialect, Sheet, find_header, from_grid


def read_workbook(name: str, content: bytes, dialect: Dialect) -> Sheet:
    import fastexcel

    def load(sheet: str, kind: Any) -> pl.DataFrame:
        return book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=kind).to_polars()

    try:
        _check_extent(name, content)
        book = fastexcel.read_excel(content)
        if dialect.sheet and dialect.sheet not in book.sheet_names:
            raise unknown_name("sheet", dialect.sheet, book.sheet_names, f" in {name}")
        sheets = [dialect.sheet] if dialect.sheet else book.sheet_names
        filled = [each for each in sheets if book.load_sheet(each, header_row=None).height]
        if not filled:
            raise InputError(f"{name} has no rows of data.")
        # As text, so that a stray word survives; as numbers too, because the text is rounded.
        texts, numbers = load(filled[0], "string"), load(filled[0], "float")
        # Text that looks like a number is read as a float too, but never as true or false.
        flags = load(filled[0], "boolean")
    except InputError:
        raise
    except BaseException as error:  # a damaged workbook can make the Rust reader panic
        if isinstance(error, KeyboardInterrupt):
            raise
        reason = first_line(error)
        raise InputError(f"Cannot read {name} as a workbook: {reason}") from None
    grid = pl.DataFrame([_exact(*pair) for pair in zip(texts, numbers, strict=True)])
    header = (
        dialect.header_row - 1 if dialect.header_row else find_header(grid.head(HEAD_ROWS).rows())
    )
    if header >= grid.height:
        raise InputError(f"{name} has no rows of data.")
    stored = [
        pl.select(pl.when(flag.is_not_null() & text.str.contains(r"\d")).then(number)).to_series()
        for text, number, flag in zip(texts, numbers, flags, strict=True)
    ]
    notes: dict[str, str | int] = {"sheet": filled[0], "header_row": header + 1}
    sheet = from_grid(
        name,
        grid.row(header),
        grid[header + 1 :],
        np.arange(header + 2, grid.height + 1),
        notes,
        stored,
    )
    if len(filled) == 1:
        return sheet
    warning = (
        f"{name} has {len(filled)} sheets, and only '{filled[0]}' is read. --sheet picks another."
    )
    return replace(sheet, warnings=(*sheet.warnings, warning))


def _check_extent(name: str, content: bytes) -> None:
    """The reader makes room for every cell up to the farthest, and aborts if there is none."""
    if not zipfile.is_zipfile(io.BytesIO(content)):
        return
    with zipfile.ZipFile(io.BytesIO(content)) as book:
        for part in (each for each in book.infolist() if "worksheets/" in each.filename):
            check_memory(part.file_size, f"Unpacking {name}")
            filled = re.findall(rb'<c r="([A-Z]+)(\d+)"[^>]*(?<!/)><[vif]', book.read(part))
            if filled:
                letters = max({each for each, _ in filled}, key=lambda each: (len(each), each))
                columns = sum((c - 64) * 26**i for i, c in enumerate(reversed(letters)))
                corner = f"{letters.decode()}{int(filled[-1][1])}"
                check_memory(
                    100 * columns * int(filled[-1][1]), f"{name}, with cells out to {corner},"
                )


def _exact(texts: pl.Series, numbers: pl.Series) -> pl.Series:
    is_rounded = (texts.cast(pl.Float64, strict=False) != numbers).fill_null(False)
    return numbers.cast(pl.String).zip_with(is_rounded, texts).alias(texts.name)
