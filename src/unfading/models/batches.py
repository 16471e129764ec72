"""A batch of a user's data, read the way a saved model read its first."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from warnings import warn

import numpy as np
import polars as pl

from unfading.contract import Array
from unfading.core.hashing import generator
from unfading.core.inputs import ImageFiles
from unfading.errors import InputError, some_of
from unfading.features.encoder import Encoder, read_cells
from unfading.features.registry import is_patches, load_backbone
from unfading.features.suspects import suspect_inputs
from unfading.readers.images.folders import class_folders, images_in
from unfading.readers.tables.columns import Table
from unfading.readers.tables.grid import Dialect, name_key
from unfading.readers.tables.sheets import read_sheet
from unfading.readers.tables.supervised import (
    ColumnSettings,
    input_kinds,
    named_columns,
    read_targets,
)
from unfading.streams.assembly import SplitSettings
from unfading.streams.image_inputs import ImageSettings
from unfading.streams.stream import hold_out

MOST_HELD_ROWS = 2000


class BatchSettings(ColumnSettings, SplitSettings, ImageSettings):
    hierarchy: Any = None


@dataclass(frozen=True, eq=False)
class Batch:
    """`y` holds values, or class names. `reading` is all that is needed to read the next one."""

    x: Array
    y: Array
    held: Array
    reading: dict[str, Any]
    warnings: list[str] = field(default_factory=list)


def read_batch(
    data: Any, settings: BatchSettings, reading: dict[str, Any] | None, seed: int
) -> Batch:
    if _is_folder(data) if reading is None else "backbone" in reading:
        return _image_batch(data, settings, reading, seed)
    table = _table(data, settings, reading)
    if reading is None:
        kind = settings.kind or ("classification" if settings.hierarchy is not None else None)
        targets = read_targets(table, settings.target, kind)
        kinds = input_kinds(table, settings, targets.columns, None)
    else:
        _check_unchanged(table, settings, reading)
        targets = read_targets(table, reading["target"], reading["kind"])
        kinds = Encoder.from_json(reading["encoder"]).kinds
    held = _held(len(targets.known), settings, seed)
    cells, train = read_cells(table, kinds), targets.known[~held]
    warnings = [*table.sheets[0].warnings, *targets.warnings]
    if reading is None:
        warnings += suspect_inputs(kinds, cells, targets.y, train)
        reading = {
            "target": targets.columns,
            "kind": "regression" if targets.classes is None else "classification",
            "encoder": Encoder.fit(kinds, cells, train).to_json(),
        }
    encoder = Encoder.from_json(reading["encoder"])
    chosen = {key: getattr(settings, key) for key in ("dates", "decimal") if getattr(settings, key)}
    reading = reading | {"missing": list(table.dialect.missing), "habits": table.habits | chosen}
    learned = reading.get("later_categories", {})
    taught = {name: column[train] for name, column in cells.items()}
    warnings += encoder.unfamiliar(taught, learned)
    reading["later_categories"] = encoder.later_categories(taught, learned)
    y = targets.y[targets.known]
    y = y if targets.classes is None else np.array(targets.classes)[y]
    return Batch(
        encoder.encode(cells)[targets.known], y, held, reading, warnings + encoder.warnings(cells)
    )


def read_inputs(data: Any, dialect: Dialect, reading: dict[str, Any]) -> tuple[Array, pl.DataFrame]:
    """Inputs to predict on, and the rows that they came from."""
    if "backbone" in reading:
        path = Path(data).expanduser() if isinstance(data, str | Path) else Path("?")
        files = images_in(path) if path.is_dir() else [str(path)] * path.is_file()
        if not files:
            raise InputError(f"This model takes images, and there are none at {data}.")
        names = [str(Path(f).relative_to(path.absolute())) if path.is_dir() else f for f in files]
        return _features(files, reading)[0], pl.DataFrame({"file": names})
    table, encoder = _table(data, dialect, reading), Encoder.from_json(reading["encoder"])
    cells = read_cells(table, encoder.kinds)
    for message in (
        *table.sheets[0].warnings,
        *encoder.unfamiliar(cells, reading["later_categories"]),
    ):
        warn(message, stacklevel=3)
    return encoder.encode(cells), table.sheets[0].frame


def _is_folder(data: Any) -> bool:
    return isinstance(data, str | Path) and Path(data).expanduser().is_dir()


def _table(data: Any, dialect: Dialect, reading: dict[str, Any] | None) -> Table:
    earlier = reading or {}
    missing = tuple(dict.fromkeys([*earlier.get("missing", ()), *dialect.missing]))
    dialect = dialect.model_copy(update={"missing": missing})
    return Table([read_sheet(data, dialect)], dialect, earlier.get("habits"))


def _check_unchanged(table: Table, settings: BatchSettings, reading: dict[str, Any]) -> None:
    def keys(names: Any) -> set[str]:
        return {name_key(name) for name in names}

    kinds = Encoder.from_json(reading["encoder"]).kinds
    texts = keys(name for name, kind in kinds.items() if kind == "text")
    target, features, drop, categories = (
        keys(named_columns(table, getattr(settings, part)))
        for part in ("target", "features", "drop", "categories")
    )
    conflicts = {
        "--target": target and target != keys(reading["target"]),
        "--kind": settings.kind not in (None, reading["kind"]),
        "--features": features and features - drop != keys(kinds),
        "--drop": drop & keys(kinds),
        "--categories": categories & keys(kinds) - texts,
    }
    for flag in (flag for flag, differs in conflicts.items() if differs):
        raise InputError(
            f"{flag} cannot change once a model exists: this one predicts "
            f"{some_of(reading['target'])} from {some_of(kinds, 12)}. Start another model."
        )


def _held(rows: int, settings: BatchSettings, seed: int) -> Array:
    seed = seed if settings.split_seed is None else settings.split_seed
    share = min(settings.test_share, MOST_HELD_ROWS / rows)
    return hold_out(rows, share, settings.holdout == "last", generator(seed, "held-out rows"))


def _image_batch(
    data: Any, settings: BatchSettings, reading: dict[str, Any] | None, seed: int
) -> Batch:
    classes = class_folders(Path(data).expanduser()) if _is_folder(data) else {}
    if not classes:
        raise InputError(
            f"{data} needs one folder of images for each class. Give tables one file at a time."
        )
    given = {"backbone": settings.backbone, "image_size": settings.image_size}
    if settings.backbone and not is_patches(settings.backbone) and Path(settings.backbone).is_dir():
        given["backbone"] = str(Path(settings.backbone).resolve())
    if reading is None and not settings.backbone:
        raise InputError("A model of images needs --backbone: patches, or a pretrained model.")
    if reading and settings.image_size not in (None, reading["image_size"]):
        raise InputError("image_size cannot change once a model exists. Start another model.")
    reading = (reading or given | {"kind": "classification"}) | {
        k: v for k, v in given.items() if v
    }
    x, weights = _features([file for files in classes.values() for file in files], reading)
    y = np.repeat(list(classes), [len(files) for files in classes.values()])
    held = np.concatenate([_held(len(files), settings, seed) for files in classes.values()])
    return Batch(x, y, held, reading | {"weights": weights})


def _features(files: list[str], reading: dict[str, Any]) -> tuple[Array, str]:
    backbone = load_backbone(reading["backbone"], reading["image_size"])
    weights = backbone.identity.partition("-")[0]
    if reading.get("weights", weights) != weights:
        raise InputError(
            f"The backbone {reading['backbone']} is not the one this model was made with."
        )
    return backbone.features(ImageFiles.of(files)), weights
