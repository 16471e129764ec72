"""`compare`: two models' predictions for the same rows."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from pydantic import field_validator

from unfading.contract import Array
from unfading.data.limits import check_limit
from unfading.data.text import look_alikes
from unfading.errors import InputError, some_of, unknown_name
from unfading.metrics.blocks import most_alike_order
from unfading.metrics.built_in import BUILT_IN
from unfading.metrics.changes import (
    RowGroup,
    changes,
    check_max_drop,
    part_groups,
    segment_groups,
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
from unfading.readers.harness_logs import is_run
from unfading.readers.tables.columns import Table
from unfading.readers.tables.periods import column_and_period, group_names
from unfading.runtime.files import user_path
from unfading.scoring.language_models import PairedRuns
from unfading.scoring.pairing import Pair, distinct_rows, read_pair
from unfading.scoring.reading import (
    PredictionSettings,
    are_scores,
    check_decimal_mark,
    class_numbers,
    kind_of_labels,
    read_kind,
    read_labels,
    with_ancestors,
    with_scores,
)
from unfading.scoring.stages import complete_values
from unfading.scoring.verdicts import (
    LARGE_FALL,
    Comparison,
    name_of,
    unchecked_warnings,
    unsure_falls,
    with_verdict,
    worst_first,
)
from unfading.streams.assembly import rows_by_group

_TIME_NAMES = re.compile(r"date|time|day|hour|^ds$|_at$", re.IGNORECASE)


class CompareSettings(PredictionSettings):
    by: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()

    @field_validator("by", "ignore", mode="before")
    @classmethod
    def _one_or_many(cls, value: object) -> object:
        return value if isinstance(value, list | tuple) else [value]


def compare(
    old: Any,
    new: Any,
    *,
    max_drop: float | None = None,
    metric: Metrics | None = None,
    **settings: Any,
) -> Comparison:
    """`old` and `new` are files or frames, or two folders of lm-evaluation-harness.

    The settings are the command's, such as `target`, `by` and `ignore`.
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
    segments, times = _segments(pair, chosen.by)
    # Scores alone do not say which class a model would choose.
    has_choices = (
        kind is NUMBERS
        or first.needs != "scores"
        or not are_scores(pair.columns[1:], before.classes)
    )
    groups = part_groups(first, before) if has_choices else []
    groups += segment_groups(segments, first, before)
    order = _order(pair, times, before)
    overall, found = changes(first, before, after, _without(groups, chosen.ignore), blocks=order)
    if kind is not NUMBERS and has_choices and not (before.truth & before.predictions).any():
        overall["unchecked"] = (
            "the old model is right on no row, so nothing can get worse. Check that these are the "
            "right columns, and that the target holds classes"
        )
    for change in found:
        if change["old"] is None:
            change["unchecked"] = f"{change['measure']} is undefined on its rows"
    overall = with_verdict(overall, max_drop, stands_alone=True)
    found = worst_first([with_verdict(each, max_drop, stands_alone=False) for each in found])

    large = LARGE_FALL if first.range[1] == 1 else LARGE_FALL * abs(overall["old"])
    warnings = pair.warnings + unchecked_warnings([overall, *found])
    warnings += unsure_falls([overall, *found], large if max_drop is None else max_drop)
    return Comparison(
        kind.name,
        overall,
        found,
        warnings=list(dict.fromkeys(warnings + pair.old.warnings + pair.new.warnings)),
        right_to_wrong=None if kind is NUMBERS else pair.listed().filter(went_wrong(before, after)),
        metric=first.name,
        title=first.title,
        other_metrics={m.name: changes(m, before, after, [], blocks=order)[0] for m in others},
        max_drop=max_drop,
    )


def _compare_runs(
    runs: list[Path], max_drop: float | None, metric: Metrics | None, chosen: CompareSettings
) -> Comparison:
    missing = [path for path in runs if not path.exists()]
    if missing:
        raise InputError(f"There is no file or folder {missing[0]}.")
    if len(runs) < 2 or not all(map(is_run, runs)):
        raise InputError("Compare two tables of predictions, or two runs of lm-evaluation-harness.")
    if others := chosen.model_fields_set - {"ignore"}:
        raise InputError(
            f"The setting '{min(others)}' has no meaning for lm-evaluation-harness runs."
        )
    ignore = [name.strip() for given in chosen.ignore for name in given.split(",")]
    paired = PairedRuns(runs[0], runs[1], list(named_metrics(metric)), ignore)
    overall, found = paired.changes()
    overall = with_verdict(overall, max_drop, stands_alone=False)
    found = worst_first([with_verdict(each, max_drop, stands_alone=True) for each in found])

    warnings = paired.warnings + unchecked_warnings(found)
    warnings += unsure_falls([overall, *found], LARGE_FALL if max_drop is None else max_drop)
    if unpaired := [name_of(e) for e in found if not (e["is_paired"] or e["unchecked"])]:
        warnings.append(
            "These cannot be paired, so they have no interval. They pass because the results "
            f"files show no fall beyond the limit: {some_of(unpaired)}."
        )
    listed, said = paired.right_to_wrong(), list(dict.fromkeys(warnings))
    return Comparison("class", overall, found, said, listed, "score", "the score", {}, max_drop)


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


