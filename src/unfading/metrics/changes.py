"""Is a new model worse than an old one on the same rows? `compare` and `learn` share this rule.

A group of rows is worse when its whole interval lies on the bad side of 0. For a metric that is a
mean over rows, larger errors of the new model can only move the interval's good end the bad way.
So making a model worse never turns a refusal into a pass.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any
from warnings import catch_warnings

import numpy as np

from unfading.errors import InputError
from unfading.metrics.built_in import BUILT_IN
from unfading.metrics.intervals import (
    UNBOUNDED,
    critical_value,
    resampled_interval,
    total_interval,
)
from unfading.metrics.metric import Answers, Metric
from unfading.metrics.paired import ALPHA
from unfading.metrics.scores import Array
from unfading.metrics.yardstick import Errors, Yardstick, block_sums

Change = dict[str, Any]
Found = tuple[float, float, list[float] | None, bool]  # old, new, the interval, and if it is worse
RECALL = replace(BUILT_IN["accuracy"], name="recall", title="recall")


@dataclass(frozen=True, eq=False)
class RowGroup:
    by: str | None  # the column that it goes by, or None for all rows
    value: str | None
    rows: Array
    metric: Metric | None = None  # in place of the comparison's
    column: int | None = None  # the one target or label that counts
    scale: float = 1.0  # takes its drop into the units of the comparison's metric


def changes(
    metric: Metric,
    old: Answers,
    new: Answers,
    groups: Sequence[RowGroup],
    alpha: float = ALPHA,
    *,
    blocks: Array | None = None,
    independent: bool = False,
) -> tuple[Change, list[Change]]:
    """Overall, and each group: those that are significantly worse first, by how far they fell.

    The overall interval holds with probability 1 - alpha, however many groups there are. So do the
    groups' intervals all together, by Bonferroni's correction.

    Rows may depend on their neighbours, unless they are known to be `independent`. `blocks` has a
    number for each row, such as its day. Rows with one number then count as one, and the numbers
    say which rows are neighbours.
    """
    times = None if independent else np.arange(len(old))
    if blocks is not None:
        times = np.unique(blocks, return_inverse=True)[1]
    whole = _Pair(metric, old, new, times)
    (overall,) = whole.changes([RowGroup(None, None, np.arange(len(old)))], alpha)

    families: dict[tuple[str | None, Metric, int | None], list[RowGroup]] = {}
    for group in groups:
        families.setdefault((group.by, group.metric or metric, group.column), []).append(group)
    found = []
    for (_, own, column), family in families.items():
        is_whole = own is metric and column is None
        pair = whole if is_whole else _Pair(own, _only(old, column), _only(new, column), times)
        found += pair.changes(family, alpha / len(groups))
    return overall, sorted(found, key=lambda each: (not each["worse"], -(each["drop"] or 0)))


def part_groups(
    metric: Metric, answers: Answers, target_names: Sequence[str] = ()
) -> list[RowGroup]:
    """Each class, or each of several targets, so that a pooled score hides none of them.

    `answers` are the old model's.
    """
    scale = _scale(metric, answers)
    if answers.truth.dtype == bool:
        return _class_groups(metric, answers, scale)
    rows, targets = np.arange(len(answers)), answers.truth.shape[1]
    if targets == 1:
        return []
    groups, own = [], BUILT_IN["r2"] if metric.function else metric
    for column in range(targets):
        name = target_names[column] if target_names else str(column + 1)
        if own.has_units:  # it may grow by the same share as the pooled error
            error = own(answers.only(column))
            scale = metric(answers) / error if error > 0 else 1.0
        groups.append(RowGroup("target", name, rows, own, column, scale))
    return groups


def segment_groups(
    segments: Sequence[RowGroup], metric: Metric, answers: Answers
) -> list[RowGroup]:
    """A segment whose rows all have one class is judged as that class would be."""
    if answers.truth.dtype != bool or _for_one_class(metric) is metric:
        return list(segments)
    scale, found = _scale(metric, answers), []
    for segment in segments:
        truth = answers.truth[segment.rows]
        has_one_class = (truth == truth[0]).all()
        found.append(replace(segment, metric=RECALL, scale=scale) if has_one_class else segment)
    return found


def _scale(metric: Metric, answers: Answers) -> float:
    """The units of a user's function are unknown, so a score beyond 1 stands for the whole."""
    return float(np.fmax(1, abs(metric(answers)))) if metric.function else 1.0


def _for_one_class(metric: Metric) -> Metric:
    """Recall, unless the metric means something on the rows of one class."""
    fits = metric.name in ("accuracy", "pw_js", "log_loss") and not metric.function
    return metric if fits else RECALL


