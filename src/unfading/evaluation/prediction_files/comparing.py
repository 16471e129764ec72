"""`compare`: two models' predictions for the same rows."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import polars as pl
from pydantic import field_validator

from unfading.core.label_sets import check_not_scores
from unfading.core.limits import check_limit, check_memory
from unfading.core.text import from_csv_text, look_alikes
from unfading.errors import InputError, some_of
from unfading.evaluation.prediction_files.pairing import Pair, read_pair
from unfading.evaluation.prediction_files.stages import complete_values
from unfading.metrics.changes import Group, Outcomes, changes, class_groups
from unfading.metrics.scores import row_scores
from unfading.readers.hierarchies import read_hierarchy
from unfading.readers.tables.columns import Table
from unfading.readers.tables.grid import Dialect
from unfading.readers.tables.label_cells import LabelSets, read_label_sets
from unfading.readers.tables.periods import group_names
from unfading.readers.tables.supervised import maybe_classes
from unfading.result import FORMAT
from unfading.streams.assembly import pruned, rows_by_group

LARGE_FALL = 0.2


class CompareSettings(Dialect):
    target: str | None = None
    pred: str | None = None
    id: str | None = None
    by: tuple[str, ...] = ()
    kind: Literal["regression", "classification"] | None = None
    hierarchy: Any = None

    @field_validator("by", mode="before")
    @classmethod
    def _one_or_many_columns(cls, value: object) -> object:
        return value if isinstance(value, list | tuple) else [value]


@dataclass(frozen=True)
class Comparison:
    """`groups` come worst first. `refused` is true if one, or all rows, broke `max_drop`."""

    kind: str
    overall: dict[str, Any]
    groups: list[dict[str, Any]]
    refused: bool
    warnings: list[str]
    right_to_wrong: pl.DataFrame | None = field(repr=False)  # those rows; None for numbers

    def to_dict(self) -> dict[str, Any]:
        return {"format": FORMAT} | {k: v for k, v in vars(self).items() if k != "right_to_wrong"}


def compare(old: Any, new: Any, *, max_drop: float | None = None, **settings: Any) -> Comparison:
    """`old` and `new` are files or frames. The settings are the command's: `target`, `by`, ..."""
    chosen = CompareSettings.checked(settings, "compare")
    check_max_drop(max_drop)
    pair = read_pair(old, new, chosen, chosen.target, chosen.pred, chosen.id)
    if _holds_numbers(pair, chosen):
        kind, outcomes, groups = "numbers", _errors(pair), list[Group]()
    else:
        kind, outcomes, groups = _label_scores(pair, chosen.hierarchy)
    listed = ([by] if pair.old.find(by) or pair.new.find(by) else by.split(",") for by in chosen.by)
    for spelled in dict.fromkeys(by.strip() for each in listed for by in each):
        groups += _segments(pair, spelled)
    overall, found = changes(outcomes, groups)
    if unsure := sum(each["interval"] is None for each in (overall, *found)):
        pair.warnings.append(
            f"{unsure:,} of the {len(found) + 1:,} groups have too few rows for any fall to be "
            "established."
        )
    least = LARGE_FALL if max_drop is None else max_drop
    if large := [
        each for each in (overall, *found) if not each["worse"] and -each["change"] > least
    ]:
        named = (f"{each['value'] or 'all rows'} ({each['change']:+.3g})" for each in large)
        pair.warnings.append(
            f"These fell by more than {least:g}, but on too few rows for that to be established: "
            f"{some_of(named)}."
        )
    falls = [-each["change"] for each in (overall, *found) if each["worse"]]
    refused = max_drop is not None and any(fall > max_drop for fall in falls)
    spoilt = None if kind == "numbers" else pair.listed().filter(outcomes.spoilt)
    warnings = [*pair.warnings, *pair.old.warnings, *pair.new.warnings]
    return Comparison(kind, overall, found, refused, list(dict.fromkeys(warnings)), spoilt)


def check_max_drop(max_drop: float | None) -> None:
    if max_drop is not None and not (math.isfinite(max_drop) and max_drop >= 0):
        raise InputError(f"--max-drop must be 0 or more, not {max_drop}.")


