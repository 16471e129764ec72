"""CSV and its relatives, in whatever encoding and with whatever separator."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice, zip_longest

import numpy as np
import polars as pl
from charset_normalizer import from_bytes

from unfading.data.limits import check_limit, check_memory
from unfading.data.text import from_csv_text
from unfading.errors import InputError
from unfading.readers.tables.grid import HEAD_ROWS, Dialect, Sheet, find_header, from_grid

SEPARATORS = ("\t", ";", ",", "|")
HEAD_BYTES = 2**20
_GUARDED = r"^''*[=+\-@\t\r]"
# Below this size, a file with quotes goes to the csv module, which forgives stray ones.
LARGE_BYTES = 2**24
# Left to choose among all encodings, the library misreads small Western tables.
NARROW, WIDE = ["utf_8", "cp1252"], ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]


def read_delimited(name: str, content: bytes, dialect: Dialect) -> Sheet:
    content, encoding = as_utf8(name, content, dialect.encoding)
    separator = {"tab": "\t", "comma": ",", "space": " "}.get(
        dialect.separator or "", dialect.separator
    )
    if hint := re.match(rb"sep=([ -~\t])\r?\n", content):  # Excel's own first line
        separator, content = separator or hint[1].decode(), b"\n" + content[hint.end() :]
    if separator is not None and (len(separator.encode()) != 1 or separator in '"\r\n'):
        raise InputError(f"The separator is one character, tab, comma or space, not '{separator}'.")
    if b"\n" not in content:
        content = content.replace(b"\r", b"\n")
    csv.field_size_limit(2**24)
    text = content[:HEAD_BYTES].decode(errors="ignore")
    try:
        separator = separator or _find_separator(text)
        head = _head(text, separator)
        header = dialect.header_row - 1 if dialect.header_row else find_header(head)
        if header >= len(head):
            raise InputError(f"{name} has no rows of data.")
        check_limit("columns", len(head[header]), name)
        body = _body(name, content, separator, head[: header + 1])
    except csv.Error as error:
        raise InputError(f"Cannot read {name} as a table: {error}.") from None
    notes: dict[str, str | int] = {
        "encoding": encoding,
        "separator": separator,
        "header_row": header + 1,
    }
    if re.search(_GUARDED.encode().removeprefix(b"^"), content):  # as `csv_text` writes formulas
        head[header] = [from_csv_text(title) for title in head[header]]
        body = pl.DataFrame([_unguarded(cells) for cells in body])
    return from_grid(name, head[header], body, header + 2 + np.arange(body.height), notes)


def _unguarded(cells: pl.Series) -> pl.Series:
    guarded = cells.filter(cells.str.contains(_GUARDED)).unique()
    if guarded.is_empty():
        return cells
    return cells.replace({text: from_csv_text(text) for text in guarded})


def as_utf8(name: str, content: bytes, encoding: str | None) -> tuple[bytes, str]:
    if encoding is None:
        allowed = WIDE if b"\0" in content else NARROW
        found = from_bytes(content, cp_isolation=allowed, preemptive_behaviour=False).best()
        if found is None:
            raise InputError(
                f"{name} is binary data, or text in neither UTF-8, UTF-16 nor Windows-1252. Save "
                "it as UTF-8, or name its encoding, as in --set encoding=cp1251."
            )
        encoding = found.encoding.replace("_", "-")
    try:
        content = content.decode(encoding).removeprefix("\ufeff").encode()
    except (UnicodeError, LookupError) as error:
        raise InputError(f"Cannot read {name} as {encoding}: {error}.") from None
    if b"\0" in content:
        raise InputError(f"{name} is not a text table: it holds binary data.")
    return content, encoding


def _reader(text: str, separator: str, strict: bool = False) -> Iterator[list[str]]:
    lines = io.StringIO(text, newline="")
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _head(text: str, separator: str) -> list[list[str]]:
    return list(islice(_reader(text, separator), HEAD_ROWS))


def _find_separator(text: str) -> str:
    """The one that gives rows of one width, from the earliest row on."""

    def evenness(separator: str) -> tuple[bool, int]:
        widths = [len(row) for row in _head(text, separator) if any(cell.strip() for cell in row)]
        usual = max(Counter(widths).items(), key=lambda item: item[::-1], default=(0, 0))[0]
        if usual < 2:
            return False, 0
        first = next(i for i, width in enumerate(widths) if width >= usual)
        even = sum(width == usual for width in widths[first + 1 :])
        return True, 2 * even - (len(widths) - first)

    best = max(SEPARATORS, key=evenness)
    return (
        best
        if evenness(best)[0]
        else next((s for s in SEPARATORS if s in text.partition("\n")[0]), ",")
    )


def _body(name: str, content: bytes, separator: str, above: list[list[str]]) -> pl.DataFrame:
    width = max(len(above[-1]), 1)
    check_memory(16 * width * content.count(b"\n") + 3 * len(content), name)
    is_plain = b'"' not in content or len(content) > LARGE_BYTES
    if is_plain and not any("\n" in cell or '"' in cell for row in above for cell in row):
        try:
            return pl.read_csv(
                content,
                has_header=False,
                separator=separator,
                skip_lines=len(above) - 1,
                infer_schema=False,
            )[1:]
        except pl.exceptions.PolarsError:
            pass  # the slow way below can name the row
    text = content.decode()
    rows = list(islice(_reader(text, separator), len(above), None))
    _check_quotes(name, text, separator, rows, len(above))
    check_limit("columns", max(map(len, rows), default=0), name)
    columns = list(zip_longest(*rows))
    columns += [(None,) * len(rows)] * (width - len(columns))
    return pl.DataFrame([pl.Series(str(i), cells, pl.String) for i, cells in enumerate(columns)])


def _check_quotes(name: str, text: str, separator: str, rows: list[list[str]], above: int) -> None:
    """A quote that is never closed swallows the rows after it."""
    broken = next((i for i, row in enumerate(rows) if any("\n" in cell for cell in row)), None)
    if broken is None:
        return
    spaced = re.sub(f'" +(?=[{re.escape(separator)}\r\n]|$)', '"', text)
    try:
        for _ in _reader(spaced, separator, strict=True):
            pass
    except csv.Error:
        raise InputError(
            f"{name}, row {above + broken + 1}, has a quote that is never closed."
        ) from None
