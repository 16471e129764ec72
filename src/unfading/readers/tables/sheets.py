"""Any supported file, folder or frame as sheets of cells."""

import gzip
import io
import json
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from unfading.data.limits import check_limit, check_memory
from unfading.data.text import natural_key
from unfading.errors import InputError, first_line
from unfading.readers.images.folders import is_hidden
from unfading.readers.tables.delimited import as_utf8, read_delimited
from unfading.readers.tables.grid import Dialect, Sheet
from unfading.readers.tables.spellings import are_successive, month_in
from unfading.readers.tables.workbooks import read_workbook
from unfading.runtime.files import user_path

DELIMITED, EXCEL = (".csv", ".tsv", ".tab"), (".xlsx", ".xlsm", ".xls", ".ods")
JSON_LINES, PARQUET = (".jsonl", ".ndjson"), (".parquet", ".pq")
_POLARS_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException, ValueError, OSError)


def table_files(folder: Path) -> list[Path]:
    """In natural order, so 2 comes before 10; or by the calendar if all name a month."""
    visible = [path for path in folder.iterdir() if path.is_file() and not is_hidden(path.name)]
    files = [
        path for path in visible if _suffix(path.name) in DELIMITED + EXCEL + JSON_LINES + PARQUET
    ]
    if not files:
        raise InputError(
            f"{folder} holds no CSV, TSV, Parquet, JSON Lines or Excel files, and no images."
        )
    files.sort(key=lambda path: (natural_key(path.name), path.name))
    months = {path: month for path in files if (month := month_in(path.name))}
    if len(months) < len(files):
        return files
    if max(months.values())[0] < 100 and not are_successive(list(months.values())):
        return sorted(files, key=lambda path: months[path][1])  # jan_15 is a day, not a year
    return sorted(files, key=months.__getitem__)


def _suffix(name: str) -> str:
    return Path(name.lower().removesuffix(".gz")).suffix


def read_sheet(source: Any, dialect: Dialect, name: str = "the table") -> Sheet:
    """A path, a pandas or Polars frame, a Hugging Face data set, columns or records."""
    if not isinstance(source, str | Path):
        return _typed(name, _as_polars(source), first_line=0)
    name = str(source)
    if "://" in name:
        return _remote(name)
    content, suffix = _content(user_path(name)), _suffix(name)
    if content.startswith(b"PAR1") or suffix in PARQUET:
        return _guarded(name, "Parquet", lambda: _parquet(name, content))
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")) or suffix in (".xlsx", ".xlsm"):
        return read_workbook(name, content, dialect)
    if suffix in (*JSON_LINES, ".json"):
        text = as_utf8(name, content, dialect.encoding)[0].rstrip()
        return _guarded(name, "JSON Lines", lambda: _json_rows(name, text))
    return read_delimited(name, content, dialect)


def _content(path: Path) -> bytes:
    try:
        check_memory(4 * path.stat().st_size, f"Reading {path}")
        content = path.read_bytes()
        if content.startswith(b"\x1f\x8b"):
            with gzip.open(io.BytesIO(content)) as packed:
                chunks = []
                while chunk := packed.read(2**26):
                    chunks.append(chunk)
                    check_memory(4 * 2**26 * len(chunks), f"Unpacking {path}")
            content = b"".join(chunks)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(
            f"Cannot read {path}: {getattr(error, 'strerror', None) or error}."
        ) from None
    if not content or content.isspace():
        raise InputError(f"{path} is empty.")
    return content


def _parquet(name: str, content: bytes) -> pl.DataFrame:
    table = pl.scan_parquet(io.BytesIO(content))
    cells = table.select(pl.len()).collect().item() * table.collect_schema().len()
    check_memory(24 * cells, f"Reading {name}")
    return table.collect()


def _json_rows(name: str, text: bytes) -> pl.DataFrame:
    is_array = text.lstrip().startswith(b"[")
    read: Any = pl.read_json if is_array else pl.read_ndjson
    with suppress(pl.exceptions.PolarsError):
        frame: pl.DataFrame = read(io.BytesIO(text), infer_schema_length=None)
        return frame
    # The slow way takes the NaN that Python writes, and can name a broken line.
    rows: list[Any] = []
    for number, line in enumerate([text] if is_array else text.splitlines()):
        try:
            rows += json.loads(line) if is_array else [json.loads(line)] if line.strip() else []
        except json.JSONDecodeError as error:
            raise InputError(
                f"{name}, line {number + error.lineno}, is not JSON: {error.msg}."
            ) from None
    if not all(isinstance(row, dict) for row in rows):
        raise InputError(f"{name} needs one JSON object for each row.")
    titles = dict.fromkeys(title for row in rows for title in row)
    return _as_polars({title: [row.get(title) for row in rows] for title in titles})


def _guarded(name: str, kind: str, read: Callable[[], pl.DataFrame]) -> Sheet:
    try:
        frame = read()
    except InputError:
        raise
    except (*_POLARS_ERRORS, RecursionError) as error:
        reason = first_line(error)
        raise InputError(f"Cannot read {name} as {kind}: {reason:.300}") from None
    return _typed(name, frame, first_line=1)


