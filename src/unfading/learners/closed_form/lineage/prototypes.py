"""Rows summed up as means of many, and the space in which those are compared."""

import numpy as np
from scipy.cluster.hierarchy import fcluster, ward
from scipy.linalg import cholesky, lapack
from scipy.spatial.distance import squareform

from unfading.contract import Array
from unfading.state.stateful import Stateful

FEWEST_ROWS = 10  # in a prototype, unless its class has fewer
FEW_PROTOTYPES, MOST_PROTOTYPES = 4, 128  # of a class
SHRINKAGE, FEW_DIRECTIONS = 0.1, 8


class Prototypes(Stateful):
    """Means with their row counts and owners (sets of labels), and the scatter around them."""

    def __init__(self, inputs: int) -> None:
        self.means, self.scatter = np.zeros((0, inputs)), np.zeros((inputs, inputs))
        self.counts, self.owners = np.zeros(0), np.zeros(0, dtype=np.int64)
        self.is_active = np.zeros(0, dtype=bool)
        self.centre, self.whitener = np.zeros(inputs), np.eye(inputs, dtype=np.float32)
        self.noise = 0.0  # the squared distance of a row from its prototype, once whitened

    def add(
        self, x: Array, owner: int, rows_each: int, scale: Array, rng: np.random.Generator
    ) -> None:
        wanted = min(
            max(len(x) // rows_each, FEW_PROTOTYPES), len(x) // (2 * FEWEST_ROWS), MOST_PROTOTYPES
        )
        cells = cluster(((x - x.mean(axis=0)) / scale).astype(np.float32), wanted, rng)
        members = [x[cells == cell].astype(np.float64) for cell in range(cells.max() + 1)]
        means = np.array([rows.mean(axis=0) for rows in members])
        residuals = x - means[cells]
        self.scatter += residuals.T @ residuals
        self.means = np.vstack([self.means, means])
        self.counts = np.append(self.counts, np.bincount(cells))
        self.owners = np.append(self.owners, [owner] * len(means))
        self.is_active = np.append(self.is_active, [True] * len(means))
        self._merge(owner, scale)

    def _merge(self, owner: int, scale: Array) -> None:
        """A class that keeps coming back joins its closest prototypes, by Ward's rule."""
        while len(own := np.flatnonzero(self.owners == owner)) > 1:
            counts = self.counts[own]
            if len(own) <= MOST_PROTOTYPES and counts.min() >= FEWEST_ROWS:
                return
            weight = np.outer(counts, counts) / np.add.outer(counts, counts)
            cost = weight * squared_distances(self.means[own] / scale, self.means[own] / scale)
            np.fill_diagonal(cost, np.inf)
            if counts.min() < FEWEST_ROWS:
                cost[counts >= FEWEST_ROWS] = np.inf
            i, j = np.unravel_index(cost.argmin(), cost.shape)
            gap = self.means[own[i]] - self.means[own[j]]
            self.scatter += weight[i, j] * np.outer(gap, gap)
            self.means[own[j]] += gap * counts[i] / (counts[i] + counts[j])
            self.counts[own[j]] += counts[i]
            self.is_active[own[j]] |= self.is_active[own[i]]
            for name in ("means", "counts", "owners", "is_active"):
                setattr(self, name, np.delete(getattr(self, name), own[i], axis=0))

    def whiten(self) -> None:
        """Shrinking toward each input's whole variance keeps a singular covariance usable."""
        rows, inputs = self.counts.sum(), len(self.centre)
        self.centre = self.counts @ self.means / rows
        within = self.scatter / rows
        total = within.diagonal() + self.counts @ (self.means - self.centre) ** 2 / rows
        varies = total > 1e-20 * self.centre**2
        share = max((within.diagonal()[varies] / total[varies]).mean(), 1e-3) if varies.any() else 1
        shrinkage = max(SHRINKAGE, inputs / (inputs + rows))
        covariance = (1 - shrinkage) * within + np.diag(
            np.where(varies, shrinkage * share * total, 1)
        )
        whitener = lapack.dtrtri(cholesky(covariance, check_finite=False))[0] * varies[:, None]
        self.whitener = whitener.astype(np.float32)
        spread = np.sum(
            self.whitener * (within.astype(np.float32) @ self.whitener), dtype=np.float64
        )
        self.noise = float(spread * rows / max(rows - len(self.means), 1))

    def whitened(self, x: Array) -> Array:
        return np.asarray((x - self.centre).astype(np.float32) @ self.whitener)


class Nearness:
    """Compares whitened rows with prototypes by cosine.

    Directions say little when the prototypes span few of them, so all points are lifted along one
    more axis, the higher the fewer there are. The higher the lift, the more distance decides.
    """

    def __init__(self, prototypes: Array) -> None:
        lengths = (prototypes**2).sum(axis=1, dtype=np.float64)
        gram = (
            prototypes.T @ prototypes
            if len(prototypes) > prototypes.shape[1]
            else prototypes @ prototypes.T
        )
        directions = (
            lengths.sum() ** 2 / np.square(gram, dtype=np.float64).sum() if lengths.any() else 1
        )
        usual_length = lengths.mean() if lengths.any() else 1
        self.lift = usual_length * (FEW_DIRECTIONS / directions) ** 2
        self.prototypes, self.norms = prototypes, np.sqrt(lengths + self.lift)

    def __call__(self, rows: Array) -> Array:
        return np.asarray(((rows @ self.prototypes.T).astype(np.float64) + self.lift) / self.norms)


def squared_distances(a: Array, b: Array) -> Array:
    return np.asarray((a**2).sum(axis=1)[:, None] - 2 * a @ b.T + (b**2).sum(axis=1))


def cluster(x: Array, count: int, rng: np.random.Generator) -> Array:
    """Each row's cell, by k-means from Ward's clustering of a sample."""
    if count < 2:
        return np.zeros(len(x), dtype=np.int64)
    sample = x[np.sort(rng.permutation(len(x))[:2000])]
    distances = np.sqrt(squared_distances(sample, sample).clip(min=0))
    cells = fcluster(ward(squareform(distances, checks=False)), count, "maxclust")
    centres = _means(sample, cells)
    for _ in range(20):
        cells, previous = (x @ centres.T - (centres**2).sum(axis=1) / 2).argmax(axis=1), cells
        if np.array_equal(cells, previous):
            break
        centres = _means(x, cells)
    return np.unique(cells, return_inverse=True)[1]


def _means(x: Array, cells: Array) -> Array:
    members = (np.unique(cells)[:, None] == cells).astype(x.dtype)
    return np.asarray(members @ x / members.sum(axis=1, keepdims=True))
