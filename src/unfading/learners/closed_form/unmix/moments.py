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

    def set_means(self) -> Array:
        rows = self.rows_by_set()
        return np.asarray((rows / rows.sum(axis=1)[:, None]).astype(np.float32) @ self.means)

    def centre(self) -> Array:
        """The mean of all rows."""
        return np.asarray(self.counts @ self.means / self.counts.sum(), np.float32)

    def merge_features(self, into: Array) -> None:
        """As if every row so far had had sums of features, with feature j in sum `into[j]`.

        The sums must be numbered in the order of their first features.
        """
        scatter, firsts = self.scatter, np.unique(into, return_index=True)[1]
        for feature in np.setdiff1d(np.arange(len(into)), firsts):
            first = firsts[into[feature]]
            line = np.append(scatter[feature, :feature], scatter[feature:, feature])
            line[first] = 2 * line[first] + line[feature]
            scatter[first, :first] += line[:first]
            scatter[first:, first] += line[first:]
        self.scatter = scatter.take(firsts, axis=0).take(firsts, axis=1)
        self.means = pooled(self.means, into)

    def solved_with_noise(self, points: Array, ridge_rows: float) -> tuple[Array, float]:
        """Σ⁻¹ times each point, and a row's whitened squared distance from its mean."""
        from scipy.linalg import blas

        # Hutchinson's estimate of the trace of Σ⁻¹ times the scatter.
        signs = np.array([-1, 1], np.float32)
        probes = generator(0, "trace").choice(signs, (PROBES, points.shape[1]))
        sizes = np.sqrt(self.scatter.diagonal().clip(min=1e-30))
        scattered = blas.ssymm(1.0, self.scatter.T, (probes / sizes).T).T
        solved = Covariance(self, ridge_rows).solved(np.vstack([points, scattered]))
        trace = np.sum(solved[len(points) :] * probes * sizes, dtype=np.float64) / PROBES
        free = max(self.counts.sum() - len(self.counts), 1)
        return solved[: len(points)], max(float(trace / free), 0.0)

    def whiten(self, covariance: "Covariance") -> tuple[Array, Geometry]:
        """Σ⁻¹ times each set's mean less the centre, and the geometry of those means."""
        offsets = self.means - self.centre()
        rows = self.rows_by_set()
        counts, odd = rows.sum(axis=1), rows @ (self.groups % 2)
        # Odd groups less even ones, scaled to be as noisy as the mean of all.
        balance = np.sqrt(odd * (counts - odd)) / counts
        sides = np.where(self.groups % 2, odd[:, None], (odd - counts)[:, None])
        contrasts = rows * balance[:, None] / np.where(sides, sides, 1)
        points = np.vstack([rows / counts[:, None], contrasts]).astype(np.float32) @ offsets
        solved = covariance.solved(points)
        (means, noise), (directions, of_noise) = np.split(points, 2), np.split(solved, 2)
        gram, sampling = (
            (product + product.T).astype(np.float64) / 2
            for product in (means @ directions.T, noise @ of_noise.T)
        )
        spread = self._spread((offsets - means[self.sets]) @ directions.T)
        return directions, Geometry(counts, gram, gram - sampling, spread)

    def left_out(self, rows: Array, places: Array, covariance: "Covariance") -> tuple[Array, Array]:
        """For rows that were added at `places`: how each would look had it been left out.

        Whitening has shortened a row's own residual. The first result is the row with that undone,
        by the formula of Sherman and Morrison. The second is what the row adds, by being in its
        set's mean, to its inner product with that mean.
        """
        sets, in_group, centre = self.sets[places], self.counts[places], self.centre()

        def whitened(means: Array, chosen: Array) -> Array:
            used, position = np.unique(chosen, return_inverse=True)
            return np.asarray(covariance.whitened(means[used] - centre)[position])

        points = covariance.whitened(rows - centre)
        residuals = points - whitened(self.means, places)
        weight = in_group / np.maximum(in_group - 1, 1) / covariance.rows
        leverage = weight * _dots(residuals, residuals)
        stretch = weight * _dots(points, residuals) / np.maximum(1 - leverage, LEAST_RIDGE)
        stretch = stretch[:, None].astype(np.float32)
        inner = _dots(points + stretch * residuals, points - whitened(self.set_means(), sets))
        others = self.rows_by_set().sum(axis=1)[sets] - 1
        return rows + stretch * (rows - self.means[places]), inner / others

    def _spread(self, projected: Array) -> Array:
        from scipy.special import chdtri

        along = projected - np.take_along_axis(projected, self.sets[:, None], axis=1)
        squares = np.zeros((projected.shape[1],) * 2)
        np.add.at(squares, self.sets, self.counts[:, None] * np.square(along))
        free = np.bincount(self.sets) - 1
        return np.asarray(squares / np.where(free, chdtri(free, CONFIDENCE), np.inf)[:, None])


class Covariance:
    """Σ, factored. It counts `ridge_rows` more rows, whose features vary apart, each as in all."""

    def __init__(self, moments: Moments, ridge_rows: float) -> None:
        from scipy.linalg import cho_factor

        counts, means = moments.counts, moments.means
        free = counts.sum() - len(counts)
        ridge_rows = max(ridge_rows, LEAST_RIDGE * free)
        between = counts @ np.square(means - moments.centre())
        variance = (moments.scatter.diagonal() + between) / counts.sum()
        varies = variance > 1e-10 * np.square(means).max(axis=0)
        self.scale = (varies / np.sqrt(np.where(varies, variance, 1))).astype(np.float32)
        system = moments.scatter * self.scale
        system *= self.scale[:, None]
        system[np.diag_indices_from(system)] += ridge_rows
        self.factor = cho_factor(system.T, overwrite_a=True, check_finite=False)
        self.rows = np.float32(free + ridge_rows)

    def solved(self, points: Array) -> Array:
        """Σ⁻¹ times each point."""
        from scipy.linalg import cho_solve

        solved = cho_solve(self.factor, (points * self.scale).T, check_finite=False).T
        return np.asarray(solved * self.scale * self.rows)

    def whitened(self, points: Array) -> Array:
        from scipy.linalg import solve_triangular

        scaled = (points * self.scale).T
        solved = solve_triangular(self.factor[0], scaled, trans="T", check_finite=False).T
        return np.asarray(solved * np.sqrt(self.rows))


def _dots(first: Array, second: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->i", first, second))
