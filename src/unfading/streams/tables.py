"""A user's table as a stream."""

import re
from collections.abc import Mapping
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from unfading.contract import Array
from unfading.core.limits import check_limit
from unfading.core.settings import checked_seed
from unfading.errors import InputError, some_of, unknown_name
from unfading.features.encoder import Encoder, read_cells
from unfading.features.suspects import suspect_inputs
from unfading.readers.hierarchies import read_hierarchy
from unfading.readers.tables.columns import Table
from unfading.readers.tables.grid import Sheet
from unfading.readers.tables.sheets import read_sheet, table_files
from unfading.readers.tables.supervised import ColumnSettings, Targets, input_kinds, read_targets
from unfading.streams.assembly import (
    RefinementSettings,
    class_warnings,
    label_tasks,
    refinement_tasks,
    rows_by_class,
    rows_by_group,
    split_tasks,
)
from unfading.streams.stream import Labels, Stream, Task, kind_of

PERIODS = {"year": "%Y", "quarter": "%Y-Q{}", "month": "%Y-%m", "week": "%G-W%V", "day": "%Y-%m-%d"}


class TableSettings(ColumnSettings, RefinementSettings):
    task: str | None = None
    test: Any = None


def from_table(source: Any, seed: int = 0, **settings: Any) -> Stream:
    """A file, a folder of files, a pandas or Polars frame, or a Hugging Face data set.

    A list of those is one task each. The settings are the command line's: `target`, `task`,
    `features`, `drop`, `missing`, `test`, `hierarchy` and the others of `unfading list`.
    """
    chosen, seed = TableSettings.checked(settings, "a table"), checked_seed(seed)
    train_sheets, test_sheets = _sheets(source, chosen)
    table = Table(train_sheets + test_sheets, chosen)
    kind = chosen.kind or ("classification" if chosen.hierarchy is not None else None)
    targets = read_targets(table, chosen.target, kind)
    if chosen.hierarchy is not None and targets.classes is None:
        raise InputError(
            "A hierarchy needs a target of classes, so it cannot go with --kind regression."
        )
    task_column, period = _task_column(table, chosen.task)
    kinds = input_kinds(table, chosen, targets.columns, task_column)
    warnings = [warning for sheet in table.sheets for warning in sheet.warnings] + targets.warnings

    y, tasks, labels = _tasks(table, len(train_sheets), targets, chosen, seed, warnings)
    cells = read_cells(table, kinds)
    encoder = Encoder.fit(kinds, cells, tasks[0].train)
    training = np.concatenate([task.train for task in tasks])
    training = np.unique(training) if labels else training
    warnings += suspect_inputs(kinds, cells, targets.y, training) + encoder.warnings(cells)
    warnings += _ignored_columns(table)
    notes = {
        "files": [{"name": s.name, "rows": s.frame.height, **s.notes} for s in table.sheets],
        "conventions": table.habits,
        "target": targets.columns,
        "task": chosen.task and ":".join(filter(None, (task_column, period))),
        "rows_without_target": table.rows - len(targets.known),
        "inputs": [
            {"name": name, "kind": kinds[name], "missing": _missing(column)}
            for name, column in cells.items()
        ],
        "unused": [name for name in table.names if name not in (*kinds, *targets.columns)],
    }
    recipe = kind_of(labels).recipes["table"]
    name = Path(source).absolute().name if isinstance(source, str | Path) else "table"
    x, recorded = encoder.encode(cells), chosen.as_json()
    return Stream(
        name, x, y, tasks, labels, recipe, seed, recorded, notes=notes, warnings=tuple(warnings)
    )


def _sheets(source: Any, settings: TableSettings) -> tuple[list[Sheet], list[Sheet]]:
    test = settings.test
    if isinstance(source, Mapping) and set(source) >= {"train", "test"} and test is None:
        source, test = source["train"], source["test"]  # a Hugging Face DatasetDict
    train_parts, test_parts = _parts(source), [] if test is None else _parts(test)
    if test is None and isinstance(source, str | Path) and Path(source).expanduser().is_dir():
        held = [part for part in train_parts if _is_split(part, "test")]
        if held and (kept := [part for part in train_parts if _is_split(part, "train")]):
            train_parts, test_parts = kept, held
    check_limit("tasks", len(train_parts), "The folder")
    return (
        [
            read_sheet(part, settings, str(i) if len(train_parts) > 1 else "the table")
            for i, part in enumerate(train_parts)
        ],
        [read_sheet(part, settings, "the test table") for part in test_parts],
    )


