"""How a score of lm-evaluation-harness follows from what it logs for each question."""

import json
import math
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from unfading.contract import Array
from unfading.metrics.changes import Change, changes
from unfading.metrics.metric import HIGHER, Answers, Metric, one_minus, unchanged

OVER_THE_CORPUS = ("bleu", "chrf", "ter")
_LIKELIHOOD = r'(?i)\["?([-+]?(?:[\d.e+-]+|nan|inf|infinity))"?, ?"?(?:true|false)"?\]'


@dataclass(frozen=True, eq=False)
class Paired:
    """Each question's value in both runs. `given` is its weight, or else its true class."""

    old: Array
    new: Array
    given: Array
    direction: int
    from_mean: Callable[[float], float] = unchanged
    function: Callable[[Array, Array], float] | None = None  # for a score that is no mean
    is_surprise: bool = False  # whether the values are negative log-likelihoods

    @property
    def is_mean(self) -> bool:
        return self.function is None and not self.is_surprise

    @property
    def is_share(self) -> bool:
        values = np.append(self.old, self.new)
        is_within = not ((values < 0) | (values > 1)).any()
        return self.is_mean and self.direction == HIGHER and is_within

    @property
    def went_wrong(self) -> Array:
        return np.asarray((self.old == 1) & (self.new < 1))

    @property
    def is_scored(self) -> Array:
        """By both runs. Under nanmean, some questions have no value."""
        return np.asarray(~np.isnan(self.old + self.new))

    def scores(self) -> list[float]:
        """Each run's, on all the questions that it scored."""
        metric = self._metric()
        return [metric(self._answers(each, ~np.isnan(each))) for each in (self.old, self.new)]

    def change(self, alpha: float) -> Change:
        old, new = (self._answers(each, self.is_scored) for each in (self.old, self.new))
        found = changes(self._metric(), old, new, [], alpha, independent=True)[0]
        return found | {"right_to_wrong": int(self.went_wrong.sum()) if self.is_share else None}

    def _answers(self, values: Array, rows: Array) -> Answers:
        given = self.given[rows]
        if self.function is None and len(given):
            given = given / given.mean()
        return Answers(given[:, None], values[rows, None])

    def _metric(self) -> Metric:
        if function := self.function:

            def score(answers: Answers) -> float:
                return function(answers.truth[:, 0], answers.predictions[:, 0])

            return Metric("", "", direction=self.direction, function=score)
        if self.is_share:
            return Metric(
                "", "", range=(0, 1), losses=partial(_short_of, 1, 1), from_loss=one_minus
            )
        sign = -1 if self.is_surprise else self.direction
        best = 0.0 if self.is_surprise else sign * float(np.nanmax(sign * self.old))
        return Metric(
            "",
            "",
            direction=self.direction,
            losses=partial(_short_of, best, sign),
            from_loss=lambda loss: self.from_mean(best - sign * loss),
        )


def _short_of(best: float, sign: int, answers: Answers) -> Array:
    return np.asarray(answers.truth * sign * (best - answers.predictions)).ravel()


def readings(
    aggregation: str | None, old: pl.Series, new: pl.Series, direction: int
) -> Iterator[Paired]:
    """The ways in which the cells could give the score: one for an aggregation that we know.

    A task's own function is never run. The caller finds out which way gives its score, if any.
    """
    ways = [_NAMED[aggregation]] if aggregation in _NAMED else _UNNAMED
    for way in ways:
        with suppress(ValueError, TypeError, IndexError):  # the cells have another shape
            paired = way(old, new, direction)
            if paired.is_scored.any():
                yield paired


def is_known(aggregation: str | None) -> bool:
    return aggregation in _NAMED


def likelihoods(responses: pl.Series) -> pl.Series:
    """Of each option, from cells such as [["-6.5", "False"], ...]. Empty for generated text."""
    return responses.str.extract_all(_LIKELIHOOD).list.eval(
        pl.element().str.extract(_LIKELIHOOD).cast(pl.Float64, strict=False)
    )


def _numbers(cells: pl.Series) -> Array:
    """NaN where a question has no value. The harness writes NumPy's Booleans as text."""
    texts = cells.str.to_lowercase().str.strip_chars('[]" ')
    numbers = texts.replace({"true": "1", "false": "0"}).cast(pl.Float64, strict=False)
    if numbers.null_count() > cells.null_count() or numbers.is_infinite().any():
        raise ValueError
    return numbers.to_numpy().astype(float)


def _lists(cells: pl.Series) -> list[list[float]]:
    """Flattened. A NumPy array in a cell is logged as it prints, without commas."""
    if not cells.str.starts_with("[").all(ignore_nulls=False):
        raise ValueError
    words = (re.findall(r'[^][,"\s]+', cell.replace("\\n", " ")) for cell in cells)
    lists = [[float(json.loads(word.lower().rstrip("."))) for word in each] for each in words]
    if not all(math.isfinite(value) for each in lists for value in each):
        raise ValueError
    return lists


