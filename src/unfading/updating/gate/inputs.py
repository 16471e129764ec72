"""An input that is empty, or in other units."""

import numpy as np

from unfading.contract import Array
from unfading.errors import some_of
from unfading.readers.tables.columns import Cells
from unfading.updating.gate.arrival import Arrival
from unfading.updating.gate.profiles import input_size
from unfading.updating.gate.skill import skill_of
from unfading.updating.gate.targets import FAR_OFF, FEWEST_ROWS

MOST_TRIED = 3


def emptied(arrival: Arrival) -> str | None:
    """A sensor may fall silent for good, so the model must also suffer from it."""
    if not (arrival.batch.emptied and arrival.answers and len(arrival.rows) >= FEWEST_ROWS):
        return None
    if not (1 - skill_of(arrival.answers) > 1.5 * (1 - arrival.usual_skill())).any():
        return None
    return (
        f"It has no value at all in {some_of(map(repr, arrival.batch.emptied))}. Has a join failed?"
    )


def other_units(arrival: Arrival) -> str | None:
    """Rows may well come from a new region. But then scaling them back does not help the model."""
    answers, predict = arrival.answers, arrival.predict
    if answers is None or predict is None or len(arrival.rows) < FEWEST_ROWS:
        return None
    factors = _far_columns(arrival)
    trials = [{name: factors[name]} for name in list(factors)[:MOST_TRIED]]
    as_given = _errors(answers.truth, answers.predictions)
    for scaled in [*trials, factors] if len(factors) > 1 else trials:
        gains = as_given - _errors(answers.truth, predict(arrival.rows, scaled))
        gain = gains.mean(axis=0)
        is_clear = gain > 4 * gains.std(axis=0) / np.sqrt(len(gains))
        if (is_clear & (gain > as_given.mean(axis=0) / 4)).any():
            name, factor = next(iter(scaled.items()))
            return (
                f"The input '{name}' is about {max(factor, 1 / factor):,.0f} times "
                f"{'smaller' if factor > 1 else 'larger'} than in earlier batches, and the model "
                "does far better if it is scaled back. Is it in other units?"
            )
    return None


def sizes_of_inputs(cells: dict[str, Cells]) -> list[float]:
    return [input_size(each) if isinstance(each, np.ndarray) else np.nan for each in cells.values()]


def _far_columns(arrival: Arrival) -> dict[str, float]:
    """Each with the factor that would bring it back to its usual size."""
    factors, cells = {}, arrival.batch.cells
    for place, (name, size) in enumerate(zip(cells, sizes_of_inputs(cells), strict=True)):
        earlier = [each["inputs"][place] for each in arrival.profiles if each["inputs"]]
        earlier = [each for each in earlier if each > 0]
        if earlier and (size > FAR_OFF * max(earlier) or size < min(earlier) / FAR_OFF):
            factors[name] = float(np.median(earlier)) / size
    return factors


def _errors(truth: Array, predicted: Array) -> Array:
    if truth.dtype == bool:
        return np.asarray(~(truth & predicted).any(axis=1, keepdims=True), dtype=float)
    return np.asarray(np.abs(truth - predicted))
