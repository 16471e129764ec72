"""A column that puts rows in groups: by its own values, or by the period of its dates."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import date, timedelta

import numpy as np
import polars as pl

from unfading.contract import Array
from unfading.errors import InputError, unknown_name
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


def row_dates(table: Table) -> dict[str, Array]:
    """The columns of dates, whether or not they are inputs."""
    # A copy, so that a column which the model does not use settles none of its formats.
    table, found = Table(table.sheets, table.dialect, table.detected_formats), {}
    for name in table.names:
        with suppress(InputError):  # an unused column need not be readable
            if table.type_of(name) == "date":
                found[name] = table.values(name, "date")
    return found


def time_column(dates: Mapping[str, Array]) -> str | None:
    """The date that says when a row happened. Its span is short, unlike a date of birth's."""
    spans = {
        name: np.nanmax(days) - np.nanmin(days)
        for name, days in dates.items()
        if np.mean(np.isnan(days)) < 0.5
    }
    return min(spans, key=lambda name: (spans[name] == 0, spans[name]), default=None)
