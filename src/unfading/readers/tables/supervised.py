"""Which columns of a table are the target and the inputs, and what the target is."""

import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import polars as pl
from pydantic import field_validator

from unfading.contract import Array
from unfading.data.label_sets import NUMBER, exact_codes
from unfading.errors import InputError, some_of
from unfading.metrics.kinds import CLASS, KindFlag, infer_kind
from unfading.readers.tables.columns import Cells, ColumnType, Table
from unfading.readers.tables.grid import Dialect
from unfading.readers.tables.spellings import MISSING


class ColumnSettings(Dialect):
    target: tuple[str, ...] = ()
    features: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    text: tuple[str, ...] = ()
    kind: KindFlag = None

    @field_validator("target", "features", "drop", "categories", "text", mode="before")
    @classmethod
    def _one_or_many_names(cls, value: object) -> object:
        return value if isinstance(value, list | tuple) else [value]


def named_columns(table: Table, names: Sequence[str]) -> list[str]:
    """`A,B` is two columns, unless one column has that very name."""
    split = [[name] if table.find(name) else name.split(",") for name in names]
    return list(dict.fromkeys(table.require(name.strip()) for names in split for name in names))


@dataclass(frozen=True, eq=False)
class Targets:
    """Values of shape (rows, targets), or each row's position in `classes`."""

    columns: list[str]
    y: Array
    classes: list[str] | None
    known: Array  # the rows that have a target
    warnings: list[str]


@dataclass(frozen=True, eq=False)
class Examples:
    """A table, parsed: its targets, and its inputs with their types."""

    targets: Targets
    types: dict[str, ColumnType]
    cells: dict[str, Cells]
    warnings: list[str]
    verbatim: list[str]  # the columns of text in which 250.0 is not 250
    prose: dict[str, pl.Series]  # the columns of free text, which are not among `cells`
    order: list[str]  # of all the inputs, as the table or --features has them
    whole: list[str]  # the columns that are written as whole numbers
    named: list[str]  # the inputs that the user asked for by name

    def without(self, names: Collection[str]) -> "Examples":
        return replace(
            self,
            types={name: holds for name, holds in self.types.items() if name not in names},
            cells={name: cells for name, cells in self.cells.items() if name not in names},
            order=[name for name in self.order if name not in names],
        )


def read_examples(
    table: Table,
    settings: ColumnSettings,
    *,
    needs_classes: str = "",
    task: str | None = None,
    types: dict[str, ColumnType] | None = None,
    verbatim: list[str] | None = None,
    classes: Collection[str] = (),
) -> Examples:
    """`task` is the column of tasks. `types`, `verbatim` and `classes` are a saved model's."""
    if not settings.target:
        raise InputError(
            f"Name the column to predict with --target. Columns: {some_of(table.names, 30)}."
        )
    columns = named_columns(table, settings.target)
    table.leave_out_totals(columns[0])
    prose = named_columns(table, settings.text)
    others = named_columns(table, settings.drop + settings.categories) if prose else []
    both = [name for name in prose if name in (*columns, *others)]
    if both:
        raise InputError(
            f"'{both[0]}' cannot be --text, and also the target, categories or dropped."
        )
    as_text = named_columns(table, settings.categories)
    is_first = types is None
    if types is None:
        types = _input_types(table, settings, columns, task, prose)
    filled = [name for name in types if types[name] == "empty" and _has_cells(table, name)]
    types = types | {name: "text" if name in as_text else table.type_of(name) for name in filled}
    table.in_use = [*columns, *(name for name in types if types[name] != "empty")]
    table.in_use += [task] if task else []

    def numbers() -> list[Array] | None:
        found = table.target_numbers(columns)
        return None if found is None else [np.column_stack(found)]

    inferred = infer_kind(settings.kind, numbers, needs_classes=needs_classes)
    has_classes = inferred.kind is CLASS
    if verbatim is None:
        texts = [name for name in types if types[name] == "text"]
        if has_classes:
            texts.append(columns[0])
        verbatim = [name for name in texts if not table.is_numeric(name)]
    verbatim = verbatim + [name for name in filled if types[name] == "text"]
    is_na_a_class = has_classes and _is_na_a_class(table, columns[0], as_text, classes)
    targets = _read_targets(table, columns, has_classes, verbatim, is_na_a_class, classes)
    cells = table.cells(types, verbatim)
    warnings = [warning for sheet in table.sheets for warning in sheet.warnings]
    warnings += [*dict.fromkeys(table.warnings), *inferred.warnings, *targets.warnings]
    features = named_columns(table, settings.features) if is_first else []
    order = [name for name in dict.fromkeys(features + table.names) if name in (*types, *prose)]
    new_numbers = (name for name in (types if is_first else filled) if types[name] == "number")
    whole = [name for name in new_numbers if table.is_written_whole(name)]
    return Examples(
        targets,
        types,
        cells,
        warnings,
        verbatim,
        prose_of(table, prose),
        order,
        whole,
        features + as_text,
    )


