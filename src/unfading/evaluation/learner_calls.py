"""Asking a learner for its answers, and holding them to the contract."""

from collections.abc import Callable
from typing import Any

import numpy as np

from unfading.contract import Array, Learner
from unfading.data.inputs import Inputs
from unfading.errors import InputError, LearnerError
from unfading.metrics.kinds import Kind
from unfading.metrics.metric import Metric
from unfading.state.hashing import generator

Predict = Callable[[Inputs], Any]
RULED_OUT = -1e30


def predictions_from(predict: Predict, x: Inputs, outputs: int, kind: Kind, name: str) -> Array:
    wanted = "numbers" if kind.name == "numbers" else "Booleans"
    return kind.checked(_matrix(predict(x), (len(x), outputs), wanted, name), name)


def scores_from(predict_scores: Predict, x: Inputs, outputs: int, name: str) -> Array:
    """A score of -inf rules a class out, as a masked logit does."""
    scores = _matrix(predict_scores(x), (len(x), outputs), "numbers", name).astype(np.float64)
    scores[np.isneginf(scores)] = RULED_OUT
    if not np.isfinite(scores).all():
        raise LearnerError(f"{name} diverged: its predictions are not finite.")
    return scores


def _matrix(given: Any, shape: tuple[int, int], wanted: str, name: str) -> Array:
    """A wrong shape would broadcast into a wrong score."""
    try:
        matrix = np.asarray(given.detach().cpu().double() if hasattr(given, "detach") else given)
    except (ValueError, TypeError, RuntimeError) as error:
        raise LearnerError(f"{name} must give one array or tensor for all rows: {error}") from None
    if matrix.shape == shape[:1] and shape[1] == 1:
        matrix = matrix[:, None]
    if matrix.shape != shape or matrix.dtype.kind not in "biuf":
        raise LearnerError(
            f"{name} gave {getattr(given, 'dtype', matrix.dtype)} of shape {matrix.shape}; it must "
            f"give {wanted} of shape {shape}, with one column for each target or each class so far."
        )
    return matrix


def mixed(rows: Array, stage: int) -> Array:
    """So that the order of the test rows does not give their task away."""
    return generator(0, "test order", stage + 1).permutation(rows)


def scores_of(learner: Learner) -> Predict | None:
    """Its `predict_scores`, unless a subclass has replaced the `predict` that they explain."""
    if all(_explains_its_predictions(method) for method in learner.method_classes()):
        return learner.predict_scores
    return None


def probabilities_of(learner: Learner) -> Predict | None:
    return getattr(learner, "predict_proba", None) if learner.spec.single_label else None


def check_can_give(learner: Learner, metric: Metric) -> None:
    if metric.needs == "scores" and not scores_of(learner):
        raise InputError(
            f"The metric '{metric.name}' takes scores, so {learner.name} needs a predict_scores."
        )
    if metric.needs == "probabilities" and not probabilities_of(learner):
        raise InputError(
            f"The metric '{metric.name}' takes probabilities, so {learner.name} needs a "
            "predict_proba."
        )


def _explains_its_predictions(method: type[Learner]) -> bool:
    for each in method.__mro__:
        if "predict_scores" in vars(each) and each is not Learner:
            return True
        if "predict" in vars(each):
            break
    return False
