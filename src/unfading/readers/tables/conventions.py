"""The readings of cells that can be written in several ways, and which fits better."""

import numpy as np
import polars as pl

from unfading.readers.tables import spellings

Readings = dict[str, pl.Series]  # one column's values under each convention


def better_reading(readings: Readings) -> str | None:
    counts = {way: values.count() for way, values in readings.items()}
    return max(counts, key=lambda way: counts[way]) if len(set(counts.values())) > 1 else None


def may_start_with_years(cells: pl.Series, readings: Readings) -> bool:
    """24-03-15 may be in 2015. It is doubtful if, year first, the dates lie about as close."""
    if not cells.drop_nulls().head(1).str.contains(r"^\d\d[-/.]\d\d?[-/.]\d\d?(\D|$)").any():
        return False
    years_first = spellings.days(cells, "year-first").drop_nulls().to_numpy()
    others = [each.drop_nulls().to_numpy() for each in readings.values()]
    spans = [np.ptp(each) for each in others if len(each) == cells.count()]
    if len(years_first) < cells.count():
        return False
    return not spans or bool(0 < np.ptp(years_first) <= 1.1 * min(spans))


def number_readings(cells: pl.Series) -> Readings:
    return {way: spellings.numbers(cells, way) for way in ("point", "comma")}


def date_readings(cells: pl.Series) -> Readings:
    return {way: spellings.days(cells, way) for way in ("day-first", "month-first")}
