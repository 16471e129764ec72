"""A user's model on new rows: `predict`, and `load_model` for a service."""

import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from warnings import warn

import numpy as np
import polars as pl

from unfading.contract import Array
from unfading.data.inputs import Inputs
from unfading.data.text import count
from unfading.errors import InputError
from unfading.readers.tables.grid import Dialect
from unfading.readers.tables.sheets import is_record
from unfading.runtime.files import user_path
from unfading.runtime.isolation import isolated
from unfading.updating.model_file import SavedModel
from unfading.updating.renaming import carry_over
from unfading.updating.table_reading import TableReading

# One in a thousand ordinary rows counts as far, so so few among many say nothing.
FAR_SHARE = 0.01
MOST_PLAIN_RECORDS = 100  # for more, making a table is quicker


class LoadedModel:
    """What `load_model` gives. It does not change when its folder does.

    Rows are a dictionary of scalars, which gets one answer; or a list of those, a frame, a
    dictionary of columns or a file, which get an array.
    """

    def __init__(self, saved: SavedModel, dialect: Dialect) -> None:
        self._saved, self._dialect = saved, dialect

    @property
    def columns(self) -> list[str]:
        return list(self._saved.reading.columns)

    @property
    def classes(self) -> list[str]:
        """In the order of `predict_proba`'s columns. Empty for a model of numbers."""
        return list(self._saved.classes)

    def predict(self, rows: Any) -> Any:
        """Numbers, or class names. Several labels are joined by `|`."""
        is_one, x = self._inputs(rows)
        if not len(x):
            return np.zeros(0, dtype=str if self.classes else float)
        predicted = _predictions(self._saved, x)
        predicted = predicted[:, 0] if predicted.shape[1:] == (1,) else predicted
        return predicted.tolist()[0] if is_one else predicted

    def predict_proba(self, rows: Any) -> Any:
        """A column for each of `classes`. One row gets a dictionary by class."""
        is_one, x = self._inputs(rows)
        if not len(x):
            return np.zeros((0, len(self.classes)))
        found = _probabilities(self._saved, x)
        if hasattr(self._saved.learner, "is_far"):
            _warn_of_far_rows(self._saved.learner.is_far(x))
        if is_one:
            return {name: float(column[0]) for name, column in found.items()}
        return np.column_stack([found[name] for name in self.classes])

    def _inputs(self, rows: Any) -> tuple[bool, Inputs]:
        """Whether it is one record, and the learner's inputs."""
        reading, is_one = self._saved.reading, is_record(rows)
        records, x = [dict(rows)] if is_one else rows, None
        is_usual = isinstance(records, list) and not self._dialect.model_fields_set
        if is_usual and isinstance(reading, TableReading) and len(records) <= MOST_PLAIN_RECORDS:
            x = reading.transform_records(records) if records else np.zeros(0)
        if x is None:
            return is_one, reading.to_predict(records, self._dialect, is_one)[0]
        return is_one, x


def load_model(
    model: str | Path,
    method: Any = None,
    *,
    rename: Mapping[str, str] | None = None,
    **settings: Any,
) -> LoadedModel:
    """Read a model of `learn` once. The arguments are those of `predict`."""
    return LoadedModel(_loaded(model, method, rename), Dialect.checked(settings, "load_model"))


def predict(
    model: str | Path,
    data: Any,
    method: Any = None,
    *,
    std: bool = False,
    probabilities: bool = False,
    rename: Mapping[str, str] | None = None,
    **settings: Any,
) -> pl.DataFrame:
    """The rows of `data`, in order, with a `prediction` column. Labels are joined by `|`.

    `std` adds `prediction_std`, and `probabilities` a `probability_CLASS` for each class.
    """
    saved, is_one = _loaded(model, method, rename), is_record(data)
    dialect = Dialect.checked(settings, "predict")
    x, rows = saved.reading.to_predict([dict(data)] if is_one else data, dialect, is_one)
    learner, targets = saved.learner, saved.reading.target
    predict_std = getattr(learner, "predict_std", None) if std else None
    if std and not predict_std:
        raise InputError(f"{learner.name} gives no standard deviation; ridge does.")
    with isolated(loads_scipy=std):
        parts = {"prediction": _predictions(saved, x).reshape(len(x), -1)}
        parts |= {"prediction_std": predict_std(x)} if predict_std else {}
        ends = [f"_{target}" for target in targets] if len(targets) > 1 else [""]
        added = {p + end: values[:, i] for p, values in parts.items() for i, end in enumerate(ends)}
        if probabilities:
            added |= {f"probability_{name}": p for name, p in _probabilities(saved, x).items()}
    kept = rows.rename(
        {title: _free_name(title, {*rows.columns}) for title in added if title in rows.columns}
    )
    return kept.hstack(pl.DataFrame(added))


def _loaded(model: str | Path, method: Any, rename: Mapping[str, str] | None) -> SavedModel:
    saved = SavedModel.load(user_path(model), method)
    carry_over(saved.record, saved.classes, saved.batches, rename or {})
    return saved


def _free_name(title: str, taken: set[str]) -> str:
    """For a column of the input that has the name of one that we add."""
    names = (f"{title} (input)" if n == 1 else f"{title} (input {n})" for n in itertools.count(1))
    return next(name for name in names if name not in taken)


def _predictions(saved: SavedModel, x: Inputs) -> Array:
    learner = saved.learner
    if hasattr(learner, "predict_and_mark_far"):
        predicted, is_far = learner.predict_and_mark_far(x)
        predicted = saved.finished(
            saved.course.kind.checked(predicted, f"{learner.name}.predict"), x
        )
        _warn_of_far_rows(is_far)
    else:
        predicted = saved.predict(x)
        if hasattr(learner, "is_far"):
            _warn_of_far_rows(learner.is_far(x))
    if saved.classes:
        return saved.spelled(predicted)
    if saved.least_targets is not None and predicted.min() < 0:  # of a user's own model
        _warn_of_negative_rows((predicted < 0) & (np.array(saved.least_targets) >= 0))
    return predicted


def _warn_of_far_rows(is_far: Array) -> None:
    far = np.flatnonzero(is_far)
    if len(far) > FAR_SHARE * len(is_far):
        warn(
            f"Far from all the training data, and so less reliable: {len(far):,} of "
            f"{count(len(is_far), 'row')}. The first is row {far[0] + 1:,}.",
            stacklevel=4,
        )


def _warn_of_negative_rows(is_negative: Array) -> None:
    if is_negative.any():
        warn(
            f"The predictions for {is_negative.any(axis=1).sum():,} of "
            f"{count(len(is_negative), 'row')} are negative, but the target never was.",
            stacklevel=4,
        )


def _probabilities(saved: SavedModel, x: Inputs) -> dict[str, Array]:
    """By class. A parent's includes its children's, and parents without rows come last."""
    learner = saved.learner
    if not saved.classes:
        raise InputError("Probabilities are for classes. For numbers, ask for --std.")
    if not hasattr(learner, "predict_proba"):
        able = "unmix and the gradient methods" if saved.record.parents else "ridge and boosting"
        raise InputError(f"{learner.name} gives no probabilities; {able} do.")
    own = np.asarray(learner.predict_proba(x))
    found = dict(zip(saved.classes, own.T, strict=True))
    for name, column in zip(saved.classes, own.T, strict=True):
        for ancestor in saved.line(name)[1:]:
            found[ancestor] = np.minimum(found.get(ancestor, 0) + column, 1)
    return found
