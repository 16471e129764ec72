"""What changed between two models on the same rows, overall and group by group."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from unfading.metrics.paired import ALPHA
from unfading.metrics.scores import Array

Group = tuple[str | None, str | None, Array]  # what it goes by, its value there, and its rows


@dataclass(frozen=True, eq=False)
class Outcomes:
    """How two models did on each row: scores from 0 to 1, or squared errors beside the `truth`."""

    old: Array
    new: Array
    truth: Array | None = None

    @property
    def spoilt(self) -> Array:
        """Marks the rows that went from right to wrong."""
        return np.asarray((self.old == 1) & (self.new < 1))

    def scores(self, rows: Array) -> tuple[Array, Array]:
        """For numbers, their means are R². A constant truth takes the variance of all rows."""
        if self.truth is None:
            return self.old[rows], self.new[rows]
        own = self.truth[rows]
        variance = np.where(np.ptp(own, axis=0) > 0, own.var(axis=0), self.truth.var(axis=0))
        return 1 - (self.old[rows] / variance).mean(1), 1 - (self.new[rows] / variance).mean(1)


def changes(
    outcomes: Outcomes, groups: Sequence[Group]
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Overall, and each group: those that are established as worse first, by their fall.

    The overall interval holds 95% of the time, however many groups there are. So do theirs all
    together, by Bonferroni's correction. Each side errs downward half as often.
    """
    alone, z = (NormalDist().inv_cdf(1 - ALPHA / 2 / max(count, 1)) for count in (1, len(groups)))
    overall = _change(outcomes, (None, None, np.arange(len(outcomes.old))), alone)
    each = (_change(outcomes, group, z) for group in groups)
    return overall, sorted(each, key=lambda group: (not group["worse"], group["change"]))


def class_groups(by: str, classes: Iterable[str], truth: Array) -> list[Group]:
    """`truth` has a Boolean column for each class."""
    pairs = zip(classes, truth.T, strict=True)
    return [(by, name, np.flatnonzero(own)) for name, own in pairs if own.any()]


def _change(outcomes: Outcomes, group: Group, z: float) -> dict[str, Any]:
    by, value, rows = group
    (old, new), is_bounded = outcomes.scores(rows), outcomes.truth is None
    interval = _interval(new - old, z, is_bounded)
    return {
        "by": by,
        "value": value,
        "rows": len(rows),
        "old": float(old.mean()),
        "new": float(new.mean()),
        "change": float((new - old).mean()),
        "interval": interval,
        "worse": bool(interval and interval[1] < 0),
        "right_to_wrong": int(outcomes.spoilt[rows].sum()) if is_bounded else None,
    }


def _interval(differences: Array, z: float, is_bounded: bool) -> list[float] | None:
    """The means m for which Σ(d − m) is within z·√Σ(d − m)². For right or wrong, McNemar's test.

    Unlike a t interval, it stays valid for few rows and heavy tails (Efron, 1969). One more
    changed row is assumed of bounded scores, so that no changes do not mean no doubt.
    """
    rows, mean = len(differences), float(differences.mean())
    if rows <= z**2:
        return None
    margin = z * float(np.sqrt((differences.var() + is_bounded / rows) / (rows - z**2)))
    ends = [mean - margin, mean + margin]
    return [min(max(end, -1.0), 1.0) for end in ends] if is_bounded else ends
