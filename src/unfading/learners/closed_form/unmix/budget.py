"""`megabytes=N`: features are added up in pools, as many as the budget has room for.

Adding pools together is linear, so the moments follow exactly. The pools can therefore become
fewer as classes arrive, and the number of classes need not be known in advance.
"""

import math

import numpy as np

from unfading.contract import Array

GROUPS = 4  # for each set. Without a budget there are 16.
FEWEST_POOLS = 8
HEADER_BYTES = 12_000  # of a saved file: the settings, and the names and shapes of the arrays
ROUNDING = 2e-5  # of a 16-bit correlation, with a margin


def fixed_bytes(inputs: int, features: int, sets: int, classes: int) -> int:
    """All that does not depend on the number of pools."""
    scaling, pool_of_feature = 8 * inputs, 4 * features
    for_each_set = classes + 24 * GROUPS + 48
    return HEADER_BYTES + scaling + pool_of_feature + sets * for_each_set


def pool_bytes(sets: int, has_hierarchy: bool) -> int:
    """For each pool beside its row of the triangle: means, groups, weights and scales."""
    for_each_set = 4 + GROUPS + (8 if has_hierarchy else 4)
    return sets * for_each_set + 8


def most_pools(room: float, for_each_pool: int) -> int:
    """The largest k whose triangle, of k(k + 1) bytes, fits beside k times `for_each_pool`."""
    linear = for_each_pool + 1
    return int((math.sqrt(linear**2 + 4 * max(room, 0)) - linear) / 2)


def least_ridge_share(pools: int, tasks: int) -> float:
    """Each task rounds the correlations again. Less ridge would not outweigh those errors."""
    return ROUNDING * math.sqrt(pools * tasks)


def merged_pools(pool_of: Array, count: int) -> Array:
    """The new number of each pool, when the smallest are added together until `count` are left."""
    by_size = np.argsort(np.bincount(pool_of), kind="stable")
    numbers, surplus = np.empty(len(by_size), np.int32), len(by_size) - count
    numbers[by_size[surplus:]] = np.arange(count)
    numbers[by_size[:surplus]] = np.arange(surplus) % count
    return numbers


def pooled(features: Array, pool_of: Array) -> Array:
    """Each row's sum over the features of each pool."""
    order = np.argsort(pool_of, kind="stable")
    place_in_pool = np.arange(len(order)) - np.searchsorted(pool_of[order], pool_of[order])
    total = features.take(order[place_in_pool == 0], axis=1)
    for place in range(1, place_in_pool.max() + 1):
        members = np.full(total.shape[1], -1)
        members[pool_of[order[place_in_pool == place]]] = order[place_in_pool == place]
        total += features.take(members, axis=1) * (members >= 0)
    return np.asarray(total)
