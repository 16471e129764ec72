"""`compare`: two models' predictions for the same rows."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from pydantic import field_validator

from unfading.data.limits import check_limit
from unfading.data.text import look_alikes
from unfading.errors import InputError, some_of
from unfading.metrics.built_in import BUILT_IN
from unfading.metrics.changes import (
    Change,
    RowGroup,
    beyond,
    changes,
    check_max_drop,
    part_groups,
    went_wrong,
)
from unfading.metrics.chosen import (
    Metrics,
    check_direction,
    for_problem,
    load_metrics,
    named_metrics,
    with_direction,
)
from unfading.metrics.kinds import NUMBERS, Kind
from unfading.metrics.metric import Answers, Metric
from unfading.metrics.moments import skewness
from unfading.readers.harness_logs import is_run
from unfading.readers.tables.periods import group_names
from unfading.result import FORMAT
from unfading.runtime.files import user_path
from unfading.scoring.language_models import PairedRuns
from unfading.scoring.pairing import Pair, read_pair
from unfading.scoring.reading import (
    PredictionSettings,
    check_decimal_mark,
    class_numbers,
    kind_of_labels,
    read_kind,
    read_labels,
    with_ancestors,
    with_scores,
)
from unfading.scoring.stages import complete_values
from unfading.streams.assembly import rows_by_group

LARGE_FALL = 0.2
VERY_SKEWED, FEW_ROWS = 2.0, 200


class CompareSettings(PredictionSettings):
    by: tuple[str, ...] = ()

    @field_validator("by", mode="before")
    @classmethod
    def _one_or_many_columns(cls, value: object) -> object:
        return value if isinstance(value, list | tuple) else [value]


@dataclass(frozen=True)
class Comparison:
    """`groups` come worst first. `refused` is true if one, or all rows, broke `max_drop`."""

    kind: str
    overall: Change
    groups: list[Change]
    refused: bool
    warnings: list[str]
    right_to_wrong: pl.DataFrame | None = field(repr=False)  # those rows; None for numbers
    metric: str = ""
    title: str = ""  # of the metric
    other_metrics: dict[str, Change] = field(default_factory=dict)  # on all rows, and not gated

    def to_dict(self) -> dict[str, Any]:
        return {"format": FORMAT} | {k: v for k, v in vars(self).items() if k != "right_to_wrong"}


def name_of(change: Change) -> str:
    if "metric" not in change:
        return f"{change['by']} = {change['value']}" if change["by"] else "all rows"
    about = [change["metric"]]  # of a language model
    if change["filter"] != "none":
        about.append(change["filter"])
    if change["by"] == "group":
        about.append("group")
    return f"{change['value']} ({', '.join(about)})"


def _short_name(change: Change) -> str:
    """A table's class or segment goes by its value alone."""
    if change["by"] is None or "metric" in change:
        return name_of(change)
    return str(change["value"])


def compare(
    old: Any,
    new: Any,
    *,
    max_drop: float | None = None,
    metric: Metrics | None = None,
    **settings: Any,
) -> Comparison:
    """`old` and `new` are files or frames, or two folders of lm-evaluation-harness.

    The settings are the command's, such as `target` and `by`.
    """
    chosen = CompareSettings.checked(settings, "compare")
    check_max_drop(max_drop)
    runs = [user_path(each) for each in (old, new) if isinstance(each, str | Path)]
    if any(map(is_run, runs)):
        return _compare_runs(runs, max_drop, metric, chosen)
    metrics = load_metrics(metric)
    pair = read_pair(old, new, chosen)
    inferred = read_kind(pair.columns, chosen, metrics)
    pair.warnings += inferred.warnings
    if inferred.kind is NUMBERS:
        kind, (before, after) = NUMBERS, _numbers(pair)
    else:
        kind, (before, after) = _labels(pair, chosen, metrics)
    first, *others = _fitted(metrics, kind, before)
    groups = part_groups(first, before) + _segments(pair, chosen.by)
    overall, found = changes(first, before, after, groups)

    warnings = [*pair.warnings, *unsure_falls([overall, *found], first, max_drop)]
    warnings += _skew_warning(first, before, found) + pair.old.warnings + pair.new.warnings
    return Comparison(
        kind.name,
        overall,
        found,
        refused=max_drop is not None and bool(beyond([overall, *found], max_drop)),
        warnings=list(dict.fromkeys(warnings)),
        right_to_wrong=None if kind is NUMBERS else pair.listed().filter(went_wrong(before, after)),
        metric=first.name,
        title=first.title,
        other_metrics={each.name: changes(each, before, after, [])[0] for each in others},
    )


def _compare_runs(
    runs: list[Path], max_drop: float | None, metric: Metrics | None, chosen: CompareSettings
) -> Comparison:
    missing = [path for path in runs if not path.exists()]
    if missing:
        raise InputError(f"There is no file or folder {missing[0]}.")
    if len(runs) < 2 or not all(map(is_run, runs)):
        raise InputError("Compare two tables of predictions, or two runs of lm-evaluation-harness.")
    if chosen.model_fields_set:
        setting = min(chosen.model_fields_set)
        raise InputError(f"The setting '{setting}' has no meaning for lm-evaluation-harness runs.")
    paired = PairedRuns(runs[0], runs[1], list(named_metrics(metric)))
    overall, found = paired.changes()
    tested = [each for each in (overall, *found) if each.get("is_paired", True)]
    warnings = paired.warnings + unsure_falls(tested, BUILT_IN["accuracy"], max_drop)
    if unpaired := [name_of(each) for each in found if not each["is_paired"]]:
        warnings.append(
            "These cannot be paired, so they come from the results files, have no interval and "
            f"are not gated: {some_of(unpaired)}."
        )
    if max_drop is not None and not tested:
        raise InputError(
            "--max-drop needs a metric that is a mean over questions. These have none."
        )
    refused = max_drop is not None and bool(beyond(tested, max_drop))
    listed, said = paired.right_to_wrong(), list(dict.fromkeys(warnings))
    return Comparison("class", overall, found, refused, said, listed, "score", "the score")


