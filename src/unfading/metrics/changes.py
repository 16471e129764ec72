"""Is a new model worse than an old one on the same rows? `compare` and `learn` share this rule.

A group of rows is worse when its whole interval lies on the bad side of 0. For a metric that is a
mean over rows, larger errors of the new model can only move the interval's good end the bad way.
So making a model worse never turns a refusal into a pass.
"""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any
from warnings import catch_warnings

import numpy as np

from unfading.errors import InputError
from unfading.metrics.built_in import BUILT_IN
from unfading.metrics.metric import Answers, Metric
from unfading.metrics.paired import ALPHA
from unfading.metrics.scores import Array
from unfading.state.hashing import generator

Change = dict[str, Any]
# A rise of so many of the old model's standard errors is significant, however few rows cause it.
BLOW_UP = 20
FEWEST_RESAMPLES, MOST_RESAMPLES = 400, 4000


@dataclass(frozen=True, eq=False)
class RowGroup:
    by: str | None  # the column that it goes by, or None for all rows
    value: str | None
    rows: Array
    metric: Metric | None = None  # in place of the comparison's


def changes(
    metric: Metric, old: Answers, new: Answers, groups: Sequence[RowGroup], alpha: float = ALPHA
) -> tuple[Change, list[Change]]:
    """Overall, and each group: those that are significantly worse first, by how far they fell.

    The overall interval holds with probability 1 - alpha, however many groups there are. So do the
    groups' intervals all together, by Bonferroni's correction.
    """
    pair = _Pair(metric, old, new)
    overall = pair.change(RowGroup(None, None, np.arange(len(old))), alpha)
    found = [pair.change(group, alpha / len(groups)) for group in groups]
    return overall, sorted(found, key=lambda each: (not each["worse"], -(each["drop"] or 0)))


def class_groups(metric: Metric, answers: Answers) -> list[RowGroup]:
    """The rows of each class, where the metric means something on one class alone."""
    if metric.name == "balanced_accuracy":
        metric = BUILT_IN["accuracy"]
    if metric.name not in ("accuracy", "pw_js", "log_loss") or metric.function:
        return []
    pairs = zip(answers.classes, answers.truth.T, strict=True)
    return [
        RowGroup("class", name, np.flatnonzero(own), metric) for name, own in pairs if own.any()
    ]


def check_max_drop(max_drop: float | None) -> None:
    if max_drop is not None and not (math.isfinite(max_drop) and max_drop >= 0):
        raise InputError(f"--max-drop must be 0 or more, not {max_drop}.")


def beyond(found: Iterable[Change], max_drop: float) -> list[Change]:
    """The changes that break a gate: significant, and larger than `max_drop`. Worst first."""
    broken = [each for each in found if each["worse"] and each["drop"] > max_drop]
    return sorted(broken, key=lambda each: -each["drop"])


def went_wrong(old: Answers, new: Answers) -> Array:
    """Marks the rows of classes that went from right to wrong."""
    was_right, is_right = ((each.truth == each.predictions).all(axis=1) for each in (old, new))
    return np.asarray(was_right & ~is_right & old.truth.any(axis=1))


class _Pair:
    def __init__(self, metric: Metric, old: Answers, new: Answers) -> None:
        self.metric, self.old, self.new = metric, old, new
        self.went_wrong = went_wrong(old, new) if old.truth.dtype == bool else None
        # On all rows, so that every group is measured against one yardstick.
        self.losses = None
        if metric.losses and metric.is_row_mean and not metric.is_share:
            self.losses = _finite(metric.row_losses(old)), _finite(metric.row_losses(new))
            self.blow_up = BLOW_UP * math.sqrt(np.square(self.losses[0]).sum())

    def change(self, group: RowGroup, alpha: float) -> Change:
        metric, rows = group.metric or self.metric, group.rows
        if metric.losses:
            old, new, interval, worse = self._by_losses(metric, rows, alpha)
        else:
            old, new, interval, worse = _by_resampling(
                metric, self.old[rows], self.new[rows], alpha
            )
        is_defined = math.isfinite(old) and math.isfinite(new)
        return {
            "by": group.by,
            "value": group.value,
            "rows": len(rows),
            "old": old if math.isfinite(old) else None,
            "new": new if math.isfinite(new) else None,
            "change": new - old if is_defined else None,
            "drop": metric.worsening(old, new) if is_defined else None,
            "interval": interval if is_defined else None,
            "worse": bool(worse and is_defined),
            "right_to_wrong": None if self.went_wrong is None else int(self.went_wrong[rows].sum()),
        }

    def _by_losses(
        self, metric: Metric, rows: Array, alpha: float
    ) -> tuple[float, float, list[float] | None, bool]:
        answers = self.old[rows]
        old, new = _finite(metric.row_losses(answers)), _finite(metric.row_losses(self.new[rows]))
        if np.isnan(old).any() and self.losses:  # as R² is where the group's truth is constant
            old, new = self.losses[0][rows], self.losses[1][rows]
        if np.isnan(old).any() or np.isnan(new).any():
            return math.nan, math.nan, None, False

        rises, z = new - old, NormalDist().inv_cdf(1 - alpha / 2)
        least, most = -math.inf, math.inf
        if len(rows) > z**2:
            unseen = _unseen_changes(metric, answers, old)
            least = _least_mean(np.append(rises, unseen), z, metric.is_row_mean)
            most = -_least_mean(np.append(-rises, unseen), z, metric.is_row_mean)
            scale = 1 + len(unseen) / len(rows)  # the added rows must not dilute the mean
            least, most = least * scale, most * scale
        if self.losses:
            rise = float((self.losses[1][rows] - self.losses[0][rows]).sum())
            if rise > self.blow_up:
                least = max(least, float(rises.mean()) * (1 - self.blow_up / rise))

        before = metric.from_loss(float(old.mean()))
        interval = None
        if math.isfinite(most):
            ends = sorted(
                metric.from_loss(float(old.mean()) + end) - before for end in (least, most)
            )
            interval = [min(max(end, -1.0), 1.0) for end in ends] if metric.is_share else ends
        return before, metric.from_loss(float(new.mean())), interval, least > 0


