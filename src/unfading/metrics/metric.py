"""What a metric means. Ranking, tuning, gates, tables and figures all read it from here."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from unfading.contract import KindName
from unfading.metrics.scores import Array

HIGHER, LOWER, UNKNOWN = 1, -1, 0
Needs = Literal["predictions", "scores", "probabilities"]


@dataclass(frozen=True, eq=False)
class Answers:
    """A model's answers for some rows, beside the truth.

    Each array has a column for each target or class. On classes, the first two are Boolean.
    """

    truth: Array
    predictions: Array
    classes: tuple[str, ...] = ()
    scores: Array | None = None  # the higher, the likelier
    probabilities: Array | None = None

    def __len__(self) -> int:
        return len(self.truth)

    def __getitem__(self, rows: Array) -> "Answers":
        return Answers(
            self.truth[rows],
            self.predictions[rows],
            self.classes,
            None if self.scores is None else self.scores[rows],
            None if self.probabilities is None else self.probabilities[rows],
        )

    def only(self, column: int) -> "Answers":
        """For one target or class."""
        return Answers(
            self.truth[:, [column]],
            self.predictions[:, [column]],
            self.classes[column : column + 1],
            None if self.scores is None else self.scores[:, [column]],
        )


def unchanged(loss: float) -> float:
    return loss


def one_minus(loss: float) -> float:
    return 1 - loss


@dataclass(frozen=True)
class Metric:
    """A number that judges a model.

    One that can be taken on any rows has `losses` or a `function`. The others, such as BWT,
    summarise a whole run.
    """

    name: str
    title: str
    definition: str = ""
    direction: int = HIGHER
    range: tuple[float, float] = (-math.inf, math.inf)
    kinds: tuple[KindName, ...] = ("numbers", "class", "labels")
    needs: Needs = "predictions"
    # A loss for each row, and how their mean gives the metric.
    losses: Callable[[Answers], Array] | None = None
    from_loss: Callable[[float], float] = unchanged
    is_row_mean: bool = True  # if not, the losses are each row's influence, as a jackknife gives it
    function: Callable[[Answers], float] | None = None
    is_change: bool = False  # shown with its sign
    has_units: bool = False  # so it is never shown as a percentage

    @property
    def is_share(self) -> bool:
        return self.range == (0, 1)

    def __call__(self, answers: Answers) -> float:
        """NaN where it is undefined."""
        if not len(answers):
            return math.nan
        if self.function:
            return self.function(answers)
        loss = float(self.row_losses(answers).mean())
        return self.from_loss(loss) if math.isfinite(loss) else math.nan

    def row_losses(self, answers: Answers) -> Array:
        assert self.losses
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            return np.asarray(self.losses(answers), dtype=np.float64)

    def worsening(self, old: float, new: float) -> float:
        """Above 0 if `new` is the worse value."""
        return self.direction * (old - new)
