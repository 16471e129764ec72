"""A score for each class, from a learner's scores for whole sets of labels."""

import numpy as np

from unfading.contract import Array

LARGEST = 1e30


def margins(scores: Array, label_sets: Array) -> Array:
    """The best set that has the class, less the best that lacks it: above 0 where predicted."""
    best, found = scores.argmax(axis=1), np.empty((len(scores), label_sets.shape[1]))
    top = scores.max(axis=1)
    for column, has in zip(found.T, label_sets.T, strict=True):
        column[:] = scores[:, has].max(axis=1, initial=-LARGEST) - top
        won = has[best]
        column[won] = top[won] - scores[won][:, ~has].max(axis=1, initial=-LARGEST)
    return found