def _fitted(metrics: dict[str, Metric], kind: Kind, answers: Answers) -> list[Metric]:
    fitted = []
    for metric in metrics.values() if metrics else [BUILT_IN[kind.metric]]:
        metric = with_direction(for_problem(metric, kind, answers.classes), answers)
        check_direction(metric)
        if np.isnan(metric(answers)):
            why = "the truth is constant" if metric.name == "r2" else "of the values of the truth"
            raise InputError(f"{metric.title} is undefined, because {why}.")
        fitted.append(metric)
    return fitted


def unsure_falls(found: list[Change], metric: Metric, max_drop: float | None) -> list[str]:
    """Warnings of what the rows cannot settle."""
    warnings = []
    if unsure := [name_of(each) for each in found if not (each["interval"] or each["worse"])]:
        warnings.append(f"These have too few rows for an interval: {some_of(unsure)}.")
    least = max_drop
    if least is None:
        least = LARGE_FALL if metric.range[1] == 1 else LARGE_FALL * abs(found[0]["old"])
    large = [each for each in found if not each["worse"] and (each["drop"] or 0) > least]
    if large:
        falls = [f"{_short_name(each)} ({each['change']:+.3g})" for each in large]
        warnings.append(
            f"These fell by more than {least:.3g}, but chance could explain it: {some_of(falls)}."
        )
    return warnings


def _skew_warning(metric: Metric, old: Answers, groups: list[Change]) -> list[str]:
    if metric.is_share or not any(each["worse"] and each["rows"] < FEW_ROWS for each in groups):
        return []
    if (
        old.truth.dtype == bool
        or abs(skewness((old.truth - old.predictions).ravel())) < VERY_SKEWED
    ):
        return []
    return [
        "The errors are very skewed, so a small group is marked worse by chance more often than "
        "its interval says."
    ]


def _numbers(pair: Pair) -> list[Answers]:
    truth, old, new = (complete_values(*each)[:, None] for each in pair.columns)
    check_decimal_mark(*pair.columns[:2])
    return [Answers(truth, old), Answers(truth, new)]


def _labels(
    pair: Pair, chosen: CompareSettings, metrics: dict[str, Metric]
) -> tuple[Kind, list[Answers]]:
    gold, old, new = read_labels(pair.columns, metrics)
    gold, rows = with_ancestors(gold, chosen.hierarchy), np.arange(pair.old.rows)
    names = sorted({name for side in (gold, old, new) for name in side.labels(rows)})
    number = class_numbers(names, len(rows))
    truth, answers = gold.matrix(rows, number), []
    pair.warnings += look_alikes(names, "The comparison")
    if strangers := [name for name, own in zip(names, truth.T, strict=True) if not own.any()]:
        pair.warnings.append(f"Predicted but never true, so always wrong: {some_of(strangers)}.")
    for column, side in zip(pair.columns[1:], (old, new), strict=True):
        plain = Answers(truth, side.matrix(rows, number), tuple(names))
        answers.append(with_scores(plain, column, gold, rows, metrics))
        if empty := int((~plain.predictions.any(axis=1)).sum()):
            pair.warnings.append(
                f"{column[0].sheets[0].name}: {empty:,} empty predictions score 0."
            )
    if not (truth & answers[0].predictions).any():
        pair.warnings.append(
            "The old model is right on no row, so nothing can get worse. Are these the right "
            "columns, and does the target hold classes?"
        )
    kind = kind_of_labels(gold, old, new)
    if kind is not kind_of_labels(gold):
        pair.warnings.append(
            "Predictions have several labels, and the truth one. If they are a class with its "
            "ancestors, add --hierarchy."
        )
    return kind, answers


def _segments(pair: Pair, given: tuple[str, ...]) -> list[RowGroup]:
    spelled: list[str] = []
    for by in given:
        is_one_column = pair.old.find(by) or pair.new.find(by)
        spelled += [by] if is_one_column else [part.strip() for part in by.split(",")]
    return [group for by in dict.fromkeys(spelled) for group in _groups_by(pair, by)]


def _groups_by(pair: Pair, spelled: str) -> list[RowGroup]:
    is_in_old = pair.old.find(spelled) or pair.old.find(spelled.rpartition(":")[0])
    cells = group_names(pair.old if is_in_old else pair.new, spelled)[0].fill_null("(empty)")
    names = cells.unique().sort().to_list()
    advice = "For dates, add a period, such as :month."
    check_limit("categories in one column", len(names), f"--by {spelled}", advice)
    numbers = cells.cast(pl.Enum(names)).to_physical().to_numpy()
    groups = rows_by_group(numbers, len(names), np.arange(len(cells)))
    return [RowGroup(spelled, name, rows) for name, rows in zip(names, groups, strict=True)]
