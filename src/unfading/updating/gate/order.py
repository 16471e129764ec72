"""Targets that are in the wrong rows, though in an order that a fit on the batch could follow.

In a time series, a target that has slipped by some rows still resembles the right one. Its steps
from row to row do not.
"""

import math

import numpy as np

from unfading.contract import Array
from unfading.updating.gate.arrival import Arrival
from unfading.updating.gate.profiles import is_sorted
from unfading.updating.gate.skill import ranks, skill_of

FEWEST_ROWS = 50
CLEAR_PEAK, CLEAR_NEAR_PEAK, CLEAR_GAIN = 7, 3.5, 3  # standard errors
LONG_STEP, NEAR = 6, 30  # rows


def slipped(arrival: Arrival) -> str | None:
    answers, y, rows = arrival.answers, arrival.batch.y, arrival.rows
    if answers is None or len(rows) < FEWEST_ROWS:
        return None
    if y.ndim == 2:
        pairs = list(zip(y.T, answers.predictions.T, strict=True))
    else:  # the commonest class speaks for all
        commonest = int(answers.truth.sum(axis=0).argmax())
        scores = answers.predictions if answers.scores is None else answers.scores
        pairs = [(y == answers.classes[commonest], scores[:, commonest])]
    for column, (target, forecast) in enumerate(pairs):
        fits = _fit_at_each_lag(target, forecast, rows, 1)
        lag = _clear_lag(fits, CLEAR_PEAK)
        is_in_doubt = not lag and fits[0] < CLEAR_GAIN and arrival.usual_skill()[column] > 0.3
        if is_in_doubt and len(y) >= 10 * NEAR:
            lag = _near_lag(_fit_at_each_lag(target, forecast, rows, LONG_STEP))
        if lag:
            way, distance = ("up", lag) if lag <= len(y) / 2 else ("down", len(y) - lag)
            return (
                f"Its column of {arrival.target(column)} fits the inputs far better if it is moved "
                f"{way} by {distance:,}. Has it slipped by so many rows?"
            )
    return None


def sorted_alone(arrival: Arrival) -> str | None:
    """A file that was sorted by its target in whole rows is predicted as well as any."""
    y = arrival.batch.y
    is_familiar = arrival.batch.is_familiar
    if arrival.answers is None or len(y) < FEWEST_ROWS:
        return None
    if is_familiar is not None and is_familiar.mean() < 0.9:  # which would explain the lost skill
        return None
    found, usual = skill_of(arrival.answers), arrival.usual_skill()
    for column, values in enumerate(y.T if y.ndim == 2 else [y]):
        is_new = is_sorted(values) and not any(
            each["is_sorted"][column] for each in arrival.profiles
        )
        if is_new and usual[column] > 0.3 and found[column] < usual[column] * 2 / 3:
            return (
                f"Its inputs no longer tell {arrival.target(column)}, which is in sorted order. "
                "Was that column sorted without the others?"
            )
    return None


def inverted(arrival: Arrival) -> str | None:
    if arrival.answers is None:
        return None
    found, usual = skill_of(arrival.answers), arrival.usual_skill()
    least = np.maximum(0.6 * usual, max(0.4, 4 / math.sqrt(len(arrival.rows))))
    for column in np.flatnonzero((-found > least) & (usual > 0.4))[:1]:
        if arrival.batch.y.ndim == 1:
            return (
                "Its labels are the opposite of what the model expects. Have they changed places?"
            )
        return (
            f"The target {arrival.target(column)} is high where the model expects it to be low, "
            "and low where it expects it to be high. Has its sign changed?"
        )
    return None


def _clear_lag(fits: Array, peak: float) -> int:
    return int(fits.argmax()) if fits.max() > max(peak, fits[0] + CLEAR_GAIN) else 0


def _near_lag(fits: Array) -> int:
    """A slow series shows only in longer steps. Those overlap, so far lags measure their noise."""
    noise, near = fits[NEAR:-NEAR].std(), fits.copy()
    near[NEAR:-NEAR] = 0
    return _clear_lag(near / max(noise, 1), CLEAR_NEAR_PEAK)


def _fit_at_each_lag(target: Array, forecast: Array, rows: Array, step: int) -> Array:
    """The correlation of their steps, in standard errors. `forecast` is for the sampled `rows`."""
    target, steps = _standardised_ranks(target), np.zeros(len(target))
    forecast = _standardised_ranks(forecast)
    own = _standardised_ranks(forecast[step:] - forecast[:-step])
    # Summed by parts, so that the steps are those between sampled rows, at every lag at once.
    np.add.at(steps, rows[step:], own)
    np.add.at(steps, rows[:-step], -own)
    sums = np.fft.irfft(np.fft.rfft(target) * np.conj(np.fft.rfft(steps)), len(target))
    spread = (target[rows] - np.roll(target[rows], step)).std() * math.sqrt(len(own))
    return np.asarray(sums / spread) if spread else np.zeros(len(target))


def _standardised_ranks(values: Array) -> Array:
    ranked = ranks(values)
    return np.asarray((ranked - ranked.mean()) / max(ranked.std(), 1e-9))
