"""Which metric orders the methods, and which way."""

from collections.abc import Collection
from dataclasses import dataclass

from unfading.errors import InputError, unknown_name
from unfading.metrics.kinds import LOWER_IS_BETTER


@dataclass(frozen=True)
class Rank:
    """`sign` is -1 where less is better."""

    metric: str = ""
    sign: int = 1

    @classmethod
    def read(cls, text: str | None, metrics: Collection[str], own: Collection[str]) -> "Rank":
        """`next`, or for one of the user's `own` metrics `mae:low` or `gain:high`."""
        if not text:
            return cls()
        metric, _, way = text.partition(":")
        if metric not in metrics:
            raise unknown_name("metric", metric, metrics, " to rank by")
        if way not in ("low", "high") and (way or is_own(metric, own)):
            raise InputError(f"Say which is better: rank by {metric}:low or {metric}:high.")
        return cls(metric, -1 if way == "low" or (not way and metric in LOWER_IS_BETTER) else 1)


def is_own(metric: str, own: Collection[str]) -> bool:
    return metric in own or metric.removeprefix("mean_") in own
