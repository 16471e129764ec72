"""Choosing exemplars by herding, as iCaRL does (Rebuffi et al., 2017)."""

import numpy as np
from torch import Tensor
from torch.nn import functional

from unfading.contract import Array
from unfading.data.inputs import Inputs
from unfading.networks.model import Model


def unit_features(model: Model, x: Inputs) -> Tensor:
    return functional.normalize(model.infer(x, features=True))


def herded(model: Model, x: Inputs, pool: Array, most: int) -> tuple[Array, Array]:
    """Up to `most` rows of `pool`, and their ranks in the order in which they were chosen."""
    chosen = herd(unit_features(model, x[pool]).numpy(), most)
    return pool[chosen], np.arange(len(chosen), dtype=np.float64)


def herd(features: Array, most: int) -> Array:
    """Greedily, the rows that bring the mean of those chosen closest to the mean of all."""
    features = features.astype(np.float64)
    mean, norms = features.mean(axis=0), np.square(features).sum(axis=1)
    chosen: list[int] = []
    shortfall = np.zeros_like(mean)
    for _ in range(min(most, len(features))):
        shortfall += mean
        distance = norms - 2 * features @ shortfall
        distance[chosen] = np.inf
        chosen.append(int(distance.argmin()))
        shortfall -= features[chosen[-1]]
    return np.array(chosen)