def _parts(source: Any) -> list[Any]:
    if (
        isinstance(source, str | Path)
        and "://" not in str(source)
        and Path(source).expanduser().is_dir()
    ):
        return table_files(Path(source).expanduser())
    if isinstance(source, list | tuple) and not source:
        raise InputError("The list of tables is empty.")
    return list(source) if isinstance(source, list | tuple) else [source]


def _is_split(path: Path, split: str) -> bool:
    return split in re.split(r"[^a-z]+", path.name.lower())


def _task_column(table: Table, task: str | None) -> tuple[str | None, str | None]:
    if task is None or table.find(task) or ":" not in task:
        return task and table.require(task), None
    column, _, period = task.rpartition(":")
    if period.lower() not in PERIODS:
        raise unknown_name("period", period, PERIODS)
    return table.require(column), period.lower()


def _tasks(
    table: Table,
    train_sheets: int,
    targets: Targets,
    settings: TableSettings,
    seed: int,
    warnings: list[str],
) -> tuple[Array, tuple[Task, ...], Labels | None]:
    is_test = targets.known >= table.starts[train_sheets]
    train, test = targets.known[~is_test], targets.known[is_test]
    has_test = train_sheets < len(table.sheets)
    hierarchy = None if settings.hierarchy is None else read_hierarchy(settings.hierarchy)
    classes = targets.classes or []
    warnings += class_warnings(hierarchy, classes)
    if settings.task is None and train_sheets == 1:
        if (hierarchy is None and settings.classes_per_task is None) or not classes:
            raise InputError(
                "Say what the tasks are: --task COLUMN (for dates, --task COLUMN:month), "
                "--hierarchy FILE, or a folder with one file a task."
            )
        by_class = [rows_by_class(classes, targets.y, rows) for rows in (train, test)]
        return refinement_tasks(
            by_class[0], by_class[1] if has_test else None, hierarchy, settings, seed, table.rows
        )

    names, number, time = _task_numbers(table, train_sheets, targets.known, settings.task)
    if time is not None and settings.holdout == "last":
        train = train[np.argsort(time[train], kind="stable")]
    train_rows, test_rows = (rows_by_group(number, len(names), rows) for rows in (train, test))
    tasks = split_tasks(names, train_rows, test_rows if has_test else None, settings, seed)
    if not classes:
        return np.nan_to_num(targets.y), tuple(tasks), None
    assembled, more = label_tasks(tasks, targets.y, [[name] for name in classes], hierarchy)
    warnings += more
    return assembled


def _task_numbers(
    table: Table, train_sheets: int, rows: Array, task: str | None
) -> tuple[list[str], Array, Array | None]:
    """The names of the tasks, each row's task, and each row's time if tasks go by date."""
    column, period = _task_column(table, task)
    if column is None:
        if len(table.sheets) not in (train_sheets, 2 * train_sheets):
            raise InputError("Give one test file for each training file, or a --task column.")
        stems = [Path(sheet.name).stem for sheet in table.sheets[:train_sheets]]
        if len(set(stems)) < len(stems):
            stems = [sheet.name for sheet in table.sheets[:train_sheets]]
        sheet_of = np.repeat(np.arange(len(table.sheets)), np.diff(table.starts))
        return stems, sheet_of % train_sheets, None

    time = table.values(column, "date") if period or table.kind(column) == "date" else None
    if time is None:
        cells = table.texts(column, keep=("none", "na"))
        names = cells[rows].drop_nulls().unique(maintain_order=True).to_list()
    else:
        day = pl.Series(np.floor(time)).fill_nan(None).cast(pl.Int64)
        named = {
            n: _period_name(n, period or "day") for n in day[rows].drop_nulls().unique().sort()
        }
        cells = day.replace_strict(named, default=None, return_dtype=pl.String)
        names = list(dict.fromkeys(named.values()))
    if len(blank := cells[rows].is_null().arg_true()):
        raise InputError(
            f"{table.where(int(rows[blank[0]]), column)} is empty, so the row has no task."
        )
    check_limit("tasks", len(names), f"--task {task}", "For dates, add a period, such as :month.")
    number = cells.cast(pl.Enum(names), strict=False).to_physical().fill_null(0).to_numpy()
    return names, number, time


def _period_name(day: int, period: str) -> str:
    moment = date(1970, 1, 1) + timedelta(days=day)
    return moment.strftime(PERIODS[period]).format((moment.month + 2) // 3)


def _missing(column: Array | pl.Series) -> int:
    return column.null_count() if isinstance(column, pl.Series) else int(np.isnan(column).sum())


def _ignored_columns(table: Table) -> list[str]:
    later = (name for sheet in table.sheets[1:] for name in sheet.frame.columns)
    extra = [name for name in dict.fromkeys(later) if table.find(name) is None]
    return [f"Left out, as the first file lacks them: {some_of(extra)}."] * bool(extra)
