"""The moments as they are kept between tasks: one triangle of the scatter, and rounded groups."""

from typing import Self

import numpy as np

from unfading.contract import Array
from unfading.learners.closed_form.unmix.moments import Moments
from unfading.state.stateful import Stateful


class PackedMoments(Stateful):
    """A group's mean is its set's mean plus `offsets` times `steps`.

    If `deviations` is set, the triangle holds correlations in 16 bits. Otherwise it is the
    scatter's own.
    """

    def __init__(self, features: int) -> None:
        self.counts = np.zeros(0, dtype=np.int64)
        self.sets, self.groups = np.zeros((2, 0), dtype=np.int64)
        self.set_means = np.zeros((0, features), np.float32)
        self.offsets: Array = np.zeros((0, features), np.int16)
        self.steps = np.ones(features, np.float32)
        self.triangle: Array = np.zeros(0, np.float32)  # empty before the first task
        self.deviations: Array | None = None

    @classmethod
    def of(cls, moments: Moments, is_compact: bool) -> Self:
        from scipy.linalg import lapack

        packed = cls(len(moments.scatter))
        packed.counts, packed.sets, packed.groups = moments.counts, moments.sets, moments.groups
        rows = moments.rows_by_set()
        packed.set_means = (rows / rows.sum(axis=1)[:, None]).astype(np.float32) @ moments.means
        offsets = moments.means - packed.set_means[moments.sets]
        whole = np.int8 if is_compact else np.int16
        packed.steps = _or_one(np.abs(offsets).max(axis=0) / np.iinfo(whole).max)
        packed.offsets = _rounded(offsets / packed.steps, whole)
        if not is_compact:
            packed.triangle = lapack.strttp(moments.scatter.T)[0]
            return packed
        packed.deviations = np.sqrt(moments.scatter.diagonal())
        scale = _or_one(packed.deviations)
        correlations = lapack.strttp((moments.scatter / scale / scale[:, None]).T)[0]
        packed.triangle = _rounded(correlations * np.iinfo(np.int16).max, np.int16)
        return packed

    def unpacked(self) -> Moments:
        from scipy.linalg import lapack

        features = len(self.steps)
        moments = Moments(features)
        moments.counts, moments.sets, moments.groups = self.counts.copy(), self.sets, self.groups
        moments.means = self.set_means[self.sets] + self.offsets * self.steps
        if len(self.triangle):
            moments.scatter = lapack.stpttr(features, np.asarray(self.triangle, np.float32))[0].T
        if self.deviations is not None:
            moments.scatter *= self.deviations / np.iinfo(np.int16).max
            moments.scatter *= self.deviations[:, None]
        return moments


def _or_one(scales: Array) -> Array:
    return np.where(scales > np.finfo(np.float32).tiny, scales, np.float32(1))


def _rounded(values: Array, whole: type[np.signedinteger]) -> Array:
    most = np.iinfo(whole).max
    return np.asarray(np.rint(values).clip(-most, most), dtype=whole)
