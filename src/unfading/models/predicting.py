"""`predict`: a user's model on new rows."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from unfading.errors import InputError
from unfading.models.model_file import SavedModel
from unfading.readers.tables.grid import Dialect
from unfading.runtime.isolation import isolated


def predict(
    model: str | Path, data: Any, method: Any = None, *, std: bool = False, **settings: Any
) -> pl.DataFrame:
    """The rows of `data`, in order, with a `prediction` column. Labels are joined by `|`.

    `std` adds `prediction_std`, for a learner that has one.
    """
    saved = SavedModel.load(Path(model).expanduser(), method)
    x, rows = saved.reading.to_predict(data, Dialect.checked(settings, "predict"))
    learner, targets = saved.learner, saved.reading.target
    predict_std = getattr(learner, "predict_std", None) if std else None
    if std and not predict_std:
        raise InputError(f"{learner.name} gives no standard deviation; ridge does.")
    with isolated():
        predicted = saved.predict(x)
        parts = {"prediction": predicted} | (
            {"prediction_std": predict_std(x)} if predict_std else {}
        )
    added: dict[str, Any]
    if saved.classes:
        classes = np.array(saved.classes, dtype=object)
        added = {"prediction": ["|".join(classes[row]) for row in predicted]}
    else:
        ends = [""] if len(targets) == 1 else [f"_{target}" for target in targets]
        added = {
            part + end: values[:, i] for part, values in parts.items() for i, end in enumerate(ends)
        }
    kept = rows.rename({title: f"{title} (input)" for title in added if title in rows.columns})
    return kept.hstack(pl.DataFrame(added))