def _class_groups(metric: Metric, answers: Answers, scale: float) -> list[RowGroup]:
    own = _for_one_class(metric)
    by_label = own is RECALL and bool((answers.truth.sum(axis=1) > 1).any())
    return [
        RowGroup("class", name, np.flatnonzero(is_own), own, column if by_label else None, scale)
        for column, (name, is_own) in enumerate(zip(answers.classes, answers.truth.T, strict=True))
        if is_own.any()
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


def _only(answers: Answers, column: int | None) -> Answers:
    return answers if column is None else answers.only(column)


class _Pair:
    def __init__(self, metric: Metric, old: Answers, new: Answers, times: Array | None) -> None:
        self.metric, self.old, self.new = metric, old, new
        has_classes = old.truth.dtype == bool
        self.went_wrong = went_wrong(old, new) if has_classes else None
        # On all rows, so that every group is measured against one yardstick.
        self.is_mean = bool(metric.losses) and metric.is_row_mean
        plain = metric if self.is_mean else BUILT_IN["accuracy" if has_classes else "mae"]
        self.losses = _losses(plain, old), _losses(plain, new)
        signs = []
        if not has_classes and times is not None:
            signs = [np.sign(each.truth - each.predictions).sum(axis=1) for each in (old, new)]
        one_error = _one_error(plain, old) if plain.is_share else 0.0
        before, after = (np.fmax(each, 0) for each in self.losses)
        self.errors = Errors(before, after, signs, times, one_error)

    def changes(self, family: list[RowGroup], alpha: float) -> list[Change]:
        if len(family) == 1 and len(family[0].rows) == len(self.old):
            yardstick = self.errors.of_all_rows
        else:
            yardstick = Yardstick(self.errors, [group.rows for group in family])
        judge = self._by_losses if self.metric.losses else self._by_resampling
        return [self._change(group, *judge(yardstick, i, alpha)) for i, group in enumerate(family)]

    def _change(
        self, group: RowGroup, old: float, new: float, interval: list[float] | None, worse: bool
    ) -> Change:
        rows, is_defined = group.rows, math.isfinite(old) and math.isfinite(new)
        is_lost = math.isfinite(old) and not is_defined
        return {
            "by": group.by,
            "value": group.value,
            "rows": len(rows),
            "measure": self.metric.title,
            "old": old if math.isfinite(old) else None,
            "new": new if math.isfinite(new) else None,
            "change": new - old if is_defined else None,
            "drop": group.scale * self.metric.worsening(old, new) if is_defined else None,
            "interval": interval if is_defined else None,
            "worse": bool(worse and is_defined),
            "unchecked": "the new model's score is undefined" if is_lost else None,
            "right_to_wrong": None if self.went_wrong is None else int(self.went_wrong[rows].sum()),
        }

    def _by_losses(self, yardstick: Yardstick, group: int, alpha: float) -> Found:
        metric, rows, starts = self.metric, yardstick.rows[group], yardstick.starts[group]
        answers = self.old[rows]
        old, new = _losses(metric, answers), _losses(metric, self.new[rows])
        if np.isnan(old).any() and self.is_mean and not metric.is_share:
            old, new = self.losses[0][rows], self.losses[1][rows]  # as for R² of a constant truth
        before = float(old.mean())
        if np.isnan(old).any() or np.isnan(new).any():
            return metric.from_loss(before), math.nan, None, False

        rises, z = block_sums(new - old, starts), critical_value(alpha)
        unseen = []
        if self.is_mean and metric.is_share:  # few changed rows must not mean no doubt
            size = _one_error(metric, answers) / math.sqrt(2)
            unseen = [size, -size]
        elif self.is_mean:
            unseen = [-yardstick.unseen_gain(group) * self._own_units(old, rows)]
        least, most = (end / len(rows) for end in total_interval(rises, unseen, z, self.is_mean))
        if not self.is_mean and _has_too_few_of_a_class(answers, z):
            least, most = UNBOUNDED
        least = _raised(least, float(rises.sum()) / len(rows), yardstick.excess(group, alpha))

        score, interval = metric.from_loss(before), None
        if math.isfinite(most):
            ends = sorted(metric.from_loss(before + end) - score for end in (least, most))
            interval = [min(max(end, -1.0), 1.0) for end in ends] if metric.is_share else ends
        return score, metric.from_loss(float(new.mean())), interval, least > 0

    def _own_units(self, losses: Array, rows: Array) -> float:
        """A group's R² or WAPE divides by the group's own truth, unlike that of all rows."""
        on_all_rows = float(self.errors.old[rows].sum())
        return float(losses.sum()) / on_all_rows if on_all_rows else 0.0

    def _by_resampling(self, yardstick: Yardstick, group: int, alpha: float) -> Found:
        """For a user's function."""
        metric, rows, z = self.metric, yardstick.rows[group], critical_value(alpha)
        old, new = self.old[rows], self.new[rows]
        with catch_warnings(action="ignore"):
            before, after = metric(old), metric(new)

        def drop_on(drawn: Array) -> float:
            return metric.worsening(metric(old[drawn]), metric(new[drawn]))

        least, most = UNBOUNDED
        if not _has_too_few_of_a_class(old, z):
            least, most = resampled_interval(drop_on, len(rows), yardstick.starts[group], z)
        least = _raised(least, metric.worsening(before, after), yardstick.excess(group, alpha))
        ends = sorted(-metric.direction * end for end in (least, max(least, most)))
        return before, after, ends if math.isfinite(most) else None, least > 0


def _has_too_few_of_a_class(answers: Answers, z: float) -> bool:
    """A metric that weighs the classes alike may rest on a few rows, all of them unlucky."""
    if answers.truth.dtype != bool or not answers.truth.any():
        return False
    sizes = answers.truth.sum(axis=0)
    sizes = sizes[sizes > 0]
    return bool(len(sizes) ** 2 / (1 / sizes).sum() / 2 <= z**2)


def _raised(least: float, drop: float, excess: float) -> float:
    """The interval's good end, given that the drop is `excess` times what chance can do."""
    return drop * (1 - 1 / excess) if least <= 0 < drop and excess > 1 else least


def _losses(metric: Metric, answers: Answers) -> Array:
    """A loss too large to square still counts as huge. A division by 0 stays undefined."""
    losses = metric.row_losses(answers)
    if np.isinf(losses).all():
        return np.full(len(losses), np.nan)
    return np.asarray(losses.clip(max=1e150))


def _one_error(metric: Metric, answers: Answers) -> float:
    all_wrong = replace(answers, predictions=np.zeros_like(answers.truth))
    return float(np.fmax(metric.row_losses(all_wrong), 0).max())
