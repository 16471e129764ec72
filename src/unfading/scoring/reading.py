"""How `score` and `compare` read a table of predictions: its kind, and its values as Answers."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from unfading.contract import Array
from unfading.data.label_sets import check_not_scores
from unfading.data.limits import check_limit, check_memory
from unfading.data.text import natural_key
from unfading.errors import InputError, some_of
from unfading.evaluation.learner_calls import RULED_OUT
from unfading.metrics.built_in import positive_class
from unfading.metrics.chosen import kind_implied_by
from unfading.metrics.kinds import CLASS, LABELS, Inferred, Kind, KindFlag, infer_kind
from unfading.metrics.metric import Answers, Metric
from unfading.readers.hierarchies import read_hierarchy
from unfading.readers.tables import spellings
from unfading.readers.tables.columns import Table, UnreadableCell
from unfading.readers.tables.grid import Dialect, name_key
from unfading.readers.tables.label_cells import LabelSets, read_label_sets
from unfading.readers.tables.sheets import read_sheet
from unfading.scoring.stages import complete_values
from unfading.streams.assembly import pruned

TRUTHS, PREDICTIONS = ("y_true", "gold"), ("prediction", "y_pred", "pred")
WRITTEN_BY_US = ("prediction", "probability_", "score_")
SCORE_PREFIXES = ("probability", "proba", "prob", "p", "score")
Column = tuple[Table, str]


class PredictionSettings(Dialect):
    """What both commands take."""

    target: str | None = None
    pred: str | None = None
    id: str | None = None
    kind: KindFlag = None
    hierarchy: Any = None


def open_predictions(source: Any, dialect: Dialect, name: str) -> Table:
    """`predict` writes decimal points, whatever the columns that it passes through have."""
    table = Table([read_sheet(source, dialect, name)], dialect)
    for column in (each for each in table.names if each.startswith(WRITTEN_BY_US)):
        cells = table.sheets[0].texts_only(column)
        if cells is None or not cells.str.contains(r"^-?\d+(\.\d+)?(e[-+]?\d+)?$").all():
            continue
        if cells.str.contains(r"\.(\d{1,2}|\d{4,})(e|$)").any():  # 1.234 may be a thousand
            table.point_columns.add(column)
    if table.point_columns:  # the others are as the user's file had them
        table.in_use = [name for name in table.names if name not in table.point_columns]
    return table


def find_column(table: Table, given: str | None, usual: tuple[str, ...], flag: str) -> str:
    found = [table.require(given)] if given else list(filter(None, map(table.find, usual)))
    if len(found) != 1:
        raise InputError(
            f"{table.sheets[0].name} needs just one of the columns {some_of(usual)}, or {flag} to "
            f"name one. It has {some_of(table.names, 12)}."
        )
    return found[0]


def find_predictions(table: Table, given: str | None, truth: str) -> str:
    """For one of several targets, `predict` writes prediction_TARGET."""
    own = table.find(f"prediction_{truth}")
    return own if own and not given else find_column(table, given, PREDICTIONS, "--pred")


def read_kind(
    columns: Sequence[Column], settings: PredictionSettings, metrics: Mapping[str, Metric]
) -> Inferred:
    """`columns` are the truth, and then each model's predictions."""
    (table, truth), is_gold = columns[0], columns[0][1].lower() == "gold"

    def numbers() -> list[Array] | None:
        if not _holds_numbers(table, truth):
            return None
        try:
            true = table.values(truth)
            if not np.nansum(true % 1) and not all(_holds_numbers(*each) for each in columns[1:]):
                return None  # such as 3 against 3|4
            return [true, *(own.values(column) for own, column in columns[1:])]
        except UnreadableCell as error:
            if is_gold:
                return None
            raise InputError(f"{error.fault} For classes, add --kind classification.") from None

    return infer_kind(
        settings.kind if settings.kind else kind_implied_by(metrics),
        numbers,
        needs_classes="" if settings.hierarchy is None else "A hierarchy",
        prefers_classes=is_gold,
    )


