"""`log_target=true`: fit the logarithm of the target, and predict in the target's own units."""

import numpy as np

from unfading.contract import Array, Learner, Spec
from unfading.errors import InputError
from unfading.metrics.moments import MOST_LOST_TO_ZEROS, loss_to_zeros

HEADROOM = 5.0  # no prediction is more than e⁵, about 150, times the largest target so far
FEWEST_ROWS = 20  # in fewer, a few zeros say nothing


def check_log_target(learner: Learner, spec: Spec) -> None:
    if learner.settings.log_target and spec.kind != "numbers":
        raise InputError(f"{learner.name}'s log_target is for numbers, and this target is classes.")


def to_logarithms(y: Array, log_range: Array | None) -> tuple[Array, Array]:
    """The targets' logarithms, and for each target the one that stands for 0 and the largest.

    0 has no logarithm, so it counts as half of the first task's smallest positive value.
    """
    if (y < 0).any():
        raise InputError(
            f"log_target=true needs targets of 0 or more, but one is {y.min():g}. Use "
            "log_target=false."
        )
    if log_range is None:
        smallest = np.where(y > 0, y, np.inf).min(axis=0)
        floor = np.log(np.where(np.isfinite(smallest), smallest, 1) / 2)
        log_range = np.array([floor, floor])
    for values, floor in zip(y.T, log_range[0], strict=True):
        if len(values) >= FEWEST_ROWS and loss_to_zeros(values, floor) > MOST_LOST_TO_ZEROS:
            raise InputError(
                f"{np.mean(values == 0):.0%} of these targets are 0, which has no logarithm, so "
                "log_target=true would forecast far too little. Use log_target=false."
            )
    with np.errstate(divide="ignore"):
        logarithms = np.where(y > 0, np.log(y), log_range[0])
    return logarithms, np.array([log_range[0], np.maximum(log_range[1], logarithms.max(axis=0))])


def from_logarithms(predicted: Array, log_range: Array | None) -> Array:
    if log_range is None:
        return predicted
    return np.asarray(np.exp(np.minimum(predicted, log_range[1] + HEADROOM)))
