"""Standardising by the first task alone."""

import numpy as np

from unfading.contract import Array
from unfading.data.inputs import Inputs
from unfading.metrics.moments import centre_and_scale
from unfading.state.stateful import Stateful


class Scaler(Stateful):
    """Does nothing until it is fitted. Images pass through."""

    def __init__(self) -> None:
        self.mean: Array | None = None
        self.scale: Array | None = None

    def fit(self, values: Inputs) -> None:
        if isinstance(values, np.ndarray) and values.dtype != np.uint8:
            self.mean, self.scale = centre_and_scale(values)

    def apply(self, values: Inputs) -> Inputs:
        if self.mean is None or not isinstance(values, np.ndarray):
            return values
        return np.asarray((values - self.mean) / self.scale, dtype=np.float32)

    def undo(self, values: Array) -> Array:
        return values if self.mean is None else values * self.scale + self.mean
