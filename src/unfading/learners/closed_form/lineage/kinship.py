"""Is a new class part of an old one? Judged from prototypes, in whitened space.

Every distance here is a squared distance between means, less what sampling alone would add.
Every threshold is a share of a distance that the data supply, so none has a unit.

Each row of the new class is replaced by the nearest prototype of an old class. If the old class
contains the new one, the rows' mean hardly moves. `containers` lists the four distances that the
move must be under half of.
"""

import numpy as np

from unfading.contract import Array
from unfading.learners.closed_form.lineage.prototypes import Nearness, Prototypes, squared_distances

HALFWAY, RETIRING_SHARE = 0.5, 0.75


class Kinship:
    def __init__(self, prototypes: Prototypes) -> None:
        self.prototypes, self.noise = prototypes, prototypes.noise
        points = prototypes.whitened(prototypes.means)
        self.points, self.nearness = points.astype(np.float64), Nearness(points)
        weights = (
            prototypes.owners == np.arange(prototypes.owners.max() + 1)[:, None]
        ) * prototypes.counts
        self.sizes = weights.sum(axis=1)
        self.means = weights @ self.points / self.sizes[:, None]
        self.apart = self._distances(self.means, self.sizes, self.means, self.sizes)
        np.fill_diagonal(self.apart, np.inf)
        self.usual_gap = float(np.median(self.apart.min(axis=1)))  # from a class to its neighbour

    def _distances(self, a: Array, a_rows: Array, b: Array, b_rows: Array) -> Array:
        return np.asarray(
            squared_distances(a, b) - self.noise * np.add.outer(1 / a_rows, 1 / b_rows)
        )

    def _own(self, owner: int) -> Array:
        return np.flatnonzero(self.prototypes.owners == owner)

    def containers(self, owner: int, x: Array, candidates: list[int]) -> dict[int, float]:
        """The candidates that hold rows like `x`, each with its misfit as a share of the usual gap.

        Each row is replaced by the candidate's nearest prototype. If the candidate holds such
        rows, their mean hardly moves; how far it does move is the misfit.
        """
        nearness, found = self.nearness(self.prototypes.whitened(x)), {}
        from_centre = (self.means[owner] ** 2).sum() - self.noise / self.sizes[owner]
        for candidate in candidates:
            own = self._own(candidate)
            shares = np.bincount(nearness[:, own].argmax(axis=1), minlength=len(own)) / len(x)
            sampling = 1 / self.sizes[owner] + (shares**2 / self.prototypes.counts[own]).sum()
            moved = ((shares @ self.points[own] - self.means[owner]) ** 2).sum()
            misfit = moved - self.noise * sampling
            yardsticks = (
                self.usual_gap,  # or it is just a neighbour
                self.apart[owner, candidate],  # or the candidate is a look-alike, and no broader
                max(from_centre, self.usual_gap / 10),  # or the mean of all rows would do as well
                self.noise / 2,  # or their rows do not even overlap
            )
            # Two samples of one class are no parent and child.
            is_distinct = self.apart[owner, candidate] > self.noise * sampling
            if is_distinct and self.usual_gap > 0 and misfit < HALFWAY * min(yardsticks):
                found[candidate] = float(misfit / self.usual_gap)
        return found

    def taken_over(self, child: int, ancestor: int) -> Array:
        """The ancestor's prototypes that lie clearly nearer to the child than to their own mean."""
        theirs, own, counts = self._own(ancestor), self._own(child), self.prototypes.counts
        child_points = np.vstack([self.points[own], self.means[child]])
        child_rows = np.append(counts[own], self.sizes[child])
        to_child = self._distances(self.points[theirs], counts[theirs], child_points, child_rows)
        to_mean = ((self.points[theirs] - self.means[ancestor]) ** 2).sum(axis=1)
        to_mean -= self.noise * (1 / counts[theirs] - 1 / self.sizes[ancestor])
        return np.asarray(theirs[to_child.min(axis=1) < RETIRING_SHARE * to_mean])
