"""Does a table still fit the model that reads it?"""

import shlex
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from unfading.contract import Learner
from unfading.errors import InputError, some_of
from unfading.readers.tables.columns import Cells, Table
from unfading.readers.tables.grid import name_key
from unfading.readers.tables.supervised import named_columns
from unfading.streams.image_inputs import ImageSettings
from unfading.updating.batches import BatchSettings, refuse_settings

if TYPE_CHECKING:
    from unfading.updating.table_reading import TableReading


def check_settings(
    reading: "TableReading", settings: BatchSettings, learner: Learner, is_encoded: bool
) -> None:
    if reading.text or settings.text:
        refuse_settings(settings, ImageSettings, "a table", "backbone", "backbone_device")
    else:
        refuse_settings(settings, ImageSettings, "a table without --text")
        if settings.text_prefix is not None:
            raise InputError("The setting 'text_prefix' has no meaning without --text.")
    if settings.backbone and not is_encoded:
        raise InputError(f"{learner.name} gets the text as it is, so it takes no --backbone.")


def check_columns(reading: "TableReading", table: Table, needed: list[str]) -> None:
    lacking = [name for name in needed if not table.find(name)]
    if not lacking:
        return
    new, sheet = new_columns(reading, table), table.sheets[0]
    sentences = [f"{sheet.name} lacks {some_of(map(repr, lacking))}, which the model needs."]
    if nearest := get_close_matches(lacking[0], new, n=1, cutoff=0):
        sentences.append(
            f"It has {some_of(map(repr, new))}, which the model does not know. If a column "
            f"was renamed, add --rename {shlex.quote(f'{lacking[0]}={nearest[0]}')}."
        )
    raise InputError(" ".join([*sentences, *sheet.warnings]))


def check_unchanged(reading: "TableReading", table: Table, settings: BatchSettings) -> None:
    inputs = name_keys(reading.columns)
    texts = name_keys(name for name, each in reading.encoder.types.items() if each == "text")
    target, features, drop, categories, text = (
        name_keys(named_columns(table, getattr(settings, part)))
        for part in ("target", "features", "drop", "categories", "text")
    )
    differs = {
        "--target": bool(target) and target != name_keys(reading.target),
        "--kind": settings.kind not in (None, reading.kind),
        "--features": bool(features) and features - drop | name_keys(reading.text) != inputs,
        "--text": bool(text) and text != name_keys(reading.text),
        "text_prefix": settings.text_prefix not in (None, reading.text_prefix),
        "--drop": bool(drop & inputs),
        "--categories": bool(categories & name_keys(reading.needed_columns()) - texts),
    }
    changed = [flag for flag in differs if differs[flag]]
    if changed:
        raise InputError(
            f"{changed[0]} cannot change once a model exists: this one predicts "
            f"{some_of(reading.target)} from {some_of(reading.columns, 12)}. "
            "--fresh builds it again."
        )


def check_filled(reading: "TableReading", table: Table, cells: Mapping[str, Cells]) -> None:
    """A column may be empty only if the model has learned from enough gaps to expect that."""
    empty = [
        name
        for name in reading.needed_columns()
        if gap_share(cells[name]) == 1 and reading.gaps.get(name, 0) ** table.rows < 0.001
    ]
    if empty:
        raise InputError(
            f"{table.sheets[0].name} has no value at all in {some_of(map(repr, empty))}, "
            "which the model needs."
        )


def new_columns(reading: "TableReading", table: Table) -> list[str]:
    known = name_keys([*reading.columns, *reading.target, *(reading.unused or ())])
    return [name for name in table.names if name_key(name) not in known]


def gap_share(cells: Cells) -> float:
    gaps = cells.null_count() if isinstance(cells, pl.Series) else np.isnan(cells).sum()
    return float(gaps / len(cells))


def name_keys(names: Iterable[str]) -> set[str]:
    return {name_key(name) for name in names}