def _holds_numbers(table: Table, column: str) -> bool:
    is_nested = table.sheets[0].frame[column].dtype.is_nested()
    return not is_nested and table.type_of(column) == "number"


def check_decimal_mark(truth: Column, predictions: Column) -> None:
    """A truth such as 10.540 may be ten thousand, which `predict`'s own column then shows."""
    (table, column), (own, predicted) = truth, predictions
    cells = table.sheets[0].texts_only(column)
    if cells is None or table.dialect.decimal or predicted not in own.point_columns:
        return
    with_comma = spellings.numbers(cells.drop_nulls().head(1000), "comma")
    if with_comma.has_nulls() or with_comma.is_empty():
        return
    read, size = (np.nanmedian(np.abs(t.values(c)[:1000])) for t, c in (truth, predictions))
    if np.median(np.abs(with_comma.to_numpy())) > 100 * read and size > 100 * read:
        raise InputError(
            f"{table.sheets[0].name}, column '{column}': the predictions are far larger, so its "
            "points may mark thousands. Add --decimal comma or --decimal point."
        )


def with_ancestors(gold: LabelSets, hierarchy: Any) -> LabelSets:
    if hierarchy is None:
        return gold
    tree = pruned(read_hierarchy(hierarchy), sorted(set().union(*gold.sets)))
    lines = [{above for name in each for above in tree.line(name)} for each in gold.sets]
    return LabelSets([tuple(sorted(line)) for line in lines], gold.of_row)


def kind_of_labels(gold: LabelSets, *predicted: LabelSets) -> Kind:
    has_one_each = all(len(labels) == 1 for labels in gold.sets)
    is_flat = all(len(labels) < 2 for side in predicted for labels in side.sets)
    return CLASS if has_one_each and is_flat else LABELS


def read_labels(
    columns: Sequence[Column], metrics: Mapping[str, Metric], hierarchy: Any = None
) -> list[LabelSets]:
    """Of columns of equally many rows, spelled alike, and as the hierarchy does."""
    known = () if hierarchy is None else read_hierarchy(hierarchy).parents
    cells = {f"{i}:{name}": table.sheets[0].frame[name] for i, (table, name) in enumerate(columns)}
    first = columns[0][0]
    if all(table is first for table, _ in columns):
        gold, *predicted = read_label_sets(first, *(name for _, name in columns), known=known)
    else:
        together = Table([replace(first.sheets[0], frame=pl.DataFrame(cells))], first.dialect)
        files = [table for table, _ in columns]
        gold, *predicted = read_label_sets(together, *cells, known=known, files=files)
    classes = _classes(gold)
    if _needs_scores(metrics) and are_scores(columns[1:], classes):
        for i, column in enumerate(columns[1:]):
            if _holds_numbers(*column):
                is_second = _scores_of_second(column, classes) >= 0.5
                predicted[i] = LabelSets([(name,) for name in classes], is_second.astype(int))
    check_not_scores(gold.sets, [labels for side in predicted for labels in side.sets])
    return [gold, *predicted]


def class_numbers(names: Sequence[str], rows: int) -> dict[str, int]:
    number = {name: i for i, name in enumerate(dict.fromkeys(names))}
    check_limit("classes", len(number), "The predictions", "For numbers, add --kind regression.")
    check_memory(6 * rows * len(number), f"Scoring {rows:,} rows of {len(number):,} classes")
    return number


