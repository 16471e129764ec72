"""Two tables of predictions, lined up row by row."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from unfading.contract import Array
from unfading.errors import InputError, some_of
from unfading.readers.tables.columns import Table
from unfading.readers.tables.label_cells import read_label_sets
from unfading.scoring.reading import (
    TRUTHS,
    WRITTEN_BY_US,
    Column,
    PredictionSettings,
    find_column,
    find_predictions,
    open_predictions,
)


@dataclass(eq=False)
class Pair:
    old: Table
    new: Table
    truth: Column
    predictions: tuple[str, str]
    warnings: list[str]
    ids: pl.Series | None

    @property
    def columns(self) -> list[Column]:
        return [self.truth, *zip((self.old, self.new), self.predictions, strict=True)]

    def listed(self) -> pl.DataFrame:
        """The rows of the table that has the truth, with both predictions."""
        old, new = (table.sheets[0].frame[column] for table, column in self.columns[1:])
        frame = self.truth[0].sheets[0].frame.drop(self.predictions[self.truth[0] is self.new])
        return frame.with_columns(old.alias("old prediction"), new.alias("new prediction"))


def read_pair(old: Any, new: Any, settings: PredictionSettings) -> Pair:
    """Rows pair by `id`, or else by position, and then the columns that both have must agree."""
    warnings: list[str] = []
    target, id = settings.target, settings.id
    named = {"the old predictions": old, "the new predictions": new}
    tables = [open_predictions(source, settings, name) for name, source in named.items()]
    has_truth = [any(map(table.find, [target] if target else TRUTHS)) for table in tables]
    side = int(has_truth[1] and not has_truth[0])
    truth = find_column(tables[side], target, TRUTHS, "--target")
    predictions = [find_predictions(table, settings.pred, truth) for table in tables]
    if truth == predictions[side]:
        raise InputError(f"'{truth}' holds the predictions, so it cannot be the truth too.")
    for table, prediction in zip(tables, predictions, strict=True):
        table.leave_out_totals(table.require(truth) if table.find(truth) else prediction)
        warnings += table.warnings
    tables = [_last_stage(table, warnings) for table in tables]
    with_ids = [table.sheets[0].name for table in tables if table.find("id")]
    if not id and len(with_ids) == 1:
        warnings.append(f"Only {with_ids[0]} has a column id, so rows are paired by position.")
    if not id and len(with_ids) == 2:
        id = "id"
    ids = None
    if id:
        tables, ids = _by_id(tables, id, [truth, *predictions], warnings)
    if tables[0].rows != tables[1].rows:
        raise InputError(
            f"The tables have {tables[0].rows:,} and {tables[1].rows:,} rows. They need the same "
            "rows: in one order, or with a column that --id names."
        )
    inputs = [name for name in tables[0].names if not name.startswith(WRITTEN_BY_US)]
    for name in {truth} | (set() if id else set(inputs) - set(predictions)):
        _check_agreement(tables, name, warnings, is_truth=name == truth)
    known = np.flatnonzero(tables[side].texts(truth, ("none",), verbatim=True).is_not_null())
    if not len(known):
        raise InputError(f"No row has a value for {truth}.")
    if dropped := tables[side].rows - len(known):
        warnings.append(f"Dropped {dropped:,} of {tables[side].rows:,} rows, which have no truth.")
    first, second = (_taken(table, known if dropped else slice(None)) for table in tables)
    warnings += [warning for table in tables for warning in table.sheets[0].warnings]
    own = (first, second)[side], truth
    return Pair(
        first,
        second,
        own,
        (predictions[0], predictions[1]),
        warnings,
        None if ids is None else ids[known],
    )


def _taken(table: Table, rows: Array | slice) -> Table:
    sheet = table.sheets[0]
    part = replace(sheet, frame=sheet.frame[rows], lines=sheet.lines[rows])
    taken = Table([part], table.dialect, table.detected_formats)
    taken.in_use, taken.point_columns = table.in_use, table.point_columns
    return taken


def distinct_rows(table: Table, column: str) -> tuple[Table, Array]:
    """A row for each different cell of the column, and where each row's cell is among those."""
    cells = table.sheets[0].frame[column].to_frame("cell")
    first = cells["cell"].arg_unique()
    numbered = cells[first].with_row_index()
    of_row = cells.join(numbered, on="cell", how="left", nulls_equal=True, maintain_order="left")
    distinct = _taken(table, first.to_numpy())
    distinct.warnings = table.warnings
    return distinct, of_row["index"].to_numpy()