def _finite(losses: Array) -> Array:
    """A loss too large to square still counts as huge. A division by 0 stays undefined."""
    if np.isinf(losses).all():
        return np.full(len(losses), np.nan)
    return np.asarray(losses.clip(max=1e150))


def _unseen_changes(metric: Metric, answers: Answers, old_losses: Array) -> list[float]:
    """Changes that count against each end of the interval, as if they had been seen too.

    Few changed rows must not mean no doubt. And where errors are skewed, the rare rows that would
    favour one model are often missing from a small group.
    """
    if not metric.is_row_mean:
        return []
    if metric.is_share:
        all_wrong = replace(answers, predictions=np.zeros_like(answers.truth))
        size = float(metric.row_losses(all_wrong).max()) / math.sqrt(2)
        return [size, -size]
    return [-float(np.quantile(old_losses, 0.99))]


def _least_mean(values: Array, z: float, may_cap: bool) -> float:
    """The lower end of an interval for the mean: the least m with Σ(v − m) ≤ z·√Σ(v − m)².

    Unlike a t interval, this holds for few rows and heavy tails (Efron, 1969). For right or wrong
    it is McNemar's test. A huge value would widen it, though it only raises the mean. So the
    values are also tried with a cap on them, at every height, and the highest end counts.
    """
    rows = len(values)
    ordered = np.sort(values)
    above = np.arange(rows - 1, -1, -1)  # how many values lie above each
    sums, squares = np.cumsum(ordered), np.cumsum(np.square(ordered))

    def lower_ends(caps: Array) -> Array:
        means = (sums + above * caps) / rows
        variances = ((squares + above * np.square(caps)) / rows - np.square(means)).clip(min=0)
        return np.asarray(means - z * np.sqrt(variances / (rows - z**2)))

    if not may_cap:
        return float(lower_ends(ordered)[-1])
    # Between two neighbouring values, the best cap is where the end's derivative is 0.
    below = rows - above
    scatter = (squares - np.square(sums) / below).clip(min=0)
    slope = z**2 * below**2 / (rows * (rows - z**2)) - above * below / rows
    with np.errstate(divide="ignore", invalid="ignore"):
        best = sums / below + np.sqrt(np.where(slope > 0, scatter / slope, np.inf))
    caps = best.clip(ordered, np.append(ordered[1:], ordered[-1]))
    return float(lower_ends(caps).max())


def _by_resampling(
    metric: Metric, old: Answers, new: Answers, alpha: float
) -> tuple[float, float, list[float] | None, bool]:
    """A paired percentile bootstrap, for a user's function."""
    before, after = metric(old), metric(new)
    if len(old) <= NormalDist().inv_cdf(1 - alpha / 2) ** 2:
        return before, after, None, False
    rng = generator(0, "paired bootstrap")
    resamples = int(np.clip(4 / alpha, FEWEST_RESAMPLES, MOST_RESAMPLES))
    values = np.full((resamples, 2), np.nan)
    for pair in values:
        rows = rng.integers(len(old), size=len(old))
        with suppress(InputError), catch_warnings(action="ignore"):  # a resample may lack a class
            pair[:] = metric(old[rows]), metric(new[rows])
    values = values[np.isfinite(values).all(axis=1)]
    if len(values) < resamples / 2:
        return before, after, None, False
    drops = metric.direction * (values[:, 0] - values[:, 1])
    least, most = np.quantile(drops, [alpha / 2, 1 - alpha / 2]).tolist()
    blow_up = BLOW_UP * float(values[:, 0].std())
    if blow_up > 0:
        least = max(least, metric.worsening(before, after) - blow_up)
    ends = sorted(-metric.direction * end for end in (least, max(least, most)))
    return before, after, ends, least > 0
