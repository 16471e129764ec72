"""Bayesian ridge regression on random features, kept as sufficient statistics."""

import math
from collections.abc import Iterator
from typing import Annotated

import numpy as np
from pydantic import Field
from scipy.linalg import blas, lapack, solve_triangular

from unfading.contract import Array, Learner, Lesson, Spec, check_vectors
from unfading.core import settings as base
from unfading.core.inputs import Inputs
from unfading.core.limits import check_memory
from unfading.errors import LearnerError
from unfading.learners.ridge.bank import Bank
from unfading.metrics.moments import centre_and_scale

CHUNK_ROWS, MOST_ROUNDS = 2048, 5
# Variances, as shares of the target's: where a group starts, and the least it or the noise gets.
FIRST_VARIANCE, LEAST_VARIANCE, LEAST_NOISE = 0.05, 1e-5, 1e-7
SHRINK = 0.1


class Ridge(Learner):
    """Bayesian ridge regression on random features. Stores no rows, and forgets nothing.

    It keeps ΦᵀΦ, Φᵀy and yᵀy, so it equals a fit on all rows at once. Each group of features has
    one prior variance. Those and the noise maximise the evidence, by MacKay's (1992) updates.
    """

    class Settings(base.Settings):
        features: Annotated[int, Field(ge=50, le=40_000)] = 2800

    name = "ridge"
    targets = ("values",)

    def check(self, spec: Spec) -> None:
        super().check(spec)
        check_vectors(self, spec)
        check_memory(30 * self.settings.features**2, f"ridge:features={self.settings.features}")

    def start(self, spec: Spec, seed: int) -> None:
        super().start(spec, seed)
        size = self.settings.features
        self.bank = Bank(spec.input_shape[0], size, seed)
        self.gram = np.zeros(size * (size + 1) // 2)  # the upper triangle, column by column
        self.moments, self.weights = np.zeros((2, spec.outputs, size))
        self.variances = np.full((spec.outputs, size), np.nan)
        self.y_centre, self.y_squares = np.zeros((2, spec.outputs))
        self.y_scale, self.noise = np.ones((2, spec.outputs))
        self.rows = self.steps = self.stored_rows = 0

    def learn(self, lesson: Lesson) -> None:
        x, y = np.asarray(lesson.x), lesson.y.reshape(len(lesson.y), -1)
        if not self.rows:
            self.y_centre, self.y_scale = centre_and_scale(y)
        y = (y - self.y_centre) / self.y_scale
        self.bank.extend(x, y)
        if self.bank.is_overfull:
            self.warn(
                "ridge's features are used up, so it ignores some inputs. Raise ridge:features."
            )
        gram = self._gram()
        for start in range(0, len(x), CHUNK_ROWS):
            features = self.bank.features(x[start : start + CHUNK_ROWS])
            gram = blas.dsyrk(1.0, features, beta=1.0, c=gram, trans=True, overwrite_c=True)
            self.moments[:, : len(gram)] += y[start : start + CHUNK_ROWS].T @ features
        packed = lapack.dtrttp(gram)[0]
        self.gram[: len(packed)] = packed
        self.y_squares = self.y_squares + (y**2).sum(axis=0)
        self.rows += len(y)
        # The earlier variances are a good start, unless this task is much of the data.
        rounds = math.ceil(MOST_ROUNDS * len(y) / self.rows)
        for target in range(y.shape[1]):
            self._fit(gram, target, rounds)

    def predict(self, x: Inputs) -> Array:
        weights = self.weights[:, : len(self.bank)].T
        scaled = np.concatenate([features @ weights for features in self._chunks(x)])
        return np.asarray(scaled * self.y_scale + self.y_centre)

    def predict_std(self, x: Inputs) -> Array:
        """The standard deviation of a new observation: the noise, and the doubt about the mean."""
        if not self.rows:
            raise LearnerError("ridge has no standard deviation before it has learned.")
        gram, columns = self._gram(), []
        for target, noise in enumerate(self.noise):
            factor = self._factor(gram, target)
            solved = (solve_triangular(factor, each.T, trans="T") for each in self._chunks(x))
            columns.append(noise * (1 + np.concatenate([(each**2).sum(axis=0) for each in solved])))
        return np.asarray(np.sqrt(np.column_stack(columns)) * self.y_scale)

    def provenance(self) -> dict[str, str]:
        return {"device": "cpu", "trainer": "exact"}

    def _chunks(self, x: Inputs) -> Iterator[Array]:
        starts = range(0, len(x), CHUNK_ROWS)
        return (self.bank.features(np.asarray(x[start : start + CHUNK_ROWS])) for start in starts)

    def _gram(self) -> Array:
        used = len(self.bank)
        return np.asarray(lapack.dtpttr(used, self.gram[: used * (used + 1) // 2])[0])

    def _factor(self, gram: Array, target: int) -> Array:
        """The Cholesky factor of ΦᵀΦ + noise / variances."""
        # The second term outweighs rounding, however large or collinear the features are.
        ridge = self.noise[target] / self.variances[target, : len(gram)] + 1e-12 * gram.diagonal()
        system = gram.copy(order="F")
        system[np.diag_indices_from(system)] += ridge
        factor, failed = lapack.dpotrf(system, overwrite_a=True, clean=False)
        if failed:
            raise LearnerError("ridge cannot solve its equations: the inputs are too extreme.")
        return np.asarray(factor)

    def _fit(self, gram: Array, target: int, rounds: int) -> None:
        groups, moments = np.array(self.bank.groups), self.moments[target, : len(gram)]
        spread = self.y_squares[target] / self.rows or 1.0
        variances = self.variances[target, : len(gram)]
        known = np.full(self.bank.group_count, FIRST_VARIANCE * spread)
        known[groups[~np.isnan(variances)]] = variances[~np.isnan(variances)]
        variances[:] = known[groups]
        if not self.weights[target].any():
            self.noise[target] = 0.1 * spread
        for done in range(rounds + 1):
            factor, noise = self._factor(gram, target), self.noise[target]
            weights = lapack.dpotrs(factor, moments)[0]
            if done == rounds:
                break
            inverse = lapack.dtrtri(factor, overwrite_c=True)[0]
            determined = (1 - noise / variances * np.einsum("ij,ij->i", inverse, inverse)).clip(
                0, 1
            )
            error = self.y_squares[target] - weights @ (
                2 * moments - blas.dsymv(1.0, gram, weights)
            )
            self.noise[target] = max(
                error / max(self.rows - determined.sum(), 1), LEAST_NOISE * spread
            )
            power, freedom = np.bincount(groups, weights**2), np.bincount(groups, determined)
            variances[:] = np.maximum(
                (power + SHRINK * LEAST_VARIANCE * spread) / (freedom + SHRINK),
                LEAST_VARIANCE * spread,
            )[groups]
        self.weights[target, : len(gram)] = weights
