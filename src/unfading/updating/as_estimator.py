"""A learner as a scikit-learn estimator."""

from typing import Any, Self
from warnings import warn

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import ClassifierTags, RegressorTags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from unfading.contract import Array
from unfading.errors import InputError, unknown_name
from unfading.evaluation.course import Course
from unfading.metrics.kinds import CLASS, Kind, infer_kind, kind_flag
from unfading.runtime.isolation import isolated
from unfading.store.learners import learner_from

KIND_FLAGS = ("regression", "classification")


def as_estimator(learner: Any, kind: str | None = None, seed: int = 0) -> "LearnerEstimator":
    """`learner` may be spelled as for `-m`. Give the `kind` for one that learns both."""
    estimator = LearnerEstimator(learner, kind, seed)
    estimator._known_kind()  # refuses a wrong argument now
    return estimator


class LearnerEstimator(BaseEstimator):  # type: ignore[misc]
    """`fit` starts afresh, and each `partial_fit` is one more task. Classes may come in any."""

    classes_: Array
    outputs_: int
    taught_: Array  # the classes, in the order of the learner's outputs
    tasks_: int

    def __init__(self, learner: Any, kind: str | None = None, seed: int = 0) -> None:
        self.learner, self.kind, self.seed = learner, kind, seed

    def __sklearn_tags__(self) -> Any:
        tags, kind = super().__sklearn_tags__(), self._fitted_or_known_kind()
        tags.target_tags.required = True
        if kind == "classification":
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        elif kind == "regression":
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
            tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        return self.partial_fit(X, y)

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """`classes`, if given, are in `classes_` from now on, though they have no rows yet."""
        is_first = not hasattr(self, "learner_")
        x, y = validate_data(self, X, y, reset=is_first, multi_output=True)
        with isolated():
            if is_first:
                self._start(x, y)
            if self.kind_ == "classification" and y.size > len(y):
                raise InputError(f"y needs one class a row, but has shape {y.shape}.")
            said, course = 0 if is_first else len(self.learner_.warnings), self._course()
            course.teach_rows(x.astype(np.result_type(x, np.float32)), y)
        self.tasks_, self.outputs_ = course.lessons, course.outputs
        if self.kind_ == "classification":
            self.taught_ = np.array(course.classes, dtype=object if y.dtype == object else None)
            self.classes_ = np.union1d(self.classes_, self.taught_)
            if classes is not None:
                self.classes_ = np.union1d(self.classes_, classes)
        for message in self.learner_.warnings[said:]:
            warn(message, stacklevel=2)
        return self

    def predict(self, X: Any) -> Array:
        x = self._inputs(X)
        predicted = self._course().predict(x)
        if self.kind_ == "classification":
            return np.asarray(self.taught_[predicted.argmax(axis=1)])
        return predicted[:, 0] if self.is_flat_ else predicted

    def _course(self) -> Course:
        classes = self.taught_.tolist() if self.kind_ == "classification" else []
        return Course(self.learner_, classes, self.tasks_)

    def _has_probabilities(self) -> bool:
        kind = self._fitted_or_known_kind()
        return kind != "regression" and hasattr(learner_from(self.learner, 0), "predict_proba")

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Array:
        x = self._inputs(X)
        found, learner = np.zeros((len(x), len(self.classes_))), self.learner_
        found[:, self.classes_.searchsorted(self.taught_)] = learner.predict_proba(x)  # type: ignore[attr-defined]
        return found

    def score(self, X: Any, y: Any) -> float:
        predicted = self.predict(X)
        return float((r2_score if self.kind_ == "regression" else accuracy_score)(y, predicted))

    def _fitted_or_known_kind(self) -> str | None:
        return self.kind_ if hasattr(self, "kind_") else self._known_kind()

    def _known_kind(self) -> str | None:
        if self.kind is not None:
            if kind_flag(self.kind) not in KIND_FLAGS:
                raise unknown_name("kind", str(self.kind), KIND_FLAGS)
            return str(kind_flag(self.kind))
        targets = learner_from(self.learner, 0).targets
        if len(targets) > 1:
            return None
        return "classification" if targets[0] == "labels" else "regression"

    def _start(self, x: Array, y: Array) -> None:
        kind = self._kind_of(y)
        self.kind_ = "classification" if kind is CLASS else "regression"
        spec, learner = kind.spec("table", x.shape[1:], y), learner_from(self.learner, self.seed)
        self.learner_ = Course.start(learner, spec, self.seed).learner
        self.tasks_, self.outputs_, self.is_flat_ = 0, 0, y.ndim == 1
        if kind is CLASS:
            self.classes_ = self.taught_ = y[:0].ravel()

    def _kind_of(self, y: Array) -> Kind:
        """As in scikit-learn, a few whole numbers are classes."""
        flag = self._known_kind()
        inferred = infer_kind(
            flag,
            lambda: [y.astype(float)] if y.dtype.kind in "iuf" else None,
            prefers_classes=True,
            spelling='kind="{}"',
        )
        for message in inferred.warnings:
            if inferred.kind is CLASS:
                message += ' With kind="classification", scikit-learn also stratifies its folds.'
            warn(message, stacklevel=4)
        return inferred.kind

    def _inputs(self, X: Any) -> Array:
        check_is_fitted(self, "learner_")
        return np.asarray(validate_data(self, X, reset=False, dtype=[np.float64, np.float32]))
