"""Numeric targets that are constant, in other units or of the wrong sign."""

import math

import numpy as np

from unfading.contract import Array
from unfading.updating.gate.arrival import Arrival
from unfading.updating.gate.profiles import size_of, top_share
from unfading.updating.gate.skill import skill_of

FAR_OFF = 5  # times the size that the model expects
UNLIKE_THE_LAST = 2  # times the size of the last batch
FEWEST_ROWS, STRETCHES = 10, 10


def constant(arrival: Arrival) -> str | None:
    y = arrival.batch.y
    usual = arrival.pooled("top_share") if arrival.profiles else np.zeros(y.shape[1])
    for column, values in enumerate(y.T):
        share = top_share(values)
        # Where one value is common, as no sales are, a few rows may well have no other.
        is_chance = len(y) < FEWEST_ROWS or usual[column] ** len(y) > 1e-4
        is_mostly_one = bool(arrival.profiles) and share >= 0.9 and usual[column] < 0.3
        if not is_chance and (share == 1 or is_mostly_one) and not _is_expected(arrival, column):
            rows = "every row" if share == 1 else f"{share:.0%} of its rows"
            return f"The target {arrival.target(column)} is {np.median(values):g} in {rows}."
    return None


def _is_expected(arrival: Arrival, column: int) -> bool:
    """As for the rows of a shop that never sells."""
    if arrival.answers is None:
        return False
    errors = np.abs(arrival.answers.truth - arrival.answers.predictions)[:, column]
    return bool(errors.mean() < 0.01 * arrival.pooled("size")[column])


def other_units(arrival: Arrival) -> str | None:
    """Far from what the model expects of these very rows, and a jump from the batch before."""
    if not arrival.profiles:
        return None
    y, answers = arrival.batch.y[arrival.rows], arrival.answers
    is_familiar = arrival.batch.is_familiar
    if answers and is_familiar is not None and is_familiar[arrival.rows].sum() >= FEWEST_ROWS:
        answers = answers[is_familiar[arrival.rows]]  # a new shop may be of any size
    expected = arrival.pooled("size")
    if answers:
        y = answers.truth
        expected = size_of(answers.predictions) * _usual_ratio(arrival)
    sizes, last = size_of(y), arrival.profiles[-1]["size"]
    if arrival.profiles[-1]["rows"] < 100:  # too few to say much
        last = arrival.pooled("size")
    for column in np.flatnonzero((sizes > 0) & (expected > 0)):
        off = math.log(sizes[column] / expected[column])
        jump = math.log(sizes[column] / last[column]) if last[column] else off
        forecast = answers.predictions[:, column] if answers else np.ones(len(y))
        chance = 4 * _error_of_size(np.abs(y[:, column]), np.abs(forecast))
        is_far = abs(off) > max(math.log(FAR_OFF), chance)
        if is_far and jump * np.sign(off) > max(math.log(UNLIKE_THE_LAST), chance):
            return (
                f"The target {arrival.target(column)} is about {math.exp(abs(off)):,.0f} times "
                f"{'larger' if off > 0 else 'smaller'} than the model expects. "
                "Is it in other units?"
            )
    return None


def _error_of_size(sizes: Array, forecast: Array) -> float:
    """Its relative standard error, from stretches of rows, since some targets come in bursts."""
    if len(sizes) < FEWEST_ROWS:
        return 1 / math.sqrt(len(sizes))
    unexplained = sizes / sizes.mean() - (forecast / forecast.mean() if forecast.any() else 1)
    stretches = [each.mean() for each in np.array_split(unexplained, STRETCHES)]
    errors = unexplained.std() / math.sqrt(len(sizes)), np.std(stretches) / math.sqrt(STRETCHES)
    return float(max(errors))


def _usual_ratio(arrival: Arrival) -> Array:
    """Of the target's size to the forecast's. A weak model forecasts too little of a signed one."""
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = arrival.pooled("scored_size") / arrival.pooled("forecast_size")
    return np.where(np.isfinite(ratio), ratio, 1)


def negated(arrival: Arrival) -> str | None:
    """Nearly every row has the other sign than its forecast, and the order is reversed too."""
    answers = arrival.answers
    if answers is None or len(answers) < FEWEST_ROWS:
        return None
    agreement = np.sign(answers.truth) * np.sign(answers.predictions)
    opposed, agreed = (agreement < 0).sum(axis=0), (agreement > 0).sum(axis=0)
    for column in np.flatnonzero(
        (opposed >= FEWEST_ROWS) & (agreed <= opposed / 50) & (skill_of(answers) < 0)
    )[:1]:
        return f"The target {arrival.target(column)} has the other sign than the model expects."
    return None
