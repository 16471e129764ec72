"""Means of each set of labels, one pooled scatter, and the space that the scatter whitens."""

import zlib
from dataclasses import dataclass

import numpy as np

from unfading.contract import Array
from unfading.learners.closed_form.unmix.budget import pooled
from unfading.state.hashing import generator

MOST_GROUPS, GROUP_ROWS = 16, 8
# Less ridge than this, as a share of each feature's variance, is lost in float32.
LEAST_RIDGE = 1e-3
PROBES = 32
CONFIDENCE = 0.85  # that a spread is no larger than its bound


@dataclass(frozen=True, eq=False)
class Geometry:
    """The sets' means, less the mean of all rows, after whitening."""

    counts: Array
    gram: Array  # their inner products
    signal: Array  # the same, less what sampling adds
    # [a, b]: an upper bound on the variance of a's rows, projected on the step from a's mean to
    # b's. 0 if a has too few rows to tell.
    spread: Array


class Moments:
    """A set's rows are dealt into groups, whose means differ by sampling alone.

    That shows how noisy the set's mean is, and how far its rows reach in any direction. A row's
    content picks its group, so rows that two sets share count as noise and not as likeness.
    """

    def __init__(self, features: int) -> None:
        self.means: Array = np.zeros((0, features), np.float32)  # of each group
        self.counts = np.zeros(0, dtype=np.int64)
        self.sets, self.groups = np.zeros((2, 0), dtype=np.int64)
        self.scatter = np.zeros((features, features), np.float32)  # its lower triangle

    def deal(self, x: Array, sets: Array, most_groups: int = MOST_GROUPS) -> Array:
        """Each row's position among the groups, which are made as needed."""
        sizes = np.bincount(np.append(self.sets, sets), np.append(self.counts, np.ones(len(x))))
        groups = 2 ** np.log2((sizes / GROUP_ROWS).clip(1, most_groups)).astype(np.int64)
        keys = sets * MOST_GROUPS + [zlib.crc32(row.tobytes()) for row in x] % groups[sets]
        known = self.sets * MOST_GROUPS + self.groups
        new = np.setdiff1d(keys, known)
        known = np.append(known, new)
        self.sets, self.groups = np.divmod(known, MOST_GROUPS)
        self.counts = np.pad(self.counts, (0, len(new)))
        self.means = np.pad(self.means, ((0, len(new)), (0, 0)))
        order = np.argsort(known)
        return np.asarray(order[np.searchsorted(known, keys, sorter=order)])

    def add(self, features: Array, places: Array) -> None:
        """Overwrites `features`."""
        from scipy.linalg import blas  # slow to import, and predicting needs none of SciPy

        for place in np.unique(places):
            rows, before = np.flatnonzero(places == place), self.counts[place]
            mean = features[rows].mean(axis=0, dtype=np.float64)
            step, total = mean - self.means[place], before + len(rows)
            # About this point, the rows' scatter includes what the move of the mean adds.
            features[rows] -= mean - step * np.sqrt(before / total)
            self.means[place] += step * len(rows) / total
            self.counts[place] = total
        blas.ssyrk(1.0, features.T, beta=1.0, c=self.scatter.T, overwrite_c=True)

    def rows_by_set(self) -> Array:
        """[set, group]: the group's number of rows if it is that set's, and else 0."""
        is_own = self.sets == np.arange(self.sets.max() + 1)[:, None]
        return np.where(is_own, self.counts, 0)

    def merge_features(self, into: Array) -> None:
        """As if every row so far had had sums of features, with feature j in sum `into[j]`."""
        whole = self.scatter + np.tril(self.scatter, -1).T
        self.scatter = np.tril(pooled(pooled(whole, into).T.copy(), into))
        self.means = pooled(self.means, into)

    def solved_with_noise(self, points: Array, ridge_rows: float) -> tuple[Array, float]:
        """Σ⁻¹ times each point, and a row's whitened squared distance from its mean."""
        from scipy.linalg import blas

        # Hutchinson's estimate of the trace of Σ⁻¹ times the scatter.
        signs = np.array([-1, 1], np.float32)
        probes = generator(0, "trace").choice(signs, (PROBES, points.shape[1]))
        offsets = self.means - (self.counts @ self.means / self.counts.sum()).astype(np.float32)
        sizes = np.sqrt(self.scatter.diagonal()).clip(min=1e-15)
        scattered = blas.ssymm(1.0, self.scatter.T, (probes / sizes).T).T
        solved = self._solve(np.vstack([points, scattered]), offsets, ridge_rows)
        trace = np.sum(solved[len(points) :] * probes * sizes, dtype=np.float64) / PROBES
        free = max(self.counts.sum() - len(self.counts), 1)
        return solved[: len(points)], max(float(trace / free), 0.0)

    def whiten(self, ridge_rows: float) -> tuple[Array, Array, Geometry]:
        """The mean of all rows, Σ⁻¹ times each set's mean less that, and their geometry."""
        centre = (self.counts @ self.means / self.counts.sum()).astype(np.float32)
        offsets = self.means - centre
        rows = self.rows_by_set()
        counts, odd = rows.sum(axis=1), rows @ (self.groups % 2)
        # Odd groups less even ones, scaled to be as noisy as the mean of all.
        balance = np.sqrt(odd * (counts - odd)) / counts
        sides = np.where(self.groups % 2, odd[:, None], (odd - counts)[:, None])
        contrasts = rows * balance[:, None] / np.where(sides, sides, 1)
        points = np.vstack([rows / counts[:, None], contrasts]).astype(np.float32) @ offsets
        solved = self._solve(points, offsets, ridge_rows)
        (means, noise), (directions, of_noise) = np.split(points, 2), np.split(solved, 2)
        gram, sampling = (
            (product + product.T).astype(np.float64) / 2
            for product in (means @ directions.T, noise @ of_noise.T)
        )
        spread = self._spread((offsets - means[self.sets]) @ directions.T)
        return centre, directions, Geometry(counts, gram, gram - sampling, spread)

    def _solve(self, points: Array, offsets: Array, ridge_rows: float) -> Array:
        """Σ counts `ridge_rows` more rows, whose features vary apart, each as much as in all."""
        from scipy.linalg import cho_factor, cho_solve

        rows = self.counts.sum()
        free = rows - len(self.counts)
        ridge_rows = max(ridge_rows, LEAST_RIDGE * free)
        variance = (self.scatter.diagonal() + self.counts @ np.square(offsets)) / rows
        varies = variance > 1e-10 * np.square(self.means).max(axis=0)
        scale = (varies / np.sqrt(np.where(varies, variance, 1))).astype(np.float32)
        system = self.scatter * scale
        system *= scale[:, None]
        system[np.diag_indices_from(system)] += ridge_rows
        factor = cho_factor(system.T, overwrite_a=True, check_finite=False)
        solved = cho_solve(factor, (points * scale).T, check_finite=False).T
        return np.asarray(solved * scale * np.float32(free + ridge_rows))

    def _spread(self, projected: Array) -> Array:
        from scipy.special import chdtri

        along = projected - np.take_along_axis(projected, self.sets[:, None], axis=1)
        squares = np.zeros((projected.shape[1],) * 2)
        np.add.at(squares, self.sets, self.counts[:, None] * np.square(along))
        free = np.bincount(self.sets) - 1
        return np.asarray(squares / np.where(free, chdtri(free, CONFIDENCE), np.inf)[:, None])