def _numbers(pair: Pair) -> list[Answers]:
    truth, old, new = (complete_values(*each)[:, None] for each in pair.columns)
    check_decimal_mark(*pair.columns[:2])
    return [Answers(truth, old), Answers(truth, new)]


def _labels(
    pair: Pair, chosen: CompareSettings, metrics: dict[str, Metric]
) -> tuple[Kind, list[Answers]]:
    gold, old, new = read_labels(pair.columns, metrics, chosen.hierarchy)
    gold, rows = with_ancestors(gold, chosen.hierarchy), np.arange(pair.old.rows)
    names = sorted({name for side in (gold, old, new) for name in side.labels(rows)})
    number = class_numbers(names, len(rows))
    truth, answers = gold.matrix(rows, number), []
    pair.warnings += look_alikes(names, "The comparison")
    if strangers := [name for name, own in zip(names, truth.T, strict=True) if not own.any()]:
        pair.warnings.append(f"Predicted but never true, so always wrong: {some_of(strangers)}.")
    for column, side in zip(pair.columns[1:], (old, new), strict=True):
        plain = Answers(truth, side.matrix(rows, number), tuple(names))
        answers.append(with_scores(plain, column, gold, rows, metrics, pair.columns[1:]))
        if empty := int((~plain.predictions.any(axis=1)).sum()):
            pair.warnings.append(
                f"{column[0].sheets[0].name}: {empty:,} empty predictions score 0."
            )
    kind = kind_of_labels(gold, old, new)
    if kind is not kind_of_labels(gold):
        pair.warnings.append(
            "Predictions have several labels, and the truth one. If they are a class with its "
            "ancestors, add --hierarchy."
        )
    return kind, answers


def _segments(pair: Pair, given: tuple[str, ...]) -> tuple[list[RowGroup], Array | None]:
    """Also each row's time, if one of the columns holds dates."""
    spelled: list[str] = []
    for by in given:
        is_one_column = pair.old.find(by) or pair.new.find(by)
        spelled += [by] if is_one_column else [part.strip() for part in by.split(",")]
    groups, times = [], None
    for by in dict.fromkeys(spelled):
        is_in_old = pair.old.find(by) or pair.old.find(by.rpartition(":")[0])
        table = pair.old if is_in_old else pair.new
        distinct, of_row = distinct_rows(table, column_and_period(table, by)[0])
        cells, own_times = group_names(distinct, by)
        groups += _groups_by(by, cells.fill_null("(empty)"), of_row)
        if times is None and own_times is not None:
            times = own_times[of_row]
    return groups, times


def _groups_by(spelled: str, cells: pl.Series, of_row: Array) -> list[RowGroup]:
    names = cells.unique().sort().to_list()
    advice = "For dates, add a period, such as :month."
    check_limit("categories in one column", len(names), f"--by {spelled}", advice)
    numbers = cells.cast(pl.Enum(names)).to_physical().to_numpy()
    groups = rows_by_group(numbers[of_row], len(names), np.arange(len(of_row)))
    return [RowGroup(spelled, name, rows) for name, rows in zip(names, groups, strict=True)]


def _without(groups: list[RowGroup], ignore: Sequence[str]) -> list[RowGroup]:
    """A group goes by its value, or by its column and its value: shop:north."""
    names = [{str(group.value), f"{group.by}:{group.value}"} for group in groups]
    for name in ignore:
        meant = [f"{g.by}:{g.value}" for g, own in zip(groups, names, strict=True) if name in own]
        if not meant:
            raise unknown_name(
                "group", name, (str(group.value) for group in groups), " in --ignore"
            )
        if len(meant) > 1:
            raise InputError(f"--ignore {name} fits several groups. Name one: {some_of(meant)}.")
    return [group for group, own in zip(groups, names, strict=True) if own.isdisjoint(ignore)]


def _times(table: Table) -> Array | None:
    """Of the first column of dates that has a name such as date or time."""
    for name in filter(_TIME_NAMES.search, table.names):
        with suppress(InputError):  # nobody asked for this column, so it may be unreadable
            if table.type_of(name) == "date":
                return table.values(name, "date")
    return None


def _order(pair: Pair, times: Array | None, old: Answers) -> Array | None:
    """Each row's place: in the file, by date or by id, whichever has neighbours most alike."""
    times = _times(pair.truth[0]) if times is None else times
    keys = [pl.Series(times)] if times is not None else []
    if pair.ids is not None:
        numbers = pair.ids.cast(pl.Float64, strict=False)
        keys.append(pair.ids if numbers.has_nulls() else numbers)
    orders = [key.rank("ordinal").to_numpy() - 1 for key in keys if not key.is_sorted()]
    if not orders:
        return None
    if old.truth.dtype == bool:
        return most_alike_order(1.0 * (old.truth != old.predictions).any(axis=1), orders)
    return most_alike_order(np.sign(old.truth - old.predictions)[:, 0], orders)
