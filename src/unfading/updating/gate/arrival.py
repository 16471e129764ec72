"""A new batch beside what is usual for the model. The gate's checks read only this."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from unfading.contract import Array
from unfading.data.hierarchy import Hierarchy
from unfading.metrics.metric import Answers
from unfading.updating.batches import NewRows

Profile = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Arrival:
    batch: NewRows
    rows: Array  # a sample of the batch, in order
    targets: list[str]
    profiles: list[Profile]  # of the recent batches, oldest first
    # The rest is missing for a model's first batch, or if the model cannot read the batch.
    answers: Answers | None = None  # on the sample
    predict: Callable[[Array, dict[str, float]], Array] | None = None  # rows, with columns scaled
    held_rows_of: Callable[[str], Array | None] | None = None  # the inputs of a known class
    hierarchy: Hierarchy | None = None
    is_plain_table: bool = False

    def pooled(self, key: str) -> Array:
        """The mean over the recent batches' rows, for each target."""
        rows = [profile["rows"] for profile in self.profiles]
        return np.asarray(np.average([each[key] for each in self.profiles], axis=0, weights=rows))

    def usual_skill(self) -> Array:
        """The median of the recent batches, less what luck may have added. NaN if none says."""
        if not self.profiles:
            return np.full(max(len(self.targets), 1), np.nan)
        columns = np.array([profile["skill"] for profile in self.profiles], dtype=float).T
        known = (column[np.isfinite(column)] for column in columns)
        medians = np.array([np.median(each) if len(each) else np.nan for each in known])
        rows = sum(profile["scored_rows"] for profile in self.profiles)
        return np.asarray(medians - 2.5 * (1 - medians**2) / np.sqrt(rows))

    def are_related(self, first: str, second: str) -> bool:
        """Whether two classes are the same, or one lies above the other."""
        if self.hierarchy is None:
            return first == second
        return first in self.hierarchy.line(second) or second in self.hierarchy.line(first)

    def target(self, column: int | np.integer) -> str:
        return f"'{self.targets[column]}'" if self.targets else "the class"
