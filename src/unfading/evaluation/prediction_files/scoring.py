"""Scoring a table of predictions that any program made."""

from typing import TYPE_CHECKING, Any

import numpy as np

from unfading.core.settings import plain
from unfading.errors import InputError, some_of
from unfading.evaluation.prediction_files.labels import score_labels
from unfading.evaluation.prediction_files.stages import (
    Stages,
    complete_values,
    read_stages,
    rows_by_stage,
)
from unfading.metrics.scoreboard import ValueScoreboard
from unfading.metrics.scores import r2_by_group
from unfading.readers.tables.columns import Table
from unfading.readers.tables.grid import Dialect
from unfading.readers.tables.sheets import read_sheet
from unfading.result import FORMAT

if TYPE_CHECKING:
    from unfading.streams.stream import Stream


class ScoreSettings(Dialect):
    """Each of these names the column that plays that part."""

    y_true: str | None = None
    y_pred: str | None = None
    gold: str | None = None
    pred: str | None = None
    stage: str | None = None
    task_id: str | None = None
    id: str | None = None


def score_predictions(
    source: Any, *, stream: "Stream | None" = None, **settings: Any
) -> dict[str, Any]:
    """What `unfading score --json` prints, for a file or a frame.

    With a label `stream`, the truth is the stream's, and `stage`, `id` and `pred` are enough.
    """
    chosen = ScoreSettings.checked(settings, "score")
    table = Table([read_sheet(source, chosen, "the predictions")], chosen)
    columns = {
        part: table.require(name) if (name := getattr(chosen, part)) else table.find(part)
        for part in ScoreSettings.model_fields.keys() - Dialect.model_fields.keys()
    }
    value_pairs = _value_columns(table, columns)
    table.in_use = [name for pair in value_pairs for name in pair]
    if truth := next(filter(None, [*table.in_use, columns["gold"], columns["id"]]), None):
        table.leave_out_totals(truth)
    warnings = list(table.sheets[0].warnings)
    if stream is not None:
        from unfading.evaluation.prediction_files.benchmark import score_against

        if given := [c for c in ("y_true", "y_pred", "gold", "task_id") if getattr(chosen, c)]:
            raise InputError(f"With a stream the truth is the stream's, so {given[0]} is not used.")
        scores = score_against(stream, table, columns)
        return {
            "format": FORMAT,
            **scores,
            "warnings": warnings + table.warnings + scores["warnings"],
        }
    stages = read_stages(table, columns, warnings)
    if columns["gold"] and columns["pred"] and (chosen.gold or chosen.pred or not value_pairs):
        scores = score_labels(table, columns, stages)
    elif value_pairs:
        scores = _score_values(table, value_pairs, stages) | {"kind": "numbers"}
    else:
        raise InputError(
            f"{table.sheets[0].name} needs the columns y_true and y_pred, or gold and pred, "
            "but has "
            f"{some_of(table.names, 12)}. --y-true, --y-pred, --gold and --pred name others."
        )
    return {"format": FORMAT, **scores, "warnings": warnings + table.warnings + scores["warnings"]}


def _value_columns(table: Table, columns: dict[str, str | None]) -> list[tuple[str, str]]:
    if columns["y_true"] and columns["y_pred"]:
        return [(columns["y_true"], columns["y_pred"])]
    pairs: list[tuple[str, str]] = []
    while true := table.find(f"y_true_{len(pairs)}"):
        pairs.append((true, table.require(f"y_pred_{len(pairs)}")))
    return pairs


def _score_values(
    table: Table, pairs: list[tuple[str, str]], stages: Stages | None
) -> dict[str, Any]:
    truth = np.column_stack([table.values(true) for true, _ in pairs])
    has_truth = ~np.isnan(truth).any(axis=1)
    if stages is not None or not has_truth.any():
        has_truth[:] = True  # every stage must score the same rows
        truth = np.column_stack([complete_values(table, true) for true, _ in pairs])
    predicted = np.column_stack([complete_values(table, column) for _, column in pairs])
    truth, predicted = truth[has_truth], predicted[has_truth]
    if stages is None:
        r2 = plain(r2_by_group(truth, predicted, np.zeros(len(truth), dtype=np.int64), 1)[0])
        warnings = ["R² is undefined, because the truth is constant."] * (r2 is None)
        if dropped := int((~has_truth).sum()):
            warnings.append(
                f"Dropped {dropped:,} of {table.rows:,} rows, which have no true value."
            )
        return {"score": "r2", "metrics": {"r2": r2}, "warnings": warnings}
    board = ValueScoreboard(stages.names)
    for stage, rows in rows_by_stage(stages):
        board.record(stage, truth, predicted, rows, stages.task[rows])
    scores = board.fields()
    if scores["metrics"]["fwt"] is None and len(stages.names) > 1:
        scores["warnings"].append(
            "FWT is undefined: it needs each task's rows at stage -1 and just before it is learned."
        )
    return scores