def _remote(address: str) -> Sheet:
    if not address.startswith("hf://"):
        raise InputError(
            f"Cannot read {address}: of addresses, only hf:// works. Download it first."
        )
    suffix = _suffix(address)
    if suffix in DELIMITED:
        separator = "," if suffix == ".csv" else "\t"
        return _guarded(
            address, "CSV", lambda: pl.read_csv(address, separator=separator, infer_schema=False)
        )
    if suffix in JSON_LINES:
        return _guarded(
            address, "JSON Lines", lambda: pl.read_ndjson(address, infer_schema_length=None)
        )
    return _guarded(address, "Parquet", lambda: pl.read_parquet(address))


def _typed(name: str, frame: pl.DataFrame, first_line: int) -> Sheet:
    check_limit("columns", frame.width, name)
    titles = [" ".join(title.split()) for title in frame.columns]
    if len(set(titles)) == len(titles):
        frame = frame.rename(dict(zip(frame.columns, titles, strict=True)))
    frame = frame.drop("__index_level_0__", strict=False)  # pandas' index, saved with its frame
    if frame.is_empty():
        raise InputError(f"{name} has no rows of data.")
    return Sheet(name, frame, first_line + np.arange(frame.height))


def _as_polars(source: Any) -> pl.DataFrame:
    if isinstance(source, pl.LazyFrame | pl.DataFrame):
        return source.lazy().collect()
    if hasattr(source, "features") and hasattr(source, "with_format"):
        return _from_data_set(source)
    if (
        isinstance(source, list | tuple)
        and source
        and all(isinstance(row, Mapping) for row in source)
    ):
        source = _as_columns(list(source))
    if not (isinstance(source, Mapping) or hasattr(source, "iloc")):
        raise InputError(
            f"A table is a path, a frame, a data set or records, not a {type(source).__name__}."
        )
    source = _with_named_index(source) if hasattr(source, "iloc") else _as_lists(source)
    try:
        return pl.DataFrame([_series(str(title), cells) for title, cells in source.items()])
    except (*_POLARS_ERRORS, TypeError) as error:
        raise InputError(f"Cannot read the table: {str(error).splitlines()[0]}") from None


def is_record(row: Any) -> bool:
    """A dictionary of columns has no scalar. A pandas row has names, but no `columns`."""
    if not isinstance(row, Mapping):
        return hasattr(row, "iloc") and not hasattr(row, "columns")
    return any(isinstance(cell, str) or not hasattr(cell, "__len__") for cell in row.values())


def is_list_of_tables(source: Any) -> bool:
    """Unlike a list of records, which is one table."""
    return isinstance(source, list | tuple) and not any(is_record(each) for each in source[:1])


def _with_named_index(frame: Any) -> Any:
    """A pandas index that has a name is a column, as it is in the frame's own CSV file."""
    if not hasattr(frame, "columns"):
        raise InputError("A table needs columns, but this is a pandas Series. Use .to_frame().")
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return frame.reset_index(level=named) if named else frame


def _as_lists(columns: Mapping[Any, Any]) -> Mapping[Any, Any]:
    """pandas' to_dict() gives {column: {row: value}}."""
    by_row = [cells for cells in columns.values() if isinstance(cells, Mapping)]
    if not by_row:
        for title, cells in columns.items():
            if isinstance(cells, str | bytes):
                raise InputError(f"The column '{title}' is one text. Give a list of cells.")
        return columns
    if len(by_row) < len(columns) or any(cells.keys() != by_row[0].keys() for cells in by_row):
        raise InputError("Cannot read the table: its columns do not have the same rows.")
    return {title: [cells[row] for row in by_row[0]] for title, cells in columns.items()}


def _as_columns(records: list[Mapping[Any, Any]]) -> dict[Any, list[Any]]:
    titles = dict.fromkeys(title for record in records for title in record)
    for number, record in enumerate(records):
        lacking = [title for title in titles if title not in record]
        if lacking:
            raise InputError(
                f"Record {number} lacks '{lacking[0]}', which others have. A gap is None."
            )
    return {title: [record[title] for record in records] for title in titles}


def _series(title: str, cells: Any) -> pl.Series:
    """Column by column, since Polars' own conversion from pandas needs pyarrow."""
    if getattr(getattr(cells, "dtype", None), "tz", None):
        cells = cells.dt.tz_localize(None)
    if isinstance(getattr(cells, "dtype", None), np.dtype) and cells.dtype.kind in "biufM":
        values = np.asarray(cells)
        return pl.Series(
            title, values.astype("datetime64[us]") if values.dtype.kind == "M" else values
        )
    if hasattr(cells, "isna"):
        cells = [
            None if is_missing else cell
            for cell, is_missing in zip(cells, cells.isna(), strict=True)
        ]
    cells = [None if type(cell).__name__ in ("NAType", "NaTType") else cell for cell in cells]
    types = {type(cell) for cell in cells} - {type(None)}
    if types == {int, float} and all(abs(cell or 0) < 2**53 or cell != cell for cell in cells):
        return pl.Series(title, cells, pl.Float64)
    if len(types) > 1 or any(each.__name__ in ("Period", "Interval", "UUID") for each in types):
        cells = [None if cell is None else str(cell) for cell in cells]
    return pl.Series(title, cells)


def _from_data_set(data_set: Any) -> pl.DataFrame:
    frame = pl.DataFrame(data_set.with_format("arrow")[:])
    for title, feature in data_set.features.items():
        if names := getattr(feature, "names", None):  # a ClassLabel is stored as numbers
            named = pl.col(title).replace_strict(dict(enumerate(names)), default=None)
            frame = frame.with_columns(named)
    return frame
