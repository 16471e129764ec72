"""What a user's estimator gets: a copy of our arrays, or the table's own named columns."""

from typing import Any

import numpy as np

from unfading.contract import Array
from unfading.data.inputs import Inputs, TableRows
from unfading.errors import InputError

ADVICE = "To get the table's own columns, give the method inputs=pandas or inputs=polars."


def inputs_for(x: Inputs, wanted: str) -> Any:
    """Always a copy, since an estimator may work in place."""
    if not isinstance(x, TableRows):
        return np.array(x)
    if wanted == "polars":
        return x.frame.clone()
    import polars as pl

    try:
        import pandas as pd
    except ImportError:
        raise InputError("inputs=pandas needs pandas: pip install pandas.") from None
    # Column by column, since Polars' own conversion needs pyarrow.
    columns = x.frame.cast({pl.Null: pl.Float64})
    return pd.DataFrame({cells.name: _with_nan(cells.to_numpy()) for cells in columns})


def _with_nan(values: Array) -> Array:
    """A missing text is NaN in pandas, which is what imputers look for."""
    if values.dtype != object:
        return values
    return np.where([value is None for value in values], np.nan, values)


def columns_picked(estimator: Any) -> list[Any]:
    """What the estimator's first step selects, if that is a ColumnTransformer."""
    for inner in ("steps", "estimator", "regressor"):
        if hasattr(estimator, inner):
            first = estimator.steps[0][1] if inner == "steps" else getattr(estimator, inner)
            return columns_picked(first)
    picked = []
    for _, _, columns in getattr(estimator, "transformers", ()):
        picked += list(columns) if isinstance(columns, list | tuple | np.ndarray) else [columns]
    return picked
