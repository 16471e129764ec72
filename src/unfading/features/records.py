"""A few records encoded directly, where their cells leave nothing to be read or warned of."""

import re
from collections.abc import Sequence
from datetime import date, datetime
from typing import Any

import numpy as np

from unfading.contract import Array
from unfading.features.encoder import Encoder, Feature

_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d)?)?", re.ASCII)
_PLAIN_NUMBERS = (int, float, np.integer, np.floating)


def encode_records(
    encoder: Encoder, records: Sequence[Any], missing: Sequence[str]
) -> Array | None:
    """What the table reader would give, or None if any cell needs the full reader."""
    signs = {sign.strip().lower() for sign in missing}
    gaps = {float(s.replace(",", ".")) for s in signs if re.fullmatch(r"[-+]?\d+([.,]\d+)?", s)}
    if sum(bool(re.search(r"\d", sign)) for sign in signs) > len(gaps):  # such as 1e9, or a date
        return None
    x = np.zeros((len(records), encoder.width + len(encoder.added)), dtype=np.float32)
    for row, record in zip(x, records, strict=True):
        start = 0
        for feature in encoder.features:
            cell = record.get(feature.name, ...) if isinstance(record, dict) else ...
            if isinstance(cell, str) and cell.lower() in signs:
                return None
            if isinstance(cell, str) and (feature.name, cell) in encoder.added_slots:
                row[encoder.width + encoder.added_slots[feature.name, cell]] = 1
            elif not _encode(feature, cell, gaps, row[start : start + feature.width]):
                return None
            start += feature.width
    if len(records) > 1 and _has_empty_column(encoder, x):
        return None
    return x


def _has_empty_column(encoder: Encoder, x: Array) -> bool:
    ends = np.cumsum([feature.width for feature in encoder.features])
    is_filled = [feature.kind != "empty" for feature in encoder.features]
    return bool(x[:, ends[is_filled] - 1].all(axis=0).any())


def _encode(feature: Feature, cell: Any, gaps: set[float], into: Array) -> bool:
    is_number = isinstance(cell, _PLAIN_NUMBERS) and not isinstance(cell, bool)
    is_gap = is_number and feature.kind == "number" and (cell != cell or cell in gaps)
    if cell is None or is_gap or feature.kind == "empty":
        into[-1] = 1
    elif feature.kind == "number" and is_number and abs(cell) < 1e15:
        into[0] = min(max((float(cell) - feature.centre[0]) / feature.scale[0], -1e30), 1e30)
    elif feature.kind == "text" and isinstance(cell, str | int) and cell not in gaps:
        name = str(cell).lower() if isinstance(cell, bool) else str(cell)
        slots = feature.slots.get(name)
        into[list(slots or ())] = 1
        return slots is not None
    elif feature.kind == "date" and (days := _days(cell)) is not None:
        feature.encode(np.array([days]), into[None])
    else:
        return False
    return True


def _days(cell: Any) -> float | None:
    text = cell.isoformat() if isinstance(cell, date) else cell
    if not (isinstance(text, str) and _ISO_DATE.fullmatch(text)):
        return None
    try:
        since = datetime.fromisoformat(text) - datetime(1970, 1, 1)
    except ValueError:
        return None
    return since.days + since.seconds / 86400