def _holds_numbers(pair: Pair, chosen: CompareSettings) -> bool:
    if chosen.hierarchy is not None and chosen.kind == "regression":
        raise InputError("A hierarchy needs a target of classes, not kind=regression.")
    if chosen.kind or chosen.hierarchy is not None:
        return chosen.kind == "regression"
    if any(table.type_of(column) != "number" for table, column in pair.columns):
        return False
    values = np.concatenate([table.values(column) for table, column in pair.columns])
    if pair.truth[1] == "gold" and not np.nansum(values % 1):
        return False
    if maybe_classes(values[:, None], ""):
        raise InputError(
            "The truth and the predictions are a few whole numbers. Add --kind classification, "
            "or --kind regression."
        )
    return True


def _errors(pair: Pair) -> Outcomes:
    truth, old, new = (complete_values(*each)[:, None] for each in pair.columns)
    if not np.ptp(truth):
        raise InputError("R² is undefined, because the truth is constant.")
    return Outcomes((old - truth) ** 2, (new - truth) ** 2, truth)


def _label_scores(pair: Pair, hierarchy: Any) -> tuple[str, Outcomes, list[Group]]:
    frame = pl.DataFrame(
        {f"{i}:{c}": t.sheets[0].frame[c] for i, (t, c) in enumerate(pair.columns)}
    )
    together = Table([replace(pair.new.sheets[0], frame=frame)], pair.new.dialect)
    gold, old, new = read_label_sets(together, *frame.columns)
    check_not_scores(gold.sets, old.sets + new.sets)
    if hierarchy is not None:
        tree = pruned(read_hierarchy(hierarchy), sorted(set().union(*gold.sets)))
        lines = [tuple({a for name in each for a in tree.line(name)}) for each in gold.sets]
        gold = LabelSets(lines, gold.of_row)
    rows = np.arange(frame.height)
    names = sorted({name for side in (gold, old, new) for name in side.labels(rows)})
    check_limit("classes", len(names), "The predictions", "For numbers, add --kind regression.")
    check_memory(
        4 * len(rows) * len(names), f"Comparing {len(rows):,} rows of {len(names):,} classes"
    )
    number = {name: i for i, name in enumerate(names)}
    truth = gold.matrix(rows, number)
    scores = [row_scores(truth, side.matrix(rows, number))["pw_js"] for side in (old, new)]
    pair.warnings += look_alikes(names, "The comparison")
    if strangers := [name for name, own in zip(names, truth.T, strict=True) if not own.any()]:
        pair.warnings.append(f"Predicted but never true, so always wrong: {some_of(strangers)}.")
    for table, side in ((pair.old, old), (pair.new, new)):
        if empty := int(np.array([not each for each in side.sets])[side.of_row].sum()):
            pair.warnings.append(f"{table.sheets[0].name}: {empty:,} empty predictions score 0.")
    is_flat = [all(len(each) < 2 for each in side.sets) for side in (gold, old, new)]
    if is_flat[0] and not all(is_flat):
        pair.warnings.append(
            "Predictions have several labels, and the truth one. If they are a class with its "
            "ancestors, add --hierarchy."
        )
    return (
        "class" if all(is_flat) else "labels",
        Outcomes(*scores),
        class_groups("class", names, truth),
    )


def _segments(pair: Pair, spelled: str) -> list[Group]:
    column = spelled.rpartition(":")[0] or spelled
    table = pair.old if pair.old.find(spelled) or pair.old.find(column) else pair.new
    cells = group_names(table, spelled)[0].fill_null("(empty)")
    names = cells.unique().sort().to_list()
    advice = "For dates, add a period, such as :month."
    check_limit("categories in one column", len(names), f"--by {spelled}", advice)
    numbers = cells.cast(pl.Enum(names)).to_physical().to_numpy()
    groups = rows_by_group(numbers, len(names), np.arange(len(cells)))
    return [(spelled, from_csv_text(name), rows) for name, rows in zip(names, groups, strict=True)]
