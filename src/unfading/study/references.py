"""The figures that a study takes from papers: beside its own methods, and as quoted rows."""

from typing import Any

from pydantic import Field, NonNegativeFloat

from unfading.errors import InputError, unknown_name
from unfading.metrics.metric import HIGHER
from unfading.metrics.run_metrics import ALL_COSTS, expected_keys, is_expected, is_ratio, metric_of
from unfading.result import Result
from unfading.settings.base import Settings

Figures = dict[str, float | tuple[float, NonNegativeFloat]]  # as a study file gives them
Published = dict[str, list[Any]]  # for each metric, a mean and a deviation or None


class _Quoted(Settings):
    label: str = Field(min_length=1)
    source: str = Field(min_length=1)
    figures: Figures = Field(min_length=1)
    upper_bound: bool = False


def quoted_row(given: dict[str, Any]) -> dict[str, Any]:
    """A row of figures for a method that is not run."""
    row = _Quoted.checked(given, "a quoted row")
    return dict(row) | {"figures": as_pairs(row.figures)}


def as_pairs(figures: Figures) -> Published:
    return {key: list(v) if isinstance(v, tuple) else [v, None] for key, v in figures.items()}


def check_figures(figures: Published, header: Result, whose: str, is_whole: bool) -> None:
    """`is_whole` says that the run has all of the protocol's tasks."""
    for key, (mean, deviation) in figures.items():
        may_be_later = "after_" in key and not is_whole
        if not (is_expected(header, key) or key in ALL_COSTS or may_be_later):
            valid = [*expected_keys(header), f"after_{header.tasks[-1]}", *ALL_COSTS]
            raise unknown_name("metric", key, valid, f" in the figures of {whose}")
        if too_large := _beyond_one(header, key, mean, deviation):
            raise InputError(
                f"{whose}: {key} cannot be {too_large:g}. Give figures as fractions, here "
                f"{too_large / 100:g}; --percent multiplies them by 100."
            )


def _beyond_one(header: Result, key: str, mean: float, deviation: float | None) -> float | None:
    """A figure that can only be a percentage. R² has no floor, so neither have its changes."""
    if not is_ratio(header, key):
        return None
    if header.kind != "numbers":
        return next((each for each in (mean, deviation or 0) if abs(each) > 1), None)
    metric = metric_of(header, key)
    return mean if metric.direction == HIGHER and not metric.is_change and mean > 1 else None
