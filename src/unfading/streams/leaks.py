"""Test rows that were also trained on."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from zlib import crc32

import numpy as np

from unfading.contract import Array
from unfading.data.inputs import CHUNK_ROWS, ImageFiles, Inputs
from unfading.state.hashing import generator
from unfading.streams.stream import Stream

# Rows of columns with few values repeat by chance: a test row then as often as a training row.
FEW_VALUES, BEYOND_CHANCE = 50, 0.2
HARMLESS = 5e-4  # too few to show in the third decimal of an accuracy


def with_leak_warning(stream: Stream, inputs: Inputs) -> Stream:
    """`inputs` are the stream's own, or the images behind its features."""
    keys = _file_keys(inputs) if isinstance(inputs, ImageFiles) else _row_keys(np.asarray(inputs))
    keys = keys + _row_keys(stream.y, "targets")
    is_train, is_test = np.zeros((2, len(keys)), dtype=bool)
    for task in stream:
        is_train[task.train] = is_test[task.test] = True
    trained, counts = np.unique(keys[is_train], return_counts=True)
    twins = trained[trained.searchsorted(keys[is_test]) % len(trained)] == keys[is_test]
    by_chance = counts[counts > 1].sum() / counts.sum() + BEYOND_CHANCE
    if twins.mean() <= (by_chance if _is_coarse(inputs) and _is_coarse(stream.y) else HARMLESS):
        return stream
    warning = (
        f"{twins.sum():,} of the {len(twins):,} test rows equal a training row, in inputs and "
        "target. If they are copies, the scores are too high."
    )
    return replace(stream, warnings=(*stream.warnings, warning))


def _is_coarse(values: Inputs) -> bool:
    if len(values.shape) > 2:
        return False
    sample = np.sort(np.asarray(values[:: len(values) // 1000 + 1]), axis=0)
    return bool((np.diff(sample, axis=0) != 0).sum(axis=0).max() < FEW_VALUES)


def _row_keys(values: Array, purpose: str = "inputs") -> Array:
    """A random sum of each row's bits."""
    bits = np.ascontiguousarray(values).reshape(len(values), -1)
    bits = bits.view(np.uint32 if bits.itemsize % 4 == 0 else np.uint8)
    weights = generator(0, purpose).integers(2**64, size=bits.shape[1], dtype=np.uint64)
    return np.concatenate(
        [bits[i : i + CHUNK_ROWS] @ weights for i in range(0, len(bits), CHUNK_ROWS)]
    )


def _file_keys(images: ImageFiles) -> Array:
    """Only files that have the size of another are read."""
    files = [Path(path) for path in images.paths]
    sizes = [file.stat().st_size for file in files]
    count = Counter(sizes)
    sums = [crc32(f.read_bytes()) if count[n] > 1 else 0 for f, n in zip(files, sizes, strict=True)]
    return _row_keys(np.array([sizes, sums]).T)
