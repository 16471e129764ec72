"""What `compare` concludes from the changes. What was not checked has not passed."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from unfading.errors import some_of
from unfading.metrics.changes import Change, beyond
from unfading.result import FORMAT

LARGE_FALL = 0.2
MOST_NAMED = 20  # among more groups than this, some always fall by chance


@dataclass(frozen=True)
class Comparison:
    """`groups` come worst first. Each, and `overall`, has a verdict: passed, worse or unchecked."""

    kind: str
    overall: Change
    groups: list[Change]
    warnings: list[str]
    right_to_wrong: pl.DataFrame | None = field(repr=False)  # those rows; None for numbers
    metric: str = ""
    title: str = ""  # of the metric
    other_metrics: dict[str, Change] = field(default_factory=dict)  # on all rows, and not gated
    max_drop: float | None = None

    @property
    def broken(self) -> list[Change]:
        """Those that are worse by more than `max_drop`."""
        return [] if self.max_drop is None else beyond([self.overall, *self.groups], self.max_drop)

    @property
    def unchecked(self) -> list[Change]:
        return [each for each in (self.overall, *self.groups) if each["unchecked"]]

    @property
    def refused(self) -> bool:
        return self.max_drop is not None and bool(self.broken or self.unchecked)

    def to_dict(self) -> dict[str, Any]:
        fields = {key: value for key, value in vars(self).items() if key != "right_to_wrong"}
        unchecked = [name_of(each) for each in self.unchecked]
        return {"format": FORMAT, "refused": self.refused, "unchecked": unchecked} | fields


def name_of(change: Change) -> str:
    if "metric" not in change:
        return f"{change['by']} = {change['value']}" if change["by"] else "all rows"
    about = [change["metric"] or "no score"]  # of a language model
    if change["filter"] != "none":
        about.append(change["filter"])
    if change["by"] == "group":
        about.append("group")
    return f"{change['value']} ({', '.join(about)})"


def with_verdict(change: Change, max_drop: float | None, stands_alone: bool) -> Change:
    """A change that `stands_alone` is no part of a larger one that answers for its rows.

    Without an interval, it passes only if it did not fall by more than the limit.
    """
    is_untested = not (change["interval"] or change["worse"] or change["unchecked"])
    if stands_alone and is_untested and (change["drop"] or 0) > (max_drop or 0):
        is_paired = change.get("is_paired", True)
        cause = "has too few rows" if is_paired else "cannot be paired"
        change = change | {"unchecked": f"it fell, and {cause} to tell that from chance"}
    if change["unchecked"]:
        return change | {"verdict": "unchecked"}
    return change | {"verdict": "worse" if change["worse"] else "passed"}


def worst_first(found: list[Change]) -> list[Change]:
    ranks = {"worse": 0, "unchecked": 1, "passed": 2}
    return sorted(found, key=lambda each: (ranks[each["verdict"]], -(each["drop"] or 0)))


def unchecked_warnings(found: list[Change]) -> list[str]:
    by_reason: dict[str, list[str]] = {}
    for each in found:
        if each["unchecked"]:
            by_reason.setdefault(each["unchecked"], []).append(name_of(each))
    return [f"Unchecked: {some_of(names, 100)}: {reason}." for reason, names in by_reason.items()]


def unsure_falls(found: list[Change], least: float) -> list[str]:
    """Warnings of what the rows cannot settle. A fall counts if it is larger than `least`."""
    sizes, warnings = Counter(each["by"] for each in found), []
    passed = [each for each in found if each["verdict"] == "passed" and each.get("is_paired", True)]
    untested = [each for each in passed if not each["interval"]]
    few = [name_of(each) for each in untested if sizes[each["by"]] <= MOST_NAMED]
    many = Counter(each["by"] for each in untested if sizes[each["by"]] > MOST_NAMED)
    few += [f"{count:,} of {sizes[by]:,} groups by {by}" for by, count in many.items()]
    if few:
        warnings.append(f"These have too few independent rows for an interval: {some_of(few)}.")
    large = [e for e in passed if (e["drop"] or 0) > least and sizes[e["by"]] <= MOST_NAMED]
    if large:
        falls = [f"{_short_name(each)} ({each['change']:+.3g})" for each in large]
        warnings.append(
            f"These fell by more than {least:.3g}, but chance could explain it: {some_of(falls)}."
        )
    return warnings


def _short_name(change: Change) -> str:
    """A table's class or segment goes by its value alone."""
    if change["by"] is None or "metric" in change:
        return name_of(change)
    return str(change["value"])
