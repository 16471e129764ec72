"""A metric on few rows, with the 95% interval that those rows leave open."""

import math
from contextlib import suppress
from dataclasses import replace
from typing import Any
from warnings import catch_warnings

import numpy as np

from unfading.errors import InputError
from unfading.metrics.metric import Answers, Metric
from unfading.metrics.scores import Array
from unfading.state.hashing import generator

RESAMPLES, FEWEST_ROWS, Z = 200, 5, 1.959964


def score_with_interval(metric: Metric, answers: Answers, wanted: bool = True) -> dict[str, Any]:
    """Wilson's interval for a share of the rows, and a percentile bootstrap for anything else."""
    score = metric(answers)
    if not math.isfinite(score):
        return {"score": None, "interval": None}
    if not wanted or len(answers) < FEWEST_ROWS:
        return {"score": score, "interval": None}
    if metric.is_share and metric.is_row_mean:
        return {"score": score, "interval": _wilson(score, _rows_that_count(metric, answers))}
    return {"score": score, "interval": _bootstrap(metric, answers)}


def _rows_that_count(metric: Metric, answers: Answers) -> float:
    """Kish's effective number, since a balanced metric weighs its rows unequally."""
    weights = metric.row_losses(replace(answers, predictions=np.zeros_like(answers.truth)))
    return float(weights.sum() ** 2 / np.square(weights).sum()) if weights.any() else len(answers)


def _wilson(share: float, rows: float) -> list[float]:
    centre = (share + Z**2 / (2 * rows)) / (1 + Z**2 / rows)
    variance = max(share * (1 - share), 0) / rows + Z**2 / (4 * rows**2)
    margin = Z * math.sqrt(variance) / (1 + Z**2 / rows)
    return [max(centre - margin, 0.0), min(centre + margin, 1.0)]


def _bootstrap(metric: Metric, answers: Answers) -> list[float] | None:
    resamples = generator(0, "bootstrap").integers(len(answers), size=(RESAMPLES, len(answers)))
    is_built_in_on_numbers = not metric.function and metric.kinds == ("numbers",)
    score_each = _scores_at_once if is_built_in_on_numbers else _scores_in_turn
    with catch_warnings(action="ignore"):
        scores = score_each(metric, answers, resamples)
    defined = [score for score in scores if math.isfinite(score)]
    return list(np.quantile(defined, [0.025, 0.975]).tolist()) if defined else None


def _scores_in_turn(metric: Metric, answers: Answers, resamples: Array) -> list[float]:
    scores = []
    for rows in resamples:
        with suppress(InputError):  # a resample may lack a class
            scores.append(metric(answers[rows]))
    return scores


def _scores_at_once(metric: Metric, answers: Answers, resamples: Array) -> list[float]:
    """Quicker than in turn, which matters as `learn` gives an interval for every earlier batch."""
    stacks = np.array_split(resamples, min(answers.truth.shape[1], RESAMPLES))  # to bound memory
    losses = np.concatenate([metric.row_losses(answers[rows]).mean(axis=1) for rows in stacks])
    return [metric.from_loss(loss) for loss in losses.tolist()]
