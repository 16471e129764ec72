"""The centre, scale and skew of columns."""

import numpy as np

from unfading.metrics.scores import Array

MOST_LOST_TO_ZEROS = 0.2


def centre_and_scale(values: Array) -> tuple[Array, Array]:
    """A constant column may vary later, so its own size, or else 1, stands in for its spread."""
    centre = values.mean(axis=0, dtype=np.float64)
    varies = values.max(axis=0) > values.min(axis=0)
    fallback = np.where(centre == 0, 1.0, np.abs(centre))
    return centre, np.where(varies, _deviations(values), fallback)


def _deviations(values: Array) -> Array:
    """NumPy would make a float64 copy of all the values, so wide ones go in blocks of columns."""
    blocks = np.array_split(values, values.shape[1] // 512 + 1, axis=1)
    return np.concatenate([block.std(axis=0, dtype=np.float64) for block in blocks])


def is_very_skewed(y: Array) -> bool:
    """Whether a target is never negative, and its logarithm is far more even than it is."""
    if (
        y.size < 20
        or y.min() < 0
        or any(loss_to_zeros(each) > MOST_LOST_TO_ZEROS / 2 for each in y.T)
    ):
        return False
    return any(skewness(each) > 2 > abs(skewness(np.log(each[each > 0]))) for each in y.T)


def loss_to_zeros(values: Array, floor: float | None = None) -> float:
    """The share by which zeros pull a fit of logarithms down, beyond what they take from the mean.

    `floor` is the logarithm that stands for 0. By default it is that of half the least other value.
    """
    if not (values > 0).any():
        return 1.0
    logarithms, zeros = np.log(values[values > 0]), float(np.mean(values == 0))
    floor = logarithms.min() - np.log(2) if floor is None else floor
    return float(1 - np.exp(zeros * (floor - logarithms.mean())) / (1 - zeros))


def skewness(values: Array) -> float:
    if len(values) < 2 or not np.ptp(values):
        return 0.0
    return float(np.mean(((values - values.mean()) / values.std()) ** 3))