def with_scores(
    answers: Answers,
    predictions: Column,
    gold: LabelSets,
    rows: Array,
    metrics: Mapping[str, Metric],
    rivals: Sequence[Column] = (),
) -> Answers:
    """With what the metrics need, from the columns probability_CLASS or score_CLASS.

    Without such columns, the predictions themselves may be scores. `rivals` are the other models'
    predictions. If those are scores, these are too, even if they are all 0.
    """
    if not _needs_scores(metrics):
        return answers
    table, classes = predictions[0], answers.classes
    is_true = np.asarray(answers.truth.any(axis=0))
    probabilities = _class_columns(table, "probability_", classes, is_true, rows)
    scores = probabilities
    if scores is None:
        scores = _class_columns(table, "score_", classes, is_true, rows)
    two = _classes(gold)
    if scores is None and _holds_numbers(*predictions) and are_scores([predictions, *rivals], two):
        second = _scores_of_second(predictions, two)
        by_class = dict(zip(two, (1 - second[rows], second[rows]), strict=True))
        scores = np.column_stack([by_class[name] for name in classes])
        probabilities = scores if 0 <= second.min() <= second.max() <= 1 else None
    if probabilities is not None and not (0 <= probabilities.min() <= probabilities.max() <= 1):
        raise InputError(f"{table.sheets[0].name} has probabilities outside 0 to 1.")
    for metric in metrics.values():
        if {"scores": scores, "probabilities": probabilities}.get(metric.needs, ()) is None:
            raise InputError(
                f"The metric {metric.name} needs a column probability_CLASS for each class in "
                f"{table.sheets[0].name}, as `predict --probabilities` writes them."
            )
    return replace(answers, scores=scores, probabilities=probabilities)


def are_scores(predictions: Sequence[Column], classes: Sequence[str]) -> bool:
    """Whether any of these columns holds scores for one of two classes, and not their names.

    It does if it has fractions, unless those are the classes' own names.
    """
    if len(classes) != 2:
        return False
    named = pl.Series(classes).cast(pl.Float64, strict=False).to_numpy()
    numbers = [complete_values(*column) for column in predictions if _holds_numbers(*column)]
    return any((each % 1).any() and not np.isin(each, named).all() for each in numbers)


def _needs_scores(metrics: Mapping[str, Metric]) -> bool:
    return any(metric.needs != "predictions" for metric in metrics.values())


def _classes(gold: LabelSets) -> list[str]:
    return sorted({name for labels in gold.sets for name in labels}, key=natural_key)


def _scores_of_second(predictions: Column, classes: Sequence[str]) -> Array:
    (table, column), (first, second) = predictions, classes
    values = complete_values(table, column)
    return values if _class_scored_by(column, first, second) == second else 1 - values


def _class_scored_by(column: str, first: str, second: str) -> str:
    """The class that the column names, or else the positive one of a pair such as 0 and 1."""
    for name in (first, second):
        if any(name_key(column) == name_key(f"{prefix}_{name}") for prefix in SCORE_PREFIXES):
            return name
    if positive := positive_class((first, second)):
        return positive
    raise InputError(
        f"The column '{column}' holds scores, but they could be for '{first}' or for '{second}'. "
        f"Name it probability_{first} or probability_{second}."
    )


def _class_columns(
    table: Table, prefix: str, classes: Sequence[str], is_true: Array, rows: Array
) -> Array | None:
    """None unless every true class has its column. Of two probabilities, one is enough."""
    found = [table.find(f"{prefix}{name}") for name in classes]
    if prefix == "probability_" and len(classes) == 2 and found.count(None) == 1:
        given = complete_values(table, next(filter(None, found)))[rows]
        return np.column_stack([given if column else 1 - given for column in found])
    if any(column is None and needed for column, needed in zip(found, is_true, strict=True)):
        return None
    matrix = np.full((len(rows), len(classes)), 0.0 if prefix == "probability_" else RULED_OUT)
    for i, column in enumerate(found):
        if column is not None and is_true[i]:
            matrix[:, i] = table.values(column)[rows]
            if np.isnan(matrix[:, i]).any():
                raise InputError(
                    f"{table.where(int(rows[np.isnan(matrix[:, i]).argmax()]), column)} is empty."
                )
    return matrix
