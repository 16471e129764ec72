"""The moments as they are kept between tasks."""

from typing import Self

import numpy as np

from unfading.contract import Array
from unfading.learners.closed_form.unmix import budget, rounding
from unfading.learners.closed_form.unmix.moments import Moments
from unfading.state.stateful import Stateful


class PackedMoments(Stateful):
    """`parts` is empty before the first task.

    Under a budget it is what rounding.py makes. Otherwise it has one triangle of the scatter, and
    a group's mean is its set's mean plus `offsets` times `steps`.
    """

    def __init__(self, features: int) -> None:
        self.features = features
        self.counts = np.zeros(0, dtype=np.int64)
        self.sets, self.groups = np.zeros((2, 0), dtype=np.int64)
        self.parts: rounding.Parts = {}

    @classmethod
    def whole(cls, moments: Moments) -> Self:
        from scipy.linalg import lapack

        packed, set_means = cls._of_groups(moments), moments.set_means()
        offsets, steps = rounding.in_steps(moments.means - set_means[moments.sets], np.int16)
        packed.parts = {"set_means": set_means, "offsets": offsets, "steps": steps}
        packed.parts["triangle"] = lapack.strttp(moments.scatter.T)[0]
        return packed

    @classmethod
    def rounded(cls, moments: Moments, fine_columns: int) -> Self:
        packed = cls._of_groups(moments)
        packed.parts = rounding.rounded_scatter(moments.scatter, fine_columns)
        means, counts = packed._by_set(moments.means), packed._by_set(moments.counts)
        packed.parts |= rounding.rounded_means(means, counts, packed.parts["deviations"])
        return packed

    def unpacked(self) -> Moments:
        from scipy.linalg import lapack

        moments, parts = Moments(self.features), self.parts
        moments.counts, moments.sets, moments.groups = self.counts.copy(), self.sets, self.groups
        if "factor" in parts:
            means = rounding.restored_means(parts, self._by_set(self.counts))
            moments.means = means[self.sets, self.groups]
            moments.scatter = rounding.restored_scatter(parts)
        elif parts:
            moments.means = parts["set_means"][self.sets] + parts["offsets"] * parts["steps"]
            triangle = np.asarray(parts["triangle"], np.float32)
            moments.scatter = lapack.stpttr(self.features, triangle)[0].T
            if "scales" in parts:  # release 0.3.0 met a budget with a triangle of 16 bits
                moments.scatter *= np.outer(parts["scales"], parts["scales"])
        return moments

    @classmethod
    def _of_groups(cls, moments: Moments) -> Self:
        packed = cls(len(moments.scatter))
        packed.counts = moments.counts
        packed.sets, packed.groups = moments.sets.astype(np.int32), moments.groups.astype(np.int8)
        return packed

    def _by_set(self, values: Array) -> Array:
        """[set, group], with 0 for a group that has no rows."""
        table = np.zeros((self.sets.max() + 1, budget.GROUPS, *values.shape[1:]), values.dtype)
        table[self.sets, self.groups] = values
        return table
