"""A score on few rows, with the interval that those rows leave open."""

from typing import Any

import numpy as np

from unfading.core.hashing import generator
from unfading.metrics.scores import Array, r2_by_group, row_scores

RESAMPLES, FEWEST_ROWS = 500, 5


def score_with_interval(truth: Array, predictions: Array, wanted: bool = True) -> dict[str, Any]:
    """R², or pw-JS for Boolean matrices, with a 95% percentile bootstrap interval if `wanted`."""
    rows = len(truth)
    drawn = generator(0, "bootstrap").integers(0, rows, (RESAMPLES * wanted, rows))
    samples = np.vstack([np.arange(rows), drawn])
    if truth.dtype == bool:
        scores = row_scores(truth, predictions)["pw_js"][samples].mean(axis=1)
    else:
        flat, sample = samples.ravel(), np.repeat(np.arange(len(samples)), rows)
        scores = r2_by_group(truth[flat], predictions[flat], sample, len(samples))
    if not np.isfinite(scores[0]):
        return {"score": None, "interval": None}
    has_interval = wanted and rows >= FEWEST_ROWS
    interval = np.nanquantile(scores[1:], [0.025, 0.975]).tolist() if has_interval else None
    return {"score": float(scores[0]), "interval": interval}