def _pairs(old: pl.Series, new: pl.Series, shared: int) -> tuple[Array, Array, Array]:
    """Of cells with two numbers: each run's own, and the one that both runs must have."""
    before, after = (np.array(_lists(each)).reshape(len(each), 2) for each in (old, new))
    if (before[:, shared] != after[:, shared]).any():
        raise ValueError
    return before[:, 1 - shared], after[:, 1 - shared], before[:, shared]


def _mean(old: pl.Series, new: pl.Series, direction: int) -> Paired:
    return Paired(_numbers(old), _numbers(new), np.ones(len(old)), direction)


def _median(old: pl.Series, new: pl.Series, direction: int) -> Paired:
    def upper_median(_: Array, values: Array) -> float:
        return float(np.sort(values)[len(values) // 2])

    return Paired(_numbers(old), _numbers(new), _numbers(old) * 0, direction, function=upper_median)


def _mean_of_items(old: pl.Series, new: pl.Series, direction: int) -> Paired:
    """As for IFEval, where a question has a Boolean for each of its instructions."""
    lists = _lists(old), _lists(new)
    sizes, others = ([len(each) for each in side] for side in lists)
    if sizes != others:
        raise ValueError
    before, after = (np.array([np.mean(each or np.nan) for each in side]) for side in lists)
    return Paired(before, after, np.array(sizes, dtype=float), direction)


def _perplexity(old: pl.Series, new: pl.Series, direction: int) -> Paired:
    ones = np.ones(len(old))
    return Paired(-_numbers(old), -_numbers(new), ones, direction, _exp, is_surprise=True)


def _per_unit(
    from_mean: Callable[[float], float], old: pl.Series, new: pl.Series, direction: int
) -> Paired:
    """A cell has a text's log-likelihood, and its number of words or bytes."""
    before, after, units = _pairs(old, new, shared=1)
    if (units <= 0).any():
        raise ValueError
    return Paired(-before / units, -after / units, units, direction, from_mean, is_surprise=True)


def _exp(surprise: float) -> float:
    return math.exp(min(surprise, 700))


def _bits(surprise: float) -> float:
    return surprise / math.log(2)


def _brier(old: pl.Series, new: pl.Series, direction: int) -> Paired:
    """A cell has the true option, and then each option's probability."""

    def errors(cells: pl.Series) -> Array:
        rows = _lists(cells)
        return np.array([np.square(p).sum() - 2 * p[int(truth)] + 1 for truth, *p in rows])

    return Paired(errors(old), errors(new), np.ones(len(old)), direction)


def _of_classes(
    score: Callable[[Array], float], old: pl.Series, new: pl.Series, direction: int
) -> Paired:
    """A cell has the true option and the chosen one. `score` takes their table of counts."""
    before, after, truth = _pairs(old, new, shared=0)
    if any((each % 1).any() for each in (before, after, truth)):
        raise ValueError
    options = np.unique([*before, *after, *truth, 0, 1])

    def function(truth: Array, chosen: Array) -> float:
        counts = np.zeros((len(options), len(options)))
        np.add.at(counts, (options.searchsorted(truth), options.searchsorted(chosen)), 1)
        return score(counts)

    return Paired(before, after, truth, direction, function=function)


def _f1_scores(counts: Array) -> Array:
    return np.asarray(2 * counts.diagonal() / (counts.sum(axis=0) + counts.sum(axis=1)).clip(min=1))


def _binary_f1(counts: Array) -> float:
    return float(_f1_scores(counts)[1])


def _macro_f1(counts: Array) -> float:
    return float(_f1_scores(counts)[counts.any(axis=0) | counts.any(axis=1)].mean())


def _weighted_f1(counts: Array) -> float:
    return float(np.average(_f1_scores(counts), weights=counts.sum(axis=1)))


def _micro_f1(counts: Array) -> float:
    return float(counts.trace() / counts.sum())


def _matthews(counts: Array) -> float:
    rows, true, chosen = counts.sum(), counts.sum(axis=1), counts.sum(axis=0)
    spread = (rows**2 - true @ true) * (rows**2 - chosen @ chosen)
    return float((counts.trace() * rows - true @ chosen) / math.sqrt(spread)) if spread else 0.0


Way = Callable[[pl.Series, pl.Series, int], Paired]
_NAMED: dict[str | None, Way] = {
    "mean": _mean,
    "nanmean": _mean,
    "median": _median,
    "perplexity": _perplexity,
    "weighted_perplexity": partial(_per_unit, _exp),
    "bits_per_byte": partial(_per_unit, _bits),
    "brier_score": _brier,
    "f1": partial(_of_classes, _binary_f1),
    "matthews_corrcoef": partial(_of_classes, _matthews),
}
_UNNAMED: list[Way] = [
    _mean,
    _mean_of_items,
    *(partial(_of_classes, each) for each in (_weighted_f1, _macro_f1, _micro_f1, _binary_f1)),
]
