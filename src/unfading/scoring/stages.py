"""The stage and the task of each row in a table of predictions."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from unfading.contract import Array
from unfading.data.limits import check_limit
from unfading.data.text import from_csv_text
from unfading.errors import InputError, some_of
from unfading.readers.tables.columns import Table


@dataclass(frozen=True, eq=False)
class Stages:
    """Each row's stage and task, and the names of the tasks."""

    stage: Array
    task: Array
    names: list[str]


def complete_values(table: Table, column: str) -> Array:
    values = table.values(column)
    if (gaps := np.isnan(values)).any():
        raise InputError(f"{table.where(int(gaps.argmax()), column)} is empty or NaN.")
    return values


def whole_numbers(table: Table, column: str, least: int) -> Array:
    values = complete_values(table, column)
    if (wrong := (values % 1 != 0) | (values < least)).any():
        row = int(wrong.argmax())
        raise InputError(
            f"{table.where(row, column)}: {values[row]:g} is not a whole number from {least} up."
        )
    check_limit("tasks", int(values.max()) + 1, f"Column '{column}'", "Tasks are numbered from 0.")
    return values.astype(np.int64)


def read_stages(table: Table, columns: dict[str, str | None], warnings: list[str]) -> Stages | None:
    if not columns["stage"]:
        for name in filter(table.find, ("step", "after", "phase", "session", "task", "task_id")):
            warnings.append(
                f"There is a column '{name}' but no stage, so all rows are scored as one. "
                "--stage and --task-id name those columns."
            )
            break
        return None
    if not columns["task_id"]:
        raise InputError(
            f"{table.sheets[0].name} has stages, so it needs a task_id column, or --task-id."
        )
    stage = whole_numbers(table, columns["stage"], -1)
    count = int(stage.max()) + 1
    if table.type_of(columns["task_id"]) == "number":
        task = whole_numbers(table, columns["task_id"], 0)
        names = [str(number) for number in range(max(count, task.max() + 1))]
        if (titles := table.find("task")) and titles != columns["task_id"]:
            named = pl.DataFrame(
                {"number": task, "name": table.texts(titles, ("none", "na"))}
            ).unique()
            if named["number"].is_unique().all():
                for number, name in named.drop_nulls().rows():
                    names[number] = from_csv_text(name)
    else:
        cells = table.texts(columns["task_id"], ("none", "na"))
        if cells.has_nulls():
            raise InputError(
                f"{table.where(cells.is_null().arg_true()[0], columns['task_id'])} is empty."
            )
        names = cells[np.argsort(stage, kind="stable")].unique(maintain_order=True).to_list()
        task = cells.cast(pl.Enum(names)).to_physical().cast(pl.Int64).to_numpy()
        warnings.append(
            "Tasks have names, not numbers. They are taken as learned in the order "
            f"{some_of(names)}."
        )
    count = max(count, len(names))
    sizes = np.zeros((count + 1, count), dtype=np.int32)
    np.add.at(sizes, (stage, task), 1)
    if len(gaps := np.argwhere(np.tril(sizes[:-1] == 0))):
        cells_named = some_of(f"stage {t} on task {j}" for t, j in gaps[:100].tolist())
        raise InputError(
            f"{table.sheets[0].name} has no rows for {cells_named}. Each stage needs every task "
            "learned so far; stages and tasks count from 0."
        )
    for j, rows in enumerate(sizes.T):
        if len(differing := np.unique(rows[rows > 0])) > 1:
            warnings.append(
                f"Task {names[j]} has from {differing[0]:,} to {differing[-1]:,} rows at different "
                "stages. Rows that are left out, such as those with no prediction, change the "
                "scores. With --stream, the benchmark says which rows are due."
            )
            break
    return Stages(stage, task, names)


def early_warning(predictions: int) -> str:
    return f"Ignored {predictions:,} predictions of classes that had not been trained on yet."


def rows_by_stage(stages: Stages) -> list[tuple[int, Array]]:
    order = np.argsort(stages.stage, kind="stable")
    numbers, starts = np.unique(stages.stage[order], return_index=True)
    return list(zip(numbers.tolist(), np.split(order, starts[1:]), strict=True))
