"""How a model reads its tables: with one fitted reader, and checks that each table still fits."""

import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any, ClassVar
from warnings import warn

import numpy as np
import polars as pl

from unfading.contract import Array, Learner
from unfading.data.inputs import TableRows
from unfading.errors import InputError, some_of
from unfading.features.leak_checks import suspect_inputs
from unfading.features.table_reader import Prose, TableReader
from unfading.features.text_embeddings import load_sentences
from unfading.readers.tables.columns import Cells, Table
from unfading.readers.tables.grid import Dialect, name_key
from unfading.readers.tables.supervised import Examples, named_columns
from unfading.streams.image_inputs import ImageSettings
from unfading.streams.stream import only_text_is_read
from unfading.updating.backbone_check import KnownBackbone, checked_probe
from unfading.updating.batches import BatchSettings, NewRows, refuse_settings


@dataclass
class TableReading(TableReader):
    """Empty until its first batch, which fixes the target and the inputs."""

    inputs: ClassVar[str] = "table"

    later_categories: dict[str, list[str]] = field(default_factory=dict)
    unused: list[str] | None = None  # the other columns so far, once those are known
    text_weights: str = ""
    text_probe: list[list[float]] | None = None
    last_learned: float = 0.0  # set as the model is loaded

    def rename(self, old: str, new: str) -> None:
        def now(name: str) -> str:
            return new if name == old else name

        if self.own_columns and old in self.columns:
            raise InputError(f"The estimator knows the column as '{old}'. Rename it in the data.")
        self.encoder = self.encoder.renamed(old, new)
        self.later_categories = {now(name): each for name, each in self.later_categories.items()}
        for names in (self.target, self.verbatim, self.text):
            names[:] = map(now, names)

    @property
    def categories(self) -> list[str]:
        return [name for name, holds in self.encoder.types.items() if holds == "text"]

    def retyped_since(self, old: "TableReading") -> list[str]:
        """Warnings of the columns that an earlier model read as categories, and this does not."""
        return [
            f"'{name}' was a column of categories, and is now read as a {holds}. To keep the "
            "categories, add --categories."
            for name, holds in self.encoder.types.items()
            if holds != "text" and name in old.categories
        ]

    def remembered_settings(self) -> dict[str, Any]:
        """Those that make a new model read as this one does. Types that were inferred are not."""
        settings: dict[str, Any] = {
            "target": self.target,
            "kind": self.kind,
            "features": self.own_columns if self.own_columns else self.columns,
            "categories": [name for name in self.categories if name not in self.verbatim],
            "text": self.text,
            "missing": self.missing,
        }
        if self.text_model:
            settings |= {"backbone": self.text_model, "text_prefix": self.text_prefix}
        return settings

    def to_learn(self, data: Any, settings: BatchSettings, learner: Learner, seed: int) -> NewRows:
        if self.text or settings.text:
            refuse_settings(settings, ImageSettings, "a table", "backbone", "backbone_device")
        else:
            refuse_settings(settings, ImageSettings, "a table without --text")
            if settings.text_prefix is not None:
                raise InputError("The setting 'text_prefix' has no meaning without --text.")
        is_encoded = not (learner.takes_columns() or learner.takes_raw_inputs())
        if settings.backbone and not is_encoded:
            raise InputError(f"{learner.name} gets the text as it is, so it takes no --backbone.")
        table, is_first = self.open(data, settings), not self.target
        if not is_first:
            self._check_columns(table, [*self.target, *self.columns])
            self._check_unchanged(table, settings)
        examples = self.examples(
            table, settings, "" if settings.hierarchy is None else "A hierarchy"
        )
        targets, cells, warnings = examples.targets, examples.cells, list(examples.warnings)
        held = settings.held_out(len(targets.known), seed)
        train = targets.known[~held]
        if settings.holdout == "last" and held.any():
            warnings += _out_of_date_order(table, train, targets.known[held])
        if is_first:
            if learner.takes_raw_inputs():
                warnings += only_text_is_read(list(examples.types))
                examples = _texts_alone(examples)
            warnings += suspect_inputs(examples, train) + _dates_as_inputs(examples)
            self.fit(examples, train, encodes=is_encoded)
            self.text_prefix = settings.text_prefix
        warnings += self._note_columns(table)
        if name := settings.backbone:  # a local model's folder may have moved
            self.text_model = str(Path(name).resolve()) if Path(name).is_dir() else name
            self.last_learned = np.inf
        if not self.own_columns:
            self.extend(examples, targets.known, may_grow=learner.can_add_inputs())
            taught = {name: column[train] for name, column in cells.items()}
            warnings += self.encoder.unfamiliar(taught, self.later_categories)
            self.later_categories = self.encoder.later_categories(taught, self.later_categories)
        if joined := [name for name in targets.classes or () if "|" in name or name[0] in "[{"]:
            warnings.append(f"learn takes one class a row, so '{joined[0]}' is a class of its own.")
        x = self._inputs(cells, examples.prose, table.rows, warnings, settings.backbone_device)
        if not self.own_columns:
            warnings += self.encoder.warnings(cells)
        y = targets.y[targets.known]
        y = y if targets.classes is None else np.array(targets.classes)[y]
        return NewRows(x[targets.known], y, held, warnings)

    def to_predict(self, data: Any, dialect: Dialect) -> tuple[Array | TableRows, pl.DataFrame]:
        """Inputs, and the rows that they came from."""
        table = self.open(data, dialect)
        self._check_columns(table, self.columns)
        cells, prose = self.cells(table)
        said = [] if self.own_columns else self.encoder.unfamiliar(cells, self.later_categories)
        x = self._inputs(cells, prose, table.rows, said)
        for message in (*table.sheets[0].warnings, *table.warnings, *said):
            warn(message, stacklevel=3)
        return x, table.sheets[0].frame

    def _inputs(
        self,
        cells: Mapping[str, Cells],
        prose: Prose,
        rows: int,
        warnings: list[str],
        device: str = "auto",
    ) -> Array | TableRows:
        if self.own_columns:
            return self.own_rows(cells, prose)
        if prose:
            model = load_sentences(self.text_model, device, self.text_prefix)
            known = KnownBackbone(self.text_probe, self.text_weights, self.last_learned)
            self.text_probe = checked_probe(model, known, warnings)
        return self.transform(cells, self.embed(prose, warnings, device), rows)

    def _new_columns(self, table: Table) -> list[str]:
        known = _keys([*self.columns, *self.target, *(self.unused or ())])
        return [name for name in table.names if name_key(name) not in known]

    def _check_columns(self, table: Table, needed: list[str]) -> None:
        lacking = [name for name in needed if not table.find(name)]
        if not lacking:
            return
        new, sheet = self._new_columns(table), table.sheets[0]
        sentences = [f"{sheet.name} lacks {some_of(map(repr, lacking))}, which the model needs."]
        if nearest := get_close_matches(lacking[0], new, n=1, cutoff=0):
            sentences.append(
                f"It has {some_of(map(repr, new))}, which the model does not know. If a column "
                f"was renamed, add --rename {shlex.quote(f'{lacking[0]}={nearest[0]}')}."
            )
        raise InputError(" ".join([*sentences, *sheet.warnings]))

    def _note_columns(self, table: Table) -> list[str]:
        new, known = self._new_columns(table), self.unused
        self.unused = new if known is None else known + new
        if known is None or not new:
            return []
        return [
            f"New columns, which the model cannot use: {some_of(map(repr, new), 12)}. To use "
            "them, start another model."
        ]

    def _check_unchanged(self, table: Table, settings: BatchSettings) -> None:
        inputs = _keys(self.columns)
        texts = _keys(name for name, each in self.encoder.types.items() if each == "text")
        target, features, drop, categories, text = (
            _keys(named_columns(table, getattr(settings, part)))
            for part in ("target", "features", "drop", "categories", "text")
        )
        differs = {
            "--target": bool(target) and target != _keys(self.target),
            "--kind": settings.kind not in (None, self.kind),
            "--features": bool(features) and features - drop | _keys(self.text) != inputs,
            "--text": bool(text) and text != _keys(self.text),
            "text_prefix": settings.text_prefix not in (None, self.text_prefix),
            "--drop": bool(drop & inputs),
            "--categories": bool(categories & inputs - texts),
        }
        changed = [flag for flag in differs if differs[flag]]
        if changed:
            raise InputError(
                f"{changed[0]} cannot change once a model exists: this one predicts "
                f"{some_of(self.target)} from {some_of(self.columns, 12)}. Start another model."
            )


