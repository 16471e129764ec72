"""The posterior of a linear model, and the variances that maximise its evidence."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import blas, lapack, solve_triangular

from unfading.contract import Array
from unfading.errors import LearnerError

# Variances, as shares of the target's: where a group starts, and the least it or the noise gets.
FIRST_VARIANCE, LEAST_VARIANCE, LEAST_NOISE = 0.05, 1e-5, 1e-7
SHRINK = 0.1
PROBES, FEW_FEATURES = 64, 400
MOST_REFINEMENTS = 6


@dataclass(eq=False)
class Equations:
    """Of targets that share their variances: ΦᵀΦ's upper triangle, Φᵀy by column, and yᵀy."""

    gram: Array
    moments: Array
    squares: float
    rows: float
    rough: Array | None = None  # the gram in float32, for as long as that proves enough

    @property
    def spread(self) -> float:
        return self.squares / self.rows / self.moments.shape[1] if self.squares else 1.0

    def times(self, vectors: Array) -> Array:
        if vectors.shape[1] == 1:
            return np.asarray(blas.dsymv(1.0, self.gram, vectors[:, 0]))[:, None]
        return np.asarray(blas.dsymm(1.0, self.gram, vectors))

    def error(self, weights: Array) -> float:
        """The sum of squared errors on all rows."""
        return float(self.squares - np.sum(weights * (2 * self.moments - self.times(weights))))

    def of(self, features: Array) -> "Equations":
        part = np.asfortranarray(self.gram[np.ix_(features, features)])
        return Equations(part, self.moments[features], self.squares, self.rows)


class Posterior:
    """The factor of ΦᵀΦ + diag(`ridge`), and the weights that it gives.

    Factoring takes half the time in float32. The weights are then refined in float64.
    """

    def __init__(self, equations: Equations, ridge: Array, tolerance: float = 1e-6) -> None:
        # The second term outweighs rounding, however large or collinear the features are.
        self.equations, self.ridge = equations, ridge + 1e-12 * equations.gram.diagonal()
        if (
            equations.rough is not None
            and self._factored(equations.rough)
            and self._refined(tolerance)
        ):
            return
        equations.rough = None
        if not self._factored(equations.gram):
            raise LearnerError("ridge cannot solve its equations: the inputs are too extreme.")
        self.weights = self.solve(equations.moments)

    def _factored(self, gram: Array) -> bool:
        system = gram.copy(order="F")
        system[np.diag_indices_from(system)] += self.ridge
        factorise = lapack.get_lapack_funcs("potrf", (system,))
        self.factor, failed = factorise(system, overwrite_a=True, clean=False)
        return not failed

    def _refined(self, tolerance: float) -> bool:
        moments, self.weights = self.equations.moments, self.solve(self.equations.moments)
        for _ in range(MOST_REFINEMENTS):
            left = moments - self.equations.times(self.weights) - self.ridge[:, None] * self.weights
            self.weights += (step := self.solve(left))
            if np.abs(step).max() <= tolerance * np.abs(self.weights).max():
                return True
        return False

    def solve(self, columns: Array) -> Array:
        return self.spread_of(self.spread_of(columns, trans="T"))

    def spread_of(self, columns: Array, trans: str = "N") -> Array:
        """Turns standard normal columns into draws from the posterior, in units of the noise."""
        columns = columns.astype(self.factor.dtype)
        solved = solve_triangular(self.factor, columns, trans=trans, check_finite=False)
        return np.asarray(solved, dtype=np.float64)

    def determined(self, rng: np.random.Generator) -> Array:
        """How far the rows fix each weight, from 0 to 1. Of many, only sums are accurate."""
        count, root = len(self.ridge), np.sqrt(self.ridge)[:, None]
        if count > FEW_FEATURES:  # Hutchinson's estimate spares inverting the factor
            probes = rng.choice([-1.0, 1.0], (count, PROBES)) / PROBES**0.5
        else:
            probes = np.eye(count)
        return np.asarray(1 - np.sum(root * probes * self.solve(root * probes), axis=1))


def improved(posterior: Posterior, groups: Array, rng: np.random.Generator) -> tuple[Array, float]:
    """Each feature's variance and the noise, after one of MacKay's (1992) updates."""
    equations, weights = posterior.equations, posterior.weights
    freedom, targets = np.bincount(groups, posterior.determined(rng)).clip(min=0), weights.shape[1]
    noise = equations.error(weights) / targets / max(equations.rows - freedom.sum(), 1)
    power, least = np.bincount(groups, (weights**2).mean(axis=1)), LEAST_VARIANCE * equations.spread
    variances = np.maximum((power + SHRINK * least) / (freedom + SHRINK), least)
    return variances[groups], max(noise, LEAST_NOISE * equations.spread)