def _has_cells(table: Table, column: str) -> bool:
    return bool(table.find(column)) and table.type_of(column) != "empty"


def _is_na_a_class(table: Table, target: str, as_text: list[str], known: Collection[str]) -> bool:
    """NA is how R writes a gap, and also North America, Namibia and "not applicable"."""
    if "na" in (sign.strip().lower() for sign in table.dialect.missing):
        return False
    if target in as_text or "na" in (name.lower() for name in known):
        return True
    cells = table.texts(target, ("none", "na"), True)
    is_na = (cells.str.to_lowercase() == "na").fill_null(False)
    others = cells.filter(~is_na).drop_nulls()
    if not is_na.any() or others.str.contains(f"^({NUMBER}|true|false)$").all():
        return False
    raise InputError(
        f"{table.where(is_na.arg_true()[0], target)}: '{cells.filter(is_na)[0]}' may be a class or "
        f"a gap. For a class, add --categories {shlex.quote(target)}. For a gap, add --missing NA."
    )


def prose_of(table: Table, columns: Sequence[str]) -> dict[str, pl.Series]:
    """Only an empty cell is missing: "none" may well be what was said."""
    return {name: table.texts(name, tuple(filter(None, MISSING)), True) for name in columns}


def _read_targets(
    table: Table,
    columns: list[str],
    has_classes: bool,
    verbatim: list[str],
    is_na_a_class: bool,
    known: Collection[str],
) -> Targets:
    classes, warnings = None, []
    if has_classes:
        if len(columns) > 1:
            raise InputError("Several targets must all be numbers.")
        names = ("none", "na") if is_na_a_class else ("none",)
        written = table.texts(columns[0], names, verbatim=True)
        files = [
            set(written[a:b].drop_nulls().unique()) for a, b in pairwise(table.starts.tolist())
        ]
        codes = {*exact_codes(files), *known}
        cells = table.texts(columns[0], names, columns[0] in verbatim, codes)
        classes = cells.drop_nulls().unique().sort().to_list()
        y = cells.cast(pl.Enum(classes)).to_physical().cast(pl.Int64).fill_null(-1).to_numpy()
        has_target = y >= 0
    else:
        y = np.column_stack([table.values(column) for column in columns])
        has_target = ~np.isnan(y).any(axis=1)
    if not has_target.any():
        raise InputError(f"No row of {table.sheets[0].name} has a value for {some_of(columns)}.")
    if dropped := int((~has_target).sum()):
        warnings.append(f"Dropped {dropped:,} of {table.rows:,} rows, which have no target.")
    return Targets(columns, y, classes, np.flatnonzero(has_target), warnings)


def _input_types(
    table: Table,
    settings: ColumnSettings,
    targets: Sequence[str],
    task: str | None,
    prose: list[str],
) -> dict[str, ColumnType]:
    """Every column but the target and the task's, unless `features` lists them."""
    chosen = named_columns(table, settings.features)
    if both := [name for name in chosen if name in targets]:
        raise InputError(f"'{both[0]}' is the target, so it cannot be among the features.")
    clean_targets = [name for name in ["y_clean"] if list(targets) == ["y"]]  # ten-part's files
    if not chosen:
        chosen = [name for name in table.names if name not in (*targets, task, *clean_targets)]
    dropped, as_text = (
        named_columns(table, settings.drop),
        named_columns(table, settings.categories),
    )
    types = {name: table.type_of(name) for name in chosen if name not in dropped + prose}
    types |= {name: "text" for name in as_text if types.get(name, "empty") != "empty"}
    if set(types.values()) <= {"empty"} and not prose:
        raise InputError(f"{table.sheets[0].name} has no column left to predict from.")
    return types
