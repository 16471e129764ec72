"""The centre and scale of columns."""

import numpy as np

from unfading.metrics.scores import Array


def centre_and_scale(values: Array) -> tuple[Array, Array]:
    """A constant column may vary later, so its own size, or else 1, stands in for its spread."""
    centre = values.mean(axis=0, dtype=np.float64)
    varies = values.max(axis=0) > values.min(axis=0)
    fallback = np.where(centre == 0, 1.0, np.abs(centre))
    return centre, np.where(varies, values.std(axis=0, dtype=np.float64), fallback)
