"""Arrays that are kept in a temporary file, so that only the rows in use take memory."""

import mmap
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

ROWS_AT_ONCE = 256


class _Mapping(mmap.mmap):
    """Tells ours from a user's own, whose pages may hold changes."""


def on_disk(chunks: Iterable[NDArray[np.float32]], width: int, folder: Path) -> NDArray[np.float32]:
    """The chunks' rows as one read-only array. Its file has no name, and goes with it."""
    with tempfile.TemporaryFile(dir=folder) as file:
        for chunk in chunks:
            file.write(np.ascontiguousarray(chunk).data)
        file.flush()
        mapped = _Mapping(file.fileno(), 0, access=mmap.ACCESS_READ)
    return np.ndarray((len(mapped) // (4 * width), width), np.float32, mapped)


def rows_of(x: Any, rows: NDArray[Any]) -> Any:
    """`x[rows]`. Where `x` is on disk, the pages that were read are handed back as it goes."""
    mapped = getattr(x, "base", None)
    if not (isinstance(mapped, _Mapping) and hasattr(mmap, "MADV_DONTNEED")):
        return x[rows]
    taken = np.empty((len(rows), *x.shape[1:]), x.dtype)
    for start in range(0, len(rows), ROWS_AT_ONCE):
        part = slice(start, start + ROWS_AT_ONCE)
        taken[part] = x[rows[part]]
        mapped.madvise(mmap.MADV_DONTNEED)
    return taken
