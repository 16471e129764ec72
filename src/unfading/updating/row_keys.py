"""Hashes by which a model knows its rows again, without keeping them."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from hashlib import blake2b
from pathlib import Path

import numpy as np
import polars as pl

from unfading.contract import Array
from unfading.readers.tables.columns import Cells
from unfading.state.hashing import fingerprint

FEWEST_ROWS = 20  # to tell how often values repeat


@dataclass(frozen=True, eq=False)
class RowKeys:
    """`hashes` has `inputs` and `target`, and `time` and `id` where the table has such columns."""

    hashes: dict[str, Array] = field(default_factory=dict)
    # How many rows would have a given row's inputs by chance, if the columns were independent.
    twins: float = math.inf

    @property
    def are_distinctive(self) -> bool:
        return self.twins < 0.01

    @classmethod
    def of_table(
        cls, inputs: Sequence[Cells | None], time: Array | None, ids: Sequence[Cells], rows: int
    ) -> "RowKeys":
        """An input of None keeps its place, but does not count."""
        columns = [np.zeros(rows, np.uint64) if c is None else _cell_hashes(c) for c in inputs]
        hashes = {"inputs": combined(columns)}
        if time is not None:
            hashes["time"] = _short(_bits(np.round(time * 86400)))
        if ids:
            exact = (_cell_hashes(c) if isinstance(c, pl.Series) else _bits(c) for c in ids)
            hashes["id"] = _short(combined(exact))
        chance = np.prod([_share_of_equal_pairs(each[:5000]) for each in columns])
        return cls(hashes, float(rows * chance) if rows >= FEWEST_ROWS else math.inf)

    @classmethod
    def of_files(cls, paths: Iterable[str]) -> "RowKeys":
        hashes = [digest(Path(path).read_bytes()) for path in paths]
        return cls({"inputs": np.array(hashes, dtype=np.uint64)}, twins=0)

    def __getitem__(self, rows: Array) -> "RowKeys":
        return replace(self, hashes={name: each[rows] for name, each in self.hashes.items()})

    def with_targets(self, y: Array, classes: Sequence[str]) -> "RowKeys":
        """A class goes by its number, which a renaming leaves as it is."""
        if y.ndim == 1:
            names, of_row = np.unique(y, return_inverse=True)
            number = {name: i for i, name in enumerate(classes)}
            target = np.array([number[name] for name in names.tolist()], np.uint32)[of_row]
        else:
            target = _short(combined(_cell_hashes(column) for column in y.T))
        return replace(self, hashes=self.hashes | {"target": target})

    def of(self, *parts: str) -> Array:
        return combined(self.hashes[part] for part in parts if part in self.hashes)

    @property
    def fingerprint(self) -> str:
        """The same in any order of the rows."""
        return fingerprint(np.sort(self.of("inputs", "target", "time")))


def first_copies(keys: RowKeys) -> Array:
    """Each row's first occurrence. Rows that are equal by chance each count as their own."""
    rows = keys.of("inputs", "target")
    _, first, of_row = np.unique(rows, return_index=True, return_inverse=True)
    if keys.are_distinctive and len(first) >= len(rows) / 4:
        return np.asarray(first[of_row])
    return np.arange(len(rows))


def combined(columns: Iterable[Array]) -> Array:
    """A missing cell adds nothing, so a column that fills later changes no earlier hash."""
    parts = [
        _mixed(column.astype(np.uint64) * np.uint64(2 * place + 1) + np.uint64(place))
        * (column != 0)
        for place, column in enumerate(columns)
    ]
    return np.asarray(np.sum(parts, axis=0, dtype=np.uint64))


def digest(content: bytes) -> int:
    return int.from_bytes(blake2b(content, digest_size=8).digest())


def _cell_hashes(cells: Cells) -> Array:
    """A number counts to float32's precision, so that CSV, Excel and Parquet files agree."""
    if not isinstance(cells, pl.Series):
        return _bits(cells.astype(np.float32))
    hashes = {text: digest(text.encode()) for text in cells.drop_nulls().unique()}
    return cells.replace_strict(hashes, default=0, return_dtype=pl.UInt64).fill_null(0).to_numpy()


def _bits(values: Array) -> Array:
    bits = (values.astype(np.float64) + 0.0).view(np.uint64)  # adding 0 turns -0 into 0
    return np.where(np.isnan(values), np.uint64(0), _mixed(bits + np.uint64(1)))


def _mixed(z: Array) -> Array:
    """SplitMix64's finaliser. Polars' own hashes may change with its version."""
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(z ^ (z >> np.uint64(31)))


def _short(hashes: Array) -> Array:
    return hashes.astype(np.uint32)


def _share_of_equal_pairs(hashes: Array) -> float:
    counts, rows = np.unique(hashes, return_counts=True)[1], len(hashes)
    return float((counts * (counts - 1)).sum() / (rows * (rows - 1))) if rows > 1 else 0.0
