"""The temperature that makes the probabilities as sure as they are right, with no stored rows.

Some of each task's rows are scored as if each had been left out. What is kept is their excess
confidence at every temperature of a grid: the sum of the best sets' probabilities, less the number
of those sets that were right.
"""

import numpy as np

from unfading.contract import Array

TEMPERATURES = 2 ** np.linspace(-4, 12, 49)  # stored models depend on these
SHARE_OF_ROWS, FEWEST_ROWS, MOST_ROWS = 1 / 4, 512, 1024  # of a task, to try
# The best temperature moves as rows and classes arrive. So an earlier task counts by this power of
# the share of today's rows that the model then had.
FADING = 4
DOUBT = 0.5  # so many more rows count as wrong, or a few right answers would mean certainty


def rows_to_try(candidates: Array, rng: np.random.Generator) -> Array:
    count = np.clip(int(SHARE_OF_ROWS * len(candidates)), FEWEST_ROWS, MOST_ROWS)
    return rng.permutation(candidates)[:count]


def updated_excess(excess: Array, share_of_old_rows: float, scores: Array, sets: Array) -> Array:
    """`scores` is [row, set], and `sets` has each row's true set."""
    right = np.sum(scores.argmax(axis=1) == sets)
    behind = (scores - scores.max(axis=1, keepdims=True)).astype(np.float32)
    sure = [np.sum(1 / np.exp(behind / each).sum(axis=1)) for each in TEMPERATURES.tolist()]
    return np.asarray(excess * share_of_old_rows**FADING + sure - right)


def temperature(excess: Array) -> float:
    """It is 1 until a row has been tried against more than one set."""
    if not excess.any():
        return 1.0
    return float(np.exp(np.interp(DOUBT, -excess, np.log(TEMPERATURES))))
