"""A column that puts rows in groups: by its own values, or by the period of its dates."""

from datetime import date, timedelta

import numpy as np
import polars as pl

from unfading.contract import Array
from unfading.errors import unknown_name
from unfading.readers.tables.columns import Table

PERIODS = {"year": "%Y", "quarter": "%Y-Q{}", "month": "%Y-%m", "week": "%G-W%V", "day": "%Y-%m-%d"}


def column_and_period(table: Table, spelled: str) -> tuple[str, str | None]:
    """Of `site`, or of `date:month`."""
    if table.find(spelled) or ":" not in spelled:
        return table.require(spelled), None
    column, _, period = spelled.rpartition(":")
    if period.lower() not in PERIODS:
        raise unknown_name("period", period, PERIODS)
    return table.require(column), period.lower()


def group_names(table: Table, spelled: str) -> tuple[pl.Series, Array | None]:
    """Each row's group, and its time if the column holds dates."""
    column, period = column_and_period(table, spelled)
    if not period and table.type_of(column) != "date":
        return table.texts(column, keep=("none", "na")), None
    time = table.values(column, "date")
    day = pl.Series(np.floor(time)).fill_nan(None).cast(pl.Int64)
    named = {number: _period_name(number, period or "day") for number in day.drop_nulls().unique()}
    return day.replace_strict(named, default=None, return_dtype=pl.String), time


def _period_name(day: int, period: str) -> str:
    moment = date(1970, 1, 1) + timedelta(days=day)
    return moment.strftime(PERIODS[period]).format((moment.month + 2) // 3)
