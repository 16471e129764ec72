"""Scoring a table of predictions that any program made."""

from typing import TYPE_CHECKING, Any

import numpy as np

from unfading.errors import InputError, some_of
from unfading.metrics.chosen import Metrics, load_metrics
from unfading.metrics.kinds import NUMBERS
from unfading.metrics.metric import Answers, Metric
from unfading.metrics.scoreboard import ValueScoreboard
from unfading.metrics.scores import r2_by_group
from unfading.readers.tables.columns import Table
from unfading.result import FORMAT
from unfading.scoring.chosen_scores import ChosenScores
from unfading.scoring.labels import score_labels
from unfading.scoring.reading import (
    TRUTHS,
    PredictionSettings,
    check_decimal_mark,
    find_column,
    find_predictions,
    open_predictions,
    read_kind,
)
from unfading.scoring.stages import (
    Stages,
    complete_values,
    read_stages,
    rows_by_stage,
)
from unfading.settings.base import plain

if TYPE_CHECKING:
    from unfading.streams.stream import Stream


class ScoreSettings(PredictionSettings):
    """Each of these names the column that plays that part."""

    stage: str | None = None
    task_id: str | None = None


def score_predictions(
    source: Any, *, stream: "Stream | None" = None, metric: Metrics | None = None, **settings: Any
) -> dict[str, Any]:
    """What `unfading score --json` prints, for a file or a frame.

    With a label `stream`, the truth is the stream's, and `stage`, `id` and `pred` are enough.
    """
    chosen = ScoreSettings.checked(settings, "score")
    table = open_predictions(source, chosen, "the predictions")
    columns = {}
    for part in ("pred", "stage", "task_id", "id"):
        name = getattr(chosen, part)
        columns[part] = table.require(name) if name else table.find(part)
    warnings = list(table.sheets[0].warnings)
    if stream is None:
        scores = _score_file(table, chosen, columns, load_metrics(metric), warnings)
    else:
        from unfading.scoring.benchmark import score_against

        for part in ("target", "task_id", "kind", "hierarchy"):
            if getattr(chosen, part):
                raise InputError(f"With a stream the truth is the stream's, so {part} is not used.")
        table.leave_out_totals(columns["id"])
        scores = score_against(stream, table, columns, metric)
    said = dict.fromkeys([*warnings, *table.warnings, *scores["warnings"]])
    return {"format": FORMAT, **scores, "warnings": list(said)}


def _score_file(
    table: Table,
    chosen: ScoreSettings,
    columns: dict[str, str | None],
    metrics: dict[str, Metric],
    warnings: list[str],
) -> dict[str, Any]:
    pairs = _scored_columns(table, chosen)
    table.in_use += [name for pair in pairs for name in pair if name not in table.point_columns]
    table.leave_out_totals(pairs[0][0])
    stages = read_stages(table, columns, warnings)
    if len(pairs) > 1 and (chosen.kind == "classification" or chosen.hierarchy is not None):
        raise InputError("Several targets must all be numbers.")
    if len(pairs) == 1:
        inferred = read_kind([(table, name) for name in pairs[0]], chosen, metrics)
        warnings += inferred.warnings
        if inferred.kind is not NUMBERS:
            scores = score_labels(table, pairs[0], columns["id"], stages, chosen.hierarchy, metrics)
            if inferred.warnings and stages is None:  # they may be quantities after all
                scores["metrics"] |= _score_values(table, pairs, None, {})["metrics"]
            return scores
        check_decimal_mark((table, pairs[0][0]), (table, pairs[0][1]))
    return _score_values(table, pairs, stages, metrics) | {"kind": "numbers"}


def _scored_columns(table: Table, chosen: ScoreSettings) -> list[tuple[str, str]]:
    """For each target, the columns of its truth and of its predictions."""
    truth, prediction = chosen.target, chosen.pred
    several: list[tuple[str, str]] = []
    while true := table.find(f"y_true_{len(several)}"):
        several.append((true, table.require(f"y_pred_{len(several)}")))
    # A table may have both usual pairs. A flag of one of them chooses it.
    usual = [("y_true", "y_pred"), ("gold", "pred")]
    for usual_truth, usual_prediction in usual[::-1] if chosen.pred else usual:
        pair = truth if truth else usual_truth, prediction if prediction else usual_prediction
        if all(map(table.find, pair)):
            return [(table.require(pair[0]), table.require(pair[1]))]
        if several and not truth and not prediction:
            return several
    if not truth and not any(map(table.find, TRUTHS)):
        raise InputError(
            f"{table.sheets[0].name} needs the columns y_true and y_pred, or gold and pred, but "
            f"has {some_of(table.names, 12)}. --target and --pred name others."
        )
    truth = find_column(table, truth, TRUTHS, "--target")
    return [(truth, find_predictions(table, prediction, truth))]


def _score_values(
    table: Table, pairs: list[tuple[str, str]], stages: Stages | None, metrics: dict[str, Metric]
) -> dict[str, Any]:
    truth = np.column_stack([table.values(true) for true, _ in pairs])
    has_truth = ~np.isnan(truth).any(axis=1)
    if stages is not None or not has_truth.any():
        has_truth[:] = True  # every stage must score the same rows
        truth = np.column_stack([complete_values(table, true) for true, _ in pairs])
    predicted = np.column_stack([complete_values(table, column) for _, column in pairs])
    truth, predicted = truth[has_truth], predicted[has_truth]
    answers, chosen = Answers(truth, predicted), ChosenScores(metrics, NUMBERS, [])
    if stages is None:
        r2 = plain(r2_by_group(truth, predicted, np.zeros(len(truth), dtype=np.int64), 1)[0])
        warnings = ["R² is undefined, because the truth is constant."] if r2 is None else []
        if dropped := int((~has_truth).sum()):
            warnings.append(
                f"Dropped {dropped:,} of {table.rows:,} rows, which have no true value."
            )
        chosen.record(answers)
        return chosen.add_to({"score": "r2", "metrics": {"r2": r2}, "warnings": warnings})
    board = ValueScoreboard(stages.names)
    for stage, rows in rows_by_stage(stages):
        board.record(stage, truth, predicted, rows, stages.task[rows])
        if stage >= 0 and metrics:
            tasks = stages.task[rows]
            chosen.record(answers[rows[tasks <= stage]], answers[rows[tasks == stage + 1]])
    scores = chosen.add_to(board.fields())
    if scores["metrics"]["fwt"] is None and len(stages.names) > 1:
        scores["warnings"].append(
            "FWT is undefined: it needs each task's rows at stage -1 and just before it is learned."
        )
    return scores
