"""Scoring a table of predictions that any program made."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from unfading.contract import Array
from unfading.errors import InputError, some_of
from unfading.limits import check_limit, check_memory
from unfading.metrics.mistakes import parents_in
from unfading.metrics.scoreboard import LabelScoreboard, Scoreboard, ValueScoreboard
from unfading.metrics.scores import indicators, label_scores, r2_by_group
from unfading.readers.columns import Table
from unfading.readers.grid import Dialect
from unfading.readers.label_cells import LabelSets, read_label_sets
from unfading.readers.sheets import read_sheet
from unfading.result import FORMAT
from unfading.settings import plain
from unfading.text import from_csv_text


class ScoreSettings(Dialect):
    """Each of these names the column that plays that part."""

    y_true: str | None = None
    y_pred: str | None = None
    gold: str | None = None
    pred: str | None = None
    stage: str | None = None
    task_id: str | None = None
    id: str | None = None


@dataclass(frozen=True, eq=False)
class _Grid:
    """Each row's stage and task, and the names of the tasks."""

    stage: Array
    task: Array
    names: list[str]


def score_predictions(source: Any, **settings: Any) -> dict[str, Any]:
    """What `unfading score --json` prints, for a file or a frame."""
    chosen = ScoreSettings.checked(settings, "score")
    table = Table([read_sheet(source, chosen, "the predictions")], chosen)
    columns = {
        part: table.require(name) if (name := getattr(chosen, part)) else table.find(part)
        for part in ScoreSettings.model_fields.keys() - Dialect.model_fields.keys()
    }
    warnings = list(table.sheets[0].warnings)
    grid = _grid(table, columns, warnings)
    value_pairs = _value_columns(table, columns)
    if columns["gold"] and columns["pred"] and (chosen.gold or chosen.pred or not value_pairs):
        scores = _score_labels(table, columns, grid)
    elif value_pairs:
        scores = _score_values(table, value_pairs, grid)
    else:
        raise InputError(
            f"{table.sheets[0].name} needs the columns y_true and y_pred, or gold and pred, "
            "but has "
            f"{some_of(table.names, 12)}. --y-true, --y-pred, --gold and --pred name others."
        )
    return {"format": FORMAT, **scores, "warnings": warnings + scores["warnings"]}


def _value_columns(table: Table, columns: dict[str, str | None]) -> list[tuple[str, str]]:
    if columns["y_true"] and columns["y_pred"]:
        return [(columns["y_true"], columns["y_pred"])]
    pairs: list[tuple[str, str]] = []
    while true := table.find(f"y_true_{len(pairs)}"):
        pairs.append((true, table.require(f"y_pred_{len(pairs)}")))
    return pairs


def _complete(table: Table, column: str) -> Array:
    values = table.values(column)
    if (gaps := np.isnan(values)).any():
        raise InputError(f"{table.where(int(gaps.argmax()), column)} is empty or NaN.")
    return values


def _whole(table: Table, column: str, least: int) -> Array:
    values = _complete(table, column)
    if (wrong := (values % 1 != 0) | (values < least)).any():
        row = int(wrong.argmax())
        raise InputError(
            f"{table.where(row, column)}: {values[row]:g} is not a whole number from {least} up."
        )
    check_limit("tasks", int(values.max()) + 1, f"Column '{column}'", "Tasks are numbered from 0.")
    return values.astype(np.int64)


def _grid(table: Table, columns: dict[str, str | None], warnings: list[str]) -> _Grid | None:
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
    stage = _whole(table, columns["stage"], -1)
    count = int(stage.max()) + 1
    if table.kind(columns["task_id"]) == "number":
        task = _whole(table, columns["task_id"], 0)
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
    present = np.zeros((count + 1, count), dtype=bool)
    present[stage, task] = True
    if len(gaps := np.argwhere(np.tril(~present[:-1]))):
        cells_named = some_of(f"stage {t} on task {j}" for t, j in gaps[:100].tolist())
        raise InputError(
            f"{table.sheets[0].name} has no rows for {cells_named}. Each stage needs every task "
            "learned so far; stages and tasks count from 0."
        )
    return _Grid(stage, task, names)


def _stages(grid: _Grid) -> list[tuple[int, Array]]:
    order = np.argsort(grid.stage, kind="stable")
    stages, starts = np.unique(grid.stage[order], return_index=True)
    return list(zip(stages.tolist(), np.split(order, starts[1:]), strict=True))


def _score_values(table: Table, pairs: list[tuple[str, str]], grid: _Grid | None) -> dict[str, Any]:
    truth = np.column_stack([table.values(true) for true, _ in pairs])
    has_truth = ~np.isnan(truth).any(axis=1)
    if grid is not None or not has_truth.any():
        has_truth[:] = True  # every stage must score the same rows
        truth = np.column_stack([_complete(table, true) for true, _ in pairs])
    predicted = np.column_stack([_complete(table, column) for _, column in pairs])
    truth, predicted = truth[has_truth], predicted[has_truth]
    if grid is None:
        r2 = plain(r2_by_group(truth, predicted, np.zeros(len(truth), dtype=np.int64), 1)[0])
        warnings = ["R² is undefined, because the truth is constant."] * (r2 is None)
        if dropped := int((~has_truth).sum()):
            warnings.append(
                f"Dropped {dropped:,} of {table.rows:,} rows, which have no true value."
            )
        return {"score": "r2", "metrics": {"r2": r2}, "warnings": warnings}
    board = ValueScoreboard(grid.names)
    for stage, rows in _stages(grid):
        board.record(stage, truth, predicted, rows, grid.task[rows])
    scores = board.fields()
    if scores["metrics"]["fwt"] is None and len(grid.names) > 1:
        scores["warnings"].append(
            "FWT is undefined: it needs each task's rows at stage -1 and just before it is learned."
        )
    return scores


