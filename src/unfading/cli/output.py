"""Rows as CSV, to a file or to standard output."""

import sys

import polars as pl

from unfading.data.text import csv_text
from unfading.errors import InputError
from unfading.runtime.files import user_path, writable_folder, write_text


def check_csv_target(flag: str, out: str | None, *sources: object) -> None:
    """Before any work is done."""
    if not out:
        return
    path = user_path(out)
    if path.is_dir():
        raise InputError(f"{flag} needs the name of a file, but {out} is a folder.")
    if not path.exists():
        writable_folder(path.parent)
    if path.suffix.lower() in (".xlsx", ".parquet", ".jsonl", ".tsv", ".safetensors"):
        raise InputError(f"{flag} is written as CSV, so {out} would be misnamed.")
    for source in sources:
        read = user_path(str(source).partition("::")[0])
        if path.is_file() and read.is_file() and path.samefile(read):
            raise InputError(f"{flag} would overwrite the input, {read}. Choose another name.")


def write_csv(rows: pl.DataFrame, out: str | None) -> None:
    columns = []
    for cells in rows:
        if not (
            cells.dtype.is_numeric() or cells.dtype in (pl.Date, pl.Datetime, pl.Time, pl.Boolean)
        ):
            texts = [None if cell is None else csv_text(str(cell)) for cell in cells.to_list()]
            cells = pl.Series(cells.name, texts, pl.String)
        columns.append(cells.alias(csv_text(cells.name)))
    text = pl.DataFrame(columns).write_csv()
    if out:
        write_text(user_path(out), text)
    else:
        sys.stdout.buffer.write(text.encode())