def _texts_alone(examples: Examples) -> Examples:
    if not examples.prose:
        raise InputError("On a table, network=hf:NAME reads text. Name its column with --text.")
    return replace(examples, types={}, cells={}, order=list(examples.prose))


def _keys(names: Iterable[str]) -> set[str]:
    return {name_key(name) for name in names}


def _dates_as_inputs(examples: Examples) -> list[str]:
    return [
        f"The date '{name}' is an input. Predictions for later dates then extrapolate, and a bad "
        f"batch can hide from --max-drop behind its dates. Consider --drop {name}."
        for name, holds in examples.types.items()
        if holds == "date"
    ]


def _out_of_date_order(table: Table, train: Array, held: Array) -> list[str]:
    """Warns if the table has date columns, and the held-out rows are not the latest by any."""
    # A copy, so that a column which the model does not use settles none of its formats.
    table = Table(table.sheets, table.dialect, table.detected_formats)
    unsorted = []
    for name in table.names:
        try:
            if table.type_of(name) != "date":
                continue
            days = table.values(name, "date")
        except InputError:  # an unused column need not be readable
            continue
        latest_learned = np.nanmax(days[train], initial=-np.inf)
        if not (days[held] < latest_learned).any():
            return []
        unsorted.append(name)
    if not unsorted:
        return []
    return [
        f"--holdout last takes the rows at the end of the file, but by '{unsorted[0]}' they are "
        "not the latest. Sort the file by date first."
    ]
