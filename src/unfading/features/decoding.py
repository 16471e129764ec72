"""Encoded rows as cells again, to float32's precision."""

import numpy as np
import polars as pl

from unfading.contract import Array
from unfading.features.encoder import Encoder, Feature
from unfading.readers.tables.columns import Cells


def decoded(encoder: Encoder, x: Array, embedded: int) -> tuple[dict[str, Cells], Array | None]:
    """The cells, and the `embedded` inputs of texts. Added inputs that `x` lacks are 0."""
    cells: dict[str, Cells] = {}
    start, first_added = 0, encoder.width + embedded
    x = np.pad(x, ((0, 0), (0, first_added + len(encoder.added) - x.shape[1])))
    for feature in encoder.features:
        own, start = x[:, start : start + feature.width], start + feature.width
        if feature.kind != "text":
            cells[feature.name] = _values(feature, own)
            continue
        names = np.full(len(x), None)
        for name, slots in feature.slots.items():
            names[own[:, slots].all(axis=1) & (own.sum(axis=1) == len(set(slots)))] = name
        for (column, name), slot in encoder.added_slots.items():
            if column == feature.name:
                names[x[:, first_added + slot] == 1] = name
        cells[feature.name] = pl.Series(feature.name, names.tolist(), pl.String)
    return cells, x[:, start:first_added] if first_added > start else None


def _values(feature: Feature, x: Array) -> Array:
    if feature.kind == "empty":
        return np.full(len(x), np.nan)
    parts = x[:, : len(feature.centre)] * np.array(feature.scale) + feature.centre
    values = parts[:, 0]
    if feature.kind == "date":
        values = np.round(values - parts[:, 3] / 24) if feature.has_trend else _some_day(parts)
        values = values + parts[:, 3].clip(min=0) / 24
    return np.where(x[:, -1] == 1, np.nan, values)


def _some_day(parts: Array) -> Array:
    """One with this weekday and month. The encoding keeps nothing else of the day."""
    month = np.round(np.arctan2(parts[:, 1], parts[:, 2]) * 6 / np.pi).astype(int) % 12
    first = month.astype("datetime64[M]").astype("datetime64[D]").astype(int)
    return np.asarray(first + (np.round(parts[:, 0]) - first - 3) % 7)
