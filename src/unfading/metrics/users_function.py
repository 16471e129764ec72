"""A user's metric gets what it would get in the user's own loop with scikit-learn."""

import inspect
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from unfading.contract import KindName
from unfading.errors import InputError
from unfading.metrics.metric import Answers, Needs
from unfading.metrics.scores import Array

# A second argument asks for scores or probabilities by having one of these in its name.
_PROBABILITY_WORDS = {"prob", "probs", "proba", "probas", "probability", "probabilities"}
_SCORE_WORDS = {"score", "scores", "decision"}


@dataclass(frozen=True)
class UsersFunction:
    """Classes and their scores go in sorted order."""

    name: str
    function: Callable[..., Any]
    kind: KindName | None = None  # until `for_problem` knows it
    failure: str = ""  # of the trial that was to show its direction

    @cached_property
    def _parameters(self) -> list[str]:
        return list(inspect.signature(self.function).parameters)

    @cached_property
    def _second(self) -> Needs:
        """What its second argument asks for."""
        if self.kind == "numbers" or "predictions" in self._parameters:
            return "predictions"
        words = set("".join(self._parameters[1:2]).lower().split("_"))
        # Some releases of scikit-learn call the probabilities of their log losses y_pred.
        if words & _PROBABILITY_WORDS or "log_loss" in getattr(self.function, "__name__", ""):
            return "scores" if self.kind == "labels" else "probabilities"
        if words & _SCORE_WORDS:  # for one class a row, a y_score is from predict_proba
            return "probabilities" if self.kind == "class" and "decision" not in words else "scores"
        return "predictions"

    @property
    def needs(self) -> Needs:
        if self._second == "predictions" and "scores" in self._parameters:
            return "scores"
        return self._second

    def __call__(self, answers: Answers) -> float:
        classes = typed_classes(answers.classes)
        order = np.argsort(classes) if self.kind == "class" else np.arange(len(classes))
        truth, named = self._as_given(answers.truth, classes), {}
        if "classes" in self._parameters:
            named["classes"] = classes[order]
        if self._second == "predictions":
            second = self._as_given(answers.predictions, classes)
        else:
            second = self._scores(answers)[:, order]
            if self.kind == "class" and len(classes) == 2:
                second = second[:, 1]
            if self.kind == "class" and "labels" in self._parameters:  # some may have no row here
                named["labels"] = classes[order]
        is_by_name = {"truth", "predictions"} <= set(self._parameters)
        if "scores" in self._parameters[0 if is_by_name else 2 :] and answers.scores is not None:
            named["scores"] = answers.scores[:, order]
        try:
            if is_by_name:
                value = self.function(truth=truth, predictions=second, **named)
            else:
                value = self.function(truth, second, **named)
            return np.nan if value is None else float(value)
        except Exception as error:
            reason = f"{type(error).__name__}: {error}"
            raise InputError(f"The metric '{self.name}' failed: {reason}") from error

    def _scores(self, answers: Answers) -> Array:
        if self._second == "probabilities" and answers.probabilities is not None:
            return answers.probabilities
        assert answers.scores is not None
        return answers.scores

    def _as_given(self, matrix: Array, classes: Array) -> Array:
        """A row without just one class gets a name that no class has: "", or a lower number."""
        if self.kind != "class":
            is_one_target = self.kind != "labels" and matrix.shape[1] == 1
            return np.array(matrix[:, 0] if is_one_target else matrix)
        names, has_one = classes[matrix.argmax(axis=1)], matrix.sum(axis=1) == 1
        if has_one.all():
            return np.asarray(names)
        nothing = "" if classes.dtype.kind == "U" else min(classes.min().item(), 0) - 1
        return np.where(has_one, names, nothing)


@lru_cache(maxsize=8)
def typed_classes(names: Sequence[str]) -> Array:
    """Booleans or numbers if they all are, and else text. A code such as 007 is text."""
    if names and sorted(name.lower() for name in names) in (["false", "true"], ["false"], ["true"]):
        return np.array([name.lower() == "true" for name in names])
    with suppress(ValueError, OverflowError):
        if all(str(int(name)) == name for name in names):
            return np.array([int(name) for name in names], dtype=np.int64)
    with suppress(ValueError):
        numbers = [float(name) for name in names]
        spellings = [(str(each), str(each).removesuffix(".0")) for each in numbers]
        is_plain = all(name in own for name, own in zip(names, spellings, strict=True))
        if is_plain and all(map(math.isfinite, numbers)) and len(set(numbers)) == len(names):
            return np.array(numbers)
    return np.array(names)
