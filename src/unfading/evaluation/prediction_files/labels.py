"""Scoring a table of predicted label sets."""

import re
from typing import Any

import numpy as np
import polars as pl

from unfading.contract import Array
from unfading.core.label_sets import check_not_scores
from unfading.core.limits import check_limit, check_memory
from unfading.core.settings import plain
from unfading.core.text import look_alikes
from unfading.errors import InputError, some_of
from unfading.evaluation.prediction_files.stages import Stages, early_warning, rows_by_stage
from unfading.metrics.classes import class_scores
from unfading.metrics.kinds import CLASS, LABELS
from unfading.metrics.mistakes import parents_in
from unfading.metrics.scores import indicators, label_scores
from unfading.readers.tables.columns import Table
from unfading.readers.tables.label_cells import LabelSets, read_label_sets


def score_labels(
    table: Table, columns: dict[str, str | None], stages: Stages | None
) -> dict[str, Any]:
    parts = filter(None, (columns["gold"], columns["pred"], table.find("known")))
    gold, pred, listed = [*read_label_sets(table, *parts), None][:3]
    assert gold and pred
    check_not_scores(gold.sets, pred.sets)
    if not any(gold.sets):
        raise InputError(f"{table.sheets[0].name}: the column '{columns['gold']}' has no labels.")
    is_flat = all(len(each) == 1 for each in gold.sets) and all(len(each) < 2 for each in pred.sets)
    kind = CLASS if is_flat else LABELS
    if stages is None:
        rows = _once_each(table, columns["id"], np.arange(table.rows), gold, pred)[0]
        number = _numbered([gold.labels(rows), pred.labels(rows)], table.rows)
        metrics = label_scores(gold.matrix(rows, number), pred.matrix(rows, number))
        scores: dict[str, Any] = {"score": "pw_js", "kind": kind.name, "metrics": metrics}
        if kind is CLASS:
            final, recall = class_scores(gold.matrix(rows, number), pred.matrix(rows, number))
            scores["metrics"] |= plain(final)
            scores["label_scores"] = {"class_recall": plain(dict(zip(number, recall, strict=True)))}
        return scores | {"warnings": _label_warnings(gold, pred, rows)}

    by_stage = [(t, rows[stages.task[rows] <= t]) for t, rows in rows_by_stage(stages) if t >= 0]
    taught = [(listed.labels(rows) if listed else []) + gold.labels(rows) for _, rows in by_stage]
    scored = np.concatenate([rows for _, rows in by_stage])
    number = _numbered([*taught, pred.labels(scored)], max(len(rows) for _, rows in by_stage))
    known = np.maximum.accumulate(
        [max((number[n] + 1 for n in names), default=0) for names in taught]
    )
    parents = parents_in(indicators((gold.sets[i] for i in np.unique(gold.of_row[scored])), number))
    board = kind.scoreboard(stages.names, known.tolist(), parents, list(number))
    early = 0
    for stage, rows in by_stage:
        once, position = _once_each(table, columns["id"], rows, gold, pred)
        predicted = pred.matrix(once, number)
        # As in IIRC, classes that are taught only later are cut off.
        early += int(predicted[:, known[stage] : known[-1]].sum())
        predicted[:, known[stage] : known[-1]] = False
        board.record(stage, gold.matrix(once, number), predicted, position, stages.task[rows])
    scores = board.fields() | {"kind": kind.name}
    if early:
        scores["warnings"].append(early_warning(early))
    scores["warnings"] += _label_warnings(gold, pred, scored)
    last = by_stage[-1][1]
    if not columns["id"] and any(len(gold.sets[i]) > 1 for i in np.unique(gold.of_row[last])):
        scores["warnings"].append(
            "Without an id column, a sample that is listed under two tasks counts twice in "
            "R_j. --id names one."
        )
    if columns["id"] and _gold_runs_ahead(table, columns["id"], gold, stages):
        scores["warnings"].append(
            "Samples come back in a later task with the gold they already had. If gold holds "
            "labels before they are taught, the earlier stages score too low."
        )
    return scores


def _gold_runs_ahead(table: Table, column: str, gold: LabelSets, stages: Stages) -> bool:
    """A sample that joins a later task gains that task's label."""
    rows = pl.DataFrame(
        {"id": table.sheets[0].frame[column], "gold": gold.of_row, "stage": stages.stage}
    )
    learned = rows.filter(stages.task <= stages.stage)
    joining = rows.filter(stages.task == stages.stage).with_columns(pl.col("stage") - 1)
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
    names = {*gold.labels(rows), *pred.labels(rows)}
    warnings = look_alikes(names, "The table")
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
