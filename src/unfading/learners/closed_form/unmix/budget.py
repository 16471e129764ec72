"""`megabytes=N`: features are added up in pools, as many as the budget has room for.

Adding pools together is linear, so the moments follow exactly. The pools can therefore become
fewer as classes arrive, and the number of classes need not be known in advance.
"""

import math

import numpy as np

from unfading.contract import Array

# For each set. Four measure a class's spread so loosely that links go wrong, and 16 add nothing.
GROUPS = 8
FEWEST_POOLS = 8
HEADER_BYTES = 12_000  # of a saved file: the settings, and the names and shapes of the arrays
FINE_SHARE = 1 / 32  # of the factor's columns, at least, have a second byte
# Of the room. While the sets are few, more pools would cost much time and soon be merged.
LARGEST_TRIANGLE = 2 / 3


def fixed_bytes(inputs: int, features: int, sets: int, classes: int) -> int:
    """All that does not depend on the number of pools."""
    scaling, pool_of_feature = 8 * inputs, 4 * features
    for_each_set = classes + 17 * GROUPS + 48
    return HEADER_BYTES + scaling + pool_of_feature + sets * for_each_set


def pool_bytes(sets: int, has_hierarchy: bool) -> int:
    """For each pool, beside the factor. rounding.py has the parts."""
    mean, odd_less_even, other_differences = 2, 1, (GROUPS - 2) // 2
    weights, steps = 4 if has_hierarchy else 2, 5 * 4
    return sets * (mean + odd_less_even + other_differences + weights) + steps


def size(pools: int, for_each_pool: int) -> float:
    """The factor's triangle, its fewest second bytes, and `for_each_pool`."""
    return pools * ((pools + 1) / 2 + FINE_SHARE * pools + for_each_pool)


def most_pools(room: float, for_each_pool: int) -> int:
    """The most whose `size` fits."""
    square, linear = 1 / 2 + FINE_SHARE, 1 / 2 + for_each_pool
    fitting = (math.sqrt(linear**2 + 4 * square * max(room, 0)) - linear) / (2 * square)
    return int(min(fitting, math.sqrt(2 * LARGEST_TRIANGLE * max(room, 0))))


def fine_columns(room: float, pools: int, for_each_pool: int) -> int:
    """Any room that the pools leave goes to precision."""
    spare = room - size(pools, for_each_pool)
    return min(int(FINE_SHARE * pools + spare / pools), pools)


def merged_pools(pool_of: Array, count: int) -> Array:
    """The new number of each pool, when the smallest are added together until `count` are left.

    The sums are numbered in the order of their first pools.
    """
    by_size = np.argsort(np.bincount(pool_of), kind="stable")
    numbers, surplus = np.empty(len(by_size), np.int32), len(by_size) - count
    numbers[by_size[surplus:]] = np.arange(count)
    numbers[by_size[:surplus]] = np.arange(surplus) % count
    firsts = np.unique(numbers, return_index=True)[1]
    return np.argsort(np.argsort(firsts)).astype(np.int32)[numbers]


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
