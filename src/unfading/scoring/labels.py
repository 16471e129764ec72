"""Scoring a table of predicted label sets."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from unfading.contract import Array
from unfading.data.text import look_alikes
from unfading.errors import InputError, some_of
from unfading.metrics.classes import class_scores
from unfading.metrics.kinds import CLASS
from unfading.metrics.metric import Answers, Metric
from unfading.metrics.mistakes import parents_in
from unfading.metrics.scores import indicators, label_scores
from unfading.readers.tables.columns import Table
from unfading.readers.tables.label_cells import LabelSets
from unfading.scoring.chosen_scores import ChosenScores
from unfading.scoring.reading import (
    class_numbers,
    kind_of_labels,
    read_labels,
    with_ancestors,
    with_scores,
)
from unfading.scoring.stages import Stages, early_warning, rows_by_stage
from unfading.settings.base import plain


def score_labels(
    table: Table,
    pair: tuple[str, str],
    id_column: str | None,
    stages: Stages | None,
    hierarchy: Any,
    metrics: dict[str, Metric],
) -> dict[str, Any]:
    """`pair` names the columns of the truth and of the predictions."""
    names = [*pair, *filter(None, [table.find("known")])]
    gold, pred, *known = read_labels([(table, name) for name in names], metrics, hierarchy)
    if not any(gold.sets):
        raise InputError(f"{table.sheets[0].name}: the column '{pair[0]}' has no labels.")
    if hierarchy is not None and stages is not None:
        raise InputError("With stages, the truth lists the labels known by then. Drop --hierarchy.")
    file = _LabelFile(table, pair[1], id_column, with_ancestors(gold, hierarchy), pred, metrics)
    return _without_stages(file) if stages is None else _by_stage(file, stages, known)


@dataclass(frozen=True, eq=False)
class _LabelFile:
    table: Table
    pred_column: str
    id_column: str | None
    gold: LabelSets
    pred: LabelSets
    metrics: dict[str, Metric]

    def answers(self, rows: Array, number: dict[str, int]) -> Answers:
        plain = Answers(
            self.gold.matrix(rows, number), self.pred.matrix(rows, number), tuple(number)
        )
        return with_scores(plain, (self.table, self.pred_column), self.gold, rows, self.metrics)


def _without_stages(file: _LabelFile) -> dict[str, Any]:
    table, gold, pred = file.table, file.gold, file.pred
    kind = kind_of_labels(gold, pred)
    rows = _once_each(table, file.id_column, np.arange(table.rows), gold, pred)[0]
    number = class_numbers(gold.labels(rows) + pred.labels(rows), table.rows)
    answers, chosen = file.answers(rows, number), ChosenScores(file.metrics, kind, list(number))
    metrics = label_scores(answers.truth, answers.predictions)
    scores: dict[str, Any] = {"score": "pw_js", "kind": kind.name, "metrics": metrics}
    if kind is CLASS:
        final, recall = class_scores(answers.truth, answers.predictions)
        scores["metrics"] |= plain(final)
        scores["label_scores"] = {"class_recall": plain(dict(zip(number, recall, strict=True)))}
    chosen.record(answers)
    return chosen.add_to(scores | {"warnings": _label_warnings(gold, pred, rows)})


def _by_stage(file: _LabelFile, stages: Stages, listed: list[LabelSets]) -> dict[str, Any]:
    """`listed` holds the column that lists the classes taught, if the table has one."""
    table, gold, pred = file.table, file.gold, file.pred
    kind = kind_of_labels(gold, pred)
    by_stage = [(t, rows[stages.task[rows] <= t]) for t, rows in rows_by_stage(stages) if t >= 0]
    taught = [[n for side in (*listed, gold) for n in side.labels(rows)] for _, rows in by_stage]
    scored = np.concatenate([rows for _, rows in by_stage])
    in_order = [name for names in taught for name in names] + pred.labels(scored)
    number = class_numbers(in_order, max(len(rows) for _, rows in by_stage))
    known = np.maximum.accumulate(
        [max((number[n] + 1 for n in names), default=0) for names in taught]
    )
    parents = parents_in(indicators((gold.sets[i] for i in np.unique(gold.of_row[scored])), number))
    board = kind.scoreboard(stages.names, known.tolist(), parents, list(number))
    chosen, early = ChosenScores(file.metrics, kind, list(number)), 0
    for stage, rows in by_stage:
        once, position = _once_each(table, file.id_column, rows, gold, pred)
        answers = file.answers(once, number)
        # As in IIRC, classes that are taught only later are cut off.
        early += int(answers.predictions[:, known[stage] : known[-1]].sum())
        answers.predictions[:, known[stage] : known[-1]] = False
        board.record(stage, answers.truth, answers.predictions, position, stages.task[rows])
        chosen.record(answers)
    scores = chosen.add_to(board.fields() | {"kind": kind.name})
    if early:
        scores["warnings"].append(early_warning(early))
    scores["warnings"] += _label_warnings(gold, pred, scored)
    last = by_stage[-1][1]
    if not file.id_column and any(len(gold.sets[i]) > 1 for i in np.unique(gold.of_row[last])):
        scores["warnings"].append(
            "Without an id column, a sample that is listed under two tasks counts twice in "
            "R_j. --id names one."
        )
    if file.id_column and _gold_runs_ahead(table, file.id_column, gold, stages):
        scores["warnings"].append(
            "Samples come back in a later task with the gold they already had. If gold holds "
            "labels before their task, the earlier stages score too low."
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
