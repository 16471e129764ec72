"""For learners that sum rows up by their set of labels."""

import numpy as np

from unfading.contract import Array


def sets_of(y: Array, known: Array) -> tuple[Array, Array]:
    """Each row's position among the sets, and the sets: the `known`, then the new."""
    sets, of_row = np.unique(y, axis=0, return_inverse=True)
    known = np.pad(known, ((0, 0), (0, y.shape[1] - known.shape[1])))
    number = {labels.tobytes(): i for i, labels in enumerate(known)}
    new = [labels for labels in sets[::-1] if labels.tobytes() not in number]
    number |= {labels.tobytes(): len(known) + i for i, labels in enumerate(new)}
    numbers = np.array([number[labels.tobytes()] for labels in sets])
    return numbers[of_row.ravel()], np.vstack([known, *new])
