"""A user's table as a stream."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from unfading.contract import Array
from unfading.data.inputs import TableRows
from unfading.data.label_sets import label_sets
from unfading.data.limits import check_limit
from unfading.errors import InputError, some_of
from unfading.features.leak_checks import leak_warnings, unfit_inputs
from unfading.features.table_reader import TableReader
from unfading.readers.hierarchies import read_hierarchy
from unfading.readers.tables.columns import Table
from unfading.readers.tables.periods import column_and_period, group_names, row_dates, time_column
from unfading.readers.tables.sources import read_sources
from unfading.readers.tables.supervised import ColumnSettings, Examples
from unfading.settings.base import checked_seed
from unfading.state.hashing import fingerprint
from unfading.streams.assembly import (
    RefinementSettings,
    class_warnings,
    in_task_order,
    label_tasks,
    refinement_tasks,
    rows_by_class,
    rows_by_group,
    split_tasks,
)
from unfading.streams.holdout import groupings_of
from unfading.streams.leaks import with_leak_warning
from unfading.streams.scenarios import in_scenario
from unfading.streams.stream import Labels, Stream, Task, kind_of


class TableSettings(ColumnSettings, RefinementSettings):
    task: str | None = None
    test: Any = None
    backbone: str | None = None
    backbone_device: str = "auto"
    text_prefix: str | None = None


def from_table(source: Any, seed: int = 0, **settings: Any) -> Stream:
    """A file, a folder of files, a pandas or Polars frame, or a Hugging Face data set.

    A list of those is one task each. The settings are the command line's: `target`, `task`,
    `features`, `drop`, `missing`, `test`, `hierarchy` and the others of `unfading list`.
    """
    return ParsedTable(source, **settings).stream(seed)


class ParsedTable:
    """A table that is read once, and split for each seed."""

    def __init__(self, source: Any, /, **settings: Any) -> None:
        self.settings = chosen = TableSettings.checked(settings, "a table")
        self.name = Path(source).absolute().name if isinstance(source, str | Path) else "table"
        self.warnings: list[str] = []
        train_sheets, test_sheets = read_sources(
            source, chosen.test, chosen, chosen.task is None, self.warnings
        )
        table = Table(train_sheets + test_sheets, chosen)
        column, period = column_and_period(table, chosen.task) if chosen.task else (None, None)
        self.hierarchy = None if chosen.hierarchy is None else read_hierarchy(chosen.hierarchy)
        self.reader = TableReader(text_model=chosen.backbone, text_prefix=chosen.text_prefix)
        known = self.hierarchy.parents if self.hierarchy else ()
        read = self.reader.examples(table, chosen, chosen.that_needs_classes(), column, known)
        # A user's estimator that takes the table's own columns chooses among them itself.
        self.own_examples, unfit = read, unfit_inputs(read, read.targets.known)
        empty = [name for name, holds in read.types.items() if holds == "empty"]
        self.examples = read.without([*unfit, *empty])
        self.warnings += unfit.values()
        said = len(table.warnings)
        targets, types = self.examples.targets, self.examples.types
        self.has_test, self.tasks = bool(test_sheets), None
        is_test = targets.known >= table.starts[len(train_sheets)]
        self.rows = targets.known[~is_test], targets.known[is_test]
        if column or len(train_sheets) > 1:
            self.tasks = _task_numbers(table, len(train_sheets), targets.known, chosen)
        elif not (targets.classes and (self.hierarchy or chosen.classes_per_task)):
            raise InputError(
                "Say what the tasks are: --task COLUMN (for dates, --task COLUMN:month), "
                "--hierarchy FILE, or a folder with one file a task."
            )
        self.warnings += self.examples.warnings + table.warnings[said:] + _ignored_columns(table)
        self.warnings += chosen.unused(bool(self.tasks), self.has_test)
        self.time = self.tasks[2] if self.tasks else None
        if self.time is not None and "holdout" not in chosen.model_fields_set:
            self.settings = chosen.model_copy(update={"holdout": "last"})
        elif self.time is None and chosen.holdout == "last":
            dates = row_dates(table)
            self.time = dates.get(time_column(dates) or "")
        self.sets = label_sets(targets.classes or [], "the target")
        if several := [
            text for text, own in zip(targets.classes or [], self.sets, strict=True) if len(own) > 1
        ]:
            if self.tasks is None:
                raise InputError(f"'{several[0]}' is several labels, so the rows need --task.")
            self.warnings.append(f"The target is read as sets of labels, such as '{several[0]}'.")
        self.warnings += class_warnings(self.hierarchy, sorted(set().union(*self.sets)))
        self.embedded, prose = None, self.examples.prose
        if chosen.backbone and not prose:
            raise InputError("On a table, --backbone embeds text. Name its column with --text.")
        if chosen.backbone:
            self.embedded = self.reader.embed(prose, self.warnings, chosen.backbone_device)
        self.origin = _origin(self.examples)
        self.notes = {
            "files": [{"name": s.name, "rows": s.frame.height, **s.notes} for s in table.sheets],
            "conventions": table.detected_formats,
            "target": targets.columns,
            "task": f"{column}:{period}" if period else column,
            "rows_without_target": table.rows - len(targets.known),
            "inputs": [
                {"name": name, "kind": types.get(name, "free text"), "missing": _missing(cells)}
                for name, cells in (self.examples.cells | prose).items()
            ],
            "unused": [
                name for name in table.names if name not in (*types, *prose, *targets.columns)
            ],
        }

    def stream(self, seed: int) -> Stream:
        examples, warnings = self.examples, list(self.warnings)
        y, tasks, labels = self._split(checked_seed(seed), warnings)
        reader = replace(self.reader)
        reader.fit(examples, tasks[0].train)
        for task in tasks[1:]:
            reader.extend(examples, task.train, may_grow=True)
        training = np.concatenate([task.train for task in tasks])
        warnings += leak_warnings(examples, np.unique(training) if labels else training)
        x = reader.transform(examples.cells, self.embedded, len(y))
        unencoded = tuple(examples.prose) if self.embedded is None else ()
        stream = Stream(
            self.name,
            x,
            y,
            tasks,
            labels,
            kind_of(labels).recipes["table"],
            int(seed),
            self.settings.as_json(),
            pretrained=self.embedded is not None,
            notes=self.notes,
            warnings=(*warnings, *reader.encoder.warnings(examples.cells)),
            inputs_id=self._own_rows().fingerprint() if unencoded else "",
            origin=self.origin,
            table=self._own_rows,
            unencoded=unencoded,
        )
        if not unencoded:  # without their text, rows would seem to be copies
            stream = with_leak_warning(stream, x)
        return in_scenario(stream, self.settings.scenario)

    def _own_rows(self) -> TableRows:
        reader = replace(self.reader)
        reader.fit(self.own_examples, self.rows[0], encodes=False)
        return reader.own_rows(self.own_examples.cells, self.own_examples.prose)

    def _split(
        self, seed: int, warnings: list[str]
    ) -> tuple[Array, tuple[Task, ...], Labels | None]:
        settings, (train, test) = self.settings, self.rows
        y, classes = self.examples.targets.y, self.sets
        if self.time is not None and settings.holdout == "last":
            train = train[np.argsort(self.time[train], kind="stable")]
        if self.tasks is None:
            names = list(dict.fromkeys(name for labels in classes for name in labels))
            number = np.array([names.index(labels[0]) if labels else -1 for labels in classes])[y]
            own, held = (
                rows_by_class(names, number, rows[number[rows] >= 0]) for rows in (train, test)
            )
            return refinement_tasks(
                own, held if self.has_test else None, self.hierarchy, settings, seed, len(y)
            )
        names, number, _ = self.tasks
        train_rows, test_rows = (rows_by_group(number, len(names), rows) for rows in (train, test))
        given_test, groupings = test_rows if self.has_test else None, groupings_of(self.examples)
        tasks = split_tasks(names, train_rows, given_test, settings, seed, self.time, groupings)
        if not classes:
            return np.nan_to_num(y), tuple(tasks), None
        assembled, more = label_tasks(tasks, y, classes, self.hierarchy)
        warnings += more
        return assembled


def _task_numbers(
    table: Table, train_sheets: int, rows: Array, settings: TableSettings
) -> tuple[list[str], Array, Array | None]:
    """The names of the tasks, each row's task, and each row's time if tasks go by date."""
    task = settings.task
    if task is None:
        if len(table.sheets) not in (train_sheets, 2 * train_sheets):
            raise InputError("Give one test file for each training file, or a --task column.")
        stems = [Path(sheet.name).stem for sheet in table.sheets[:train_sheets]]
        if len(set(stems)) < len(stems):
            stems = [sheet.name for sheet in table.sheets[:train_sheets]]
        sheet_of = np.repeat(np.arange(len(table.sheets)), np.diff(table.starts))
        if settings.task_order is None:
            return stems, sheet_of % train_sheets, None
        names = in_task_order(stems, settings.task_order)
        return names, np.array([names.index(stem) for stem in stems])[sheet_of % train_sheets], None

    cells, time = group_names(table, task)
    ordered = rows if time is None else rows[np.argsort(time[rows], kind="stable")]
    names = cells[ordered].drop_nulls().unique(maintain_order=True).to_list()
    if len(blank := cells[rows].is_null().arg_true()):
        where = table.where(int(rows[blank[0]]), column_and_period(table, task)[0])
        raise InputError(f"{where} is empty, so the row has no task.")
    check_limit("tasks", len(names), f"--task {task}", "For dates, add a period, such as :month.")
    names = in_task_order(names, settings.task_order)
    number = cells.cast(pl.Enum(names), strict=False).to_physical().fill_null(0).to_numpy()
    return names, number, time


def _origin(examples: Examples) -> str:
    """All the targets and a sample of the inputs are enough to tell data sets apart."""
    y = examples.targets.y
    columns = [cells[:: len(y) // 1000 + 1] for cells in (examples.cells | examples.prose).values()]
    samples = [each.to_list() if isinstance(each, pl.Series) else each for each in columns]
    return fingerprint(y, examples.targets.classes, *samples)


def _missing(column: Array | pl.Series) -> int:
    return column.null_count() if isinstance(column, pl.Series) else int(np.isnan(column).sum())


def _ignored_columns(table: Table) -> list[str]:
    later = (name for sheet in table.sheets[1:] for name in sheet.frame.columns)
    extra = [name for name in dict.fromkeys(later) if table.find(name) is None]
    return [f"Left out, as the first file lacks them: {some_of(extra)}."] if extra else []