def _score_labels(
    table: Table, columns: dict[str, str | None], grid: _Grid | None
) -> dict[str, Any]:
    gold, pred = (read_label_sets(table, columns[part] or part) for part in ("gold", "pred"))
    if grid is None:
        rows = _once_each(table, columns["id"], np.arange(table.rows), gold, pred)[0]
        number = _numbered([gold.labels(rows), pred.labels(rows)], table.rows)
        metrics = label_scores(gold.matrix(rows, number), pred.matrix(rows, number))
        return {"score": "pw_js", "metrics": metrics, "warnings": _label_warnings(gold, pred, rows)}

    stages = [(t, rows[grid.task[rows] <= t]) for t, rows in _stages(grid) if t >= 0]
    listed = read_label_sets(table, column) if (column := table.find("known")) else None
    taught = [(listed.labels(rows) if listed else []) + gold.labels(rows) for _, rows in stages]
    scored = np.concatenate([rows for _, rows in stages])
    number = _numbered([*taught, pred.labels(scored)], max(len(rows) for _, rows in stages))
    known = np.maximum.accumulate(
        [max((number[n] + 1 for n in names), default=0) for names in taught]
    )
    parents = parents_in(indicators((gold.sets[i] for i in np.unique(gold.of_row[scored])), number))
    board: Scoreboard = LabelScoreboard(grid.names, known.tolist(), parents)
    early = 0
    for stage, rows in stages:
        once, position = _once_each(table, columns["id"], rows, gold, pred)
        predicted = pred.matrix(once, number)
        # As in IIRC, classes that are taught only later are cut off.
        early += int(predicted[:, known[stage] : known[-1]].sum())
        predicted[:, known[stage] : known[-1]] = False
        board.record(stage, gold.matrix(once, number), predicted, position, grid.task[rows])
    scores = board.fields()
    if early:
        scores["warnings"].append(
            f"Ignored {early:,} predictions of classes before the stage that teaches them."
        )
    scores["warnings"] += _label_warnings(gold, pred, scored)
    last = stages[-1][1]
    if not columns["id"] and any(len(gold.sets[i]) > 1 for i in np.unique(gold.of_row[last])):
        scores["warnings"].append(
            "Without an id column, a sample that is listed under two tasks counts twice in "
            "R_j. --id names one."
        )
    if columns["id"] and _gold_runs_ahead(table, columns["id"], gold, grid):
        scores["warnings"].append(
            "Samples come back in a later task with the gold they already had. If gold holds "
            "labels before they are taught, the earlier stages score too low."
        )
    return scores


def _gold_runs_ahead(table: Table, column: str, gold: LabelSets, grid: _Grid) -> bool:
    """A sample that joins a later task gains that task's label."""
    rows = pl.DataFrame(
        {"id": table.sheets[0].frame[column], "gold": gold.of_row, "stage": grid.stage}
    )
    learned = rows.filter(grid.task <= grid.stage)
    joining = rows.filter(grid.task == grid.stage).with_columns(pl.col("stage") - 1)
    has_several = np.array([len(labels) > 1 for labels in gold.sets])
    unchanged = joining.join(learned, on=["id", "gold", "stage"], how="semi")
    return bool(has_several[unchanged["gold"].to_numpy()].any())


def _numbered(groups: list[list[str]], rows: int) -> dict[str, int]:
    number = {name: i for i, name in enumerate(dict.fromkeys(n for group in groups for n in group))}
    check_limit("classes", len(number), "The predictions")
    check_memory(6 * rows * len(number), f"Scoring {rows:,} rows of {len(number):,} classes")
    return number


def _once_each(
    table: Table, column: str | None, rows: Array, *sides: LabelSets
) -> tuple[Array, Array]:
    """One row for each sample, and where each of `rows` is among those."""
    if column is None:
        return rows, np.arange(len(rows))
    ids = table.sheets[0].frame[column].gather(rows).cast(pl.String).str.strip_chars()
    if len(blank := (ids.fill_null("") == "").arg_true()):
        raise InputError(f"{table.where(int(rows[blank[0]]), column)} is empty.")
    _, first, position = np.unique(
        ids.rank("dense").to_numpy(), return_index=True, return_inverse=True
    )
    for side in sides:
        if (differs := side.of_row[rows] != side.of_row[rows[first]][position]).any():
            i = int(differs.argmax())
            raise InputError(
                f"{table.where(int(rows[i]), column)}: the id '{ids[i]}' came before in this "
                "stage with "
                "other labels. An id names one sample across all tasks. If there are stages, "
                "name them with --stage."
            )
    return rows[first], position


def _label_warnings(gold: LabelSets, pred: LabelSets, rows: Array) -> list[str]:
    warnings, names = [], {*gold.labels(rows), *pred.labels(rows)}
    is_flat = all(len(labels) < 2 for side in (gold, pred) for labels in side.sets)
    for name in sorted(names) if is_flat else ():
        if names & set(re.split(r"\s*[,; ]\s*", name)) - {name}:
            warnings.append(
                f"'{name}' is read as one label. Join several with | or in a JSON list."
            )
            break
    if strangers := sorted(set(pred.labels(rows)) - set(gold.labels(rows))):
        warnings.append(
            f"Predicted but never in gold, so always wrong: {some_of(map(repr, strangers))}."
        )
    if empty := int(np.array([not labels for labels in gold.sets])[gold.of_row[rows]].sum()):
        warnings.append(f"{empty:,} rows have no gold label, and score 0.")
    return warnings