def _last_stage(table: Table, warnings: list[str]) -> Table:
    """`--save-predictions` writes the predictions after every task."""
    if not ({"stage", "task_id"} <= set(table.names) and any(map(table.find, TRUTHS))):
        return table
    stages = table.values("stage")
    warnings.append(f"{table.sheets[0].name}: only its last stage, {stages.max():g}, is compared.")
    return _taken(table, np.flatnonzero(stages == stages.max()))


def _by_id(
    tables: list[Table], id: str, scored: list[str], warnings: list[str]
) -> tuple[list[Table], pl.Series]:
    """Both in the order of the first, which says which rows are neighbours. Also the ids."""
    old, new = (_once_each(table, id, scored, warnings) for table in tables)
    both = old.join(new, on="id", how="full", coalesce=True, maintain_order="left")
    lone = both.filter(pl.col("row").is_null() | pl.col("row_right").is_null())["id"].sort()
    if len(lone):
        raise InputError(f"{len(lone):,} ids are in only one of the tables: {some_of(lone)}.")
    rows = both["row"].to_numpy(), both["row_right"].to_numpy()
    return [_taken(table, own) for table, own in zip(tables, rows, strict=True)], both["id"]


def _once_each(table: Table, id: str, scored: list[str], warnings: list[str]) -> pl.DataFrame:
    """Each id and its row. A row listed twice counts once, if it says the same both times."""
    cells = table.texts(id, ("none", "na"))
    if cells.has_nulls():
        raise InputError(f"{table.where(cells.is_null().arg_true()[0], id)} is empty.")
    found = pl.DataFrame({"id": cells}).with_row_index("row")
    if cells.n_unique() == len(cells):
        return found
    said = table.sheets[0].frame.select({*filter(None, map(table.find, scored))})
    distinct = said.with_columns(cells.alias(" id")).select(pl.struct(pl.all()).is_first_distinct())
    rows = distinct.to_series().arg_true()
    if len(twice := rows.filter(~cells[rows].is_first_distinct())):
        raise InputError(
            f"{table.where(twice[0], id)}: '{cells[twice[0]]}' came before. --id names a "
            "column that tells the rows apart."
        )
    warnings.append(
        f"{table.sheets[0].name}: {table.rows - len(rows):,} repeated rows count once each."
    )
    return found[rows]


def _check_agreement(tables: list[Table], column: str, warnings: list[str], is_truth: bool) -> None:
    if not all(table.find(column) for table in tables):
        return
    old, new = (table.sheets[0].frame[table.require(column)] for table in tables)
    if old.dtype == new.dtype and old.equals(new):
        return
    if old.dtype.is_nested() or new.dtype.is_nested():
        differs = np.not_equal(*(_spelled(table, column) for table in tables))
    else:
        differs = tables[0].texts(column).ne_missing(tables[1].texts(column)).to_numpy()
        if differs.any() and {table.type_of(column) for table in tables} == {"number"}:
            differs = ~np.isclose(tables[0].values(column), tables[1].values(column), 1e-6, 0, True)
    if differs.any():
        where = tables[1].where(int(differs.argmax()), column)
        fault = f"{where} differs from {tables[0].sheets[0].name}"
        if is_truth:
            raise InputError(f"{fault}. They need the same rows, in one order or with an --id.")
        warnings.append(f"{fault}. Rows are paired by position; if that is wrong, add --id.")


def _spelled(table: Table, column: str) -> Array:
    (cells,) = read_label_sets(table, table.require(column))
    return np.array([repr(sorted(each)) for each in cells.sets])[cells.of_row]
