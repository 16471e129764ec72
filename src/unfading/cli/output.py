"""Rows to a file in the format that its name gives, or as CSV to standard output."""

import sys
from warnings import warn

import polars as pl

from unfading.data.text import csv_text
from unfading.errors import InputError, some_of
from unfading.runtime.files import replacing, user_path, writable_folder, write_text


def check_rows_target(flag: str, out: str | None, *sources: object) -> None:
    """Before any work is done."""
    if not out:
        return
    path = user_path(out)
    if path.is_dir():
        raise InputError(f"{flag} needs the name of a file, but {out} is a folder.")
    if not path.exists():
        writable_folder(path.parent)
    if path.suffix.lower() in (".xlsx", ".json", ".tsv", ".gz", ".safetensors"):
        raise InputError(f"{flag} writes .csv, .parquet or .jsonl, so {out} would be misnamed.")
    for source in sources:
        read = user_path(str(source).partition("::")[0])
        if path.is_file() and read.is_file() and path.samefile(read):
            raise InputError(f"{flag} would overwrite the input, {read}. Choose another name.")


def write_rows(rows: pl.DataFrame, out: str | None) -> None:
    if out is None:
        sys.stdout.buffer.write(_as_csv(rows).encode())
        return
    path = user_path(out)
    if path.suffix.lower() == ".parquet":
        with replacing(path) as temporary:
            rows.write_parquet(temporary)
    else:
        write_text(path, rows.write_ndjson() if path.suffix.lower() == ".jsonl" else _as_csv(rows))


def _as_csv(rows: pl.DataFrame) -> str:
    columns, guarded = [], []
    for cells in rows:
        if not (
            cells.dtype.is_numeric() or cells.dtype in (pl.Date, pl.Datetime, pl.Time, pl.Boolean)
        ):
            given = [None if cell is None else str(cell) for cell in cells.to_list()]
            texts = [None if text is None else csv_text(text) for text in given]
            guarded += [cells.name] if texts != given else []
            cells = pl.Series(cells.name, texts, pl.String)
        columns.append(cells.alias(csv_text(cells.name)))
    if guarded:
        warn(
            f"In {some_of(map(repr, guarded))}, cells that a spreadsheet would run as formulas got "
            "a leading apostrophe. A .parquet or .jsonl file keeps them as they are.",
            stacklevel=2,
        )
    return pl.DataFrame(columns).write_csv()
