"""The second phase of RanPAC (McDonnell et al., 2023)."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, PositiveFloat
from scipy.linalg import blas, cho_factor, cho_solve, eigh

from unfading.contract import Array, Spec
from unfading.data.inputs import CHUNK_ROWS
from unfading.data.limits import check_memory
from unfading.learners.closed_form.single_label import ParentSettings, SingleLabelLearner
from unfading.state.hashing import generator

RIDGES = 10.0 ** np.arange(-8, 9)
FITTED_SHARE = 0.8
FEWEST_TO_SEARCH = 10
USUAL_RIDGE = 300.0


class RanPAC(SingleLabelLearner):
    """A frozen random projection and ReLU, then ridge regression to the class indicators.

    As in its authors' code, each task fits four fifths of its own rows with each of RIDGES, and
    takes the one with the least squared error on the rest. A number as `ridge` fixes the penalty,
    in units of one row's mean squared feature. The paper projects to 10,000 features.

    Where a task is too small to show which ridge is best, we take ridge=300. The authors' search
    then picks almost none, which ruins the model once it has about as many rows as features.
    """

    class Settings(ParentSettings):
        features: Annotated[int, Field(ge=1, le=50_000)] = 2000
        ridge: PositiveFloat | Literal["search"] = "search"

    name = "ranpac"
    transient = ("projection",)

    def check(self, spec: Spec) -> None:
        super().check(spec)
        check_memory(40 * self.settings.features**2, f"ranpac:features={self.settings.features}")

    def start(self, spec: Spec, seed: int) -> None:
        super().start(spec, seed)
        size = self.settings.features
        shape = (spec.input_shape[0], size)
        self.projection = generator(seed, "projection").standard_normal(shape, np.float32)
        self.gram = np.zeros((size, size))
        self.moments = self.weights = np.zeros((size, 0))
        self.rows = 0
        self.searched_ridges: list[float] = []

    def update(self, x: Array, y: Array) -> None:
        self.moments = np.pad(self.moments, ((0, 0), (0, y.shape[1] - self.moments.shape[1])))
        self._add_rows(x, y, self.gram, self.moments)
        self.rows += len(x)
        if self.settings.ridge == "search":
            ridge = self._search(x, y)
            self.searched_ridges.append(ridge)
        else:
            ridge = self.settings.ridge * self._mean_square()
        system = self.gram.copy().T
        system[np.diag_indices_from(system)] += ridge
        factor = cho_factor(system, overwrite_a=True, check_finite=False)
        self.weights = cho_solve(factor, self.moments, check_finite=False).astype(np.float32)

    def diagnostics(self) -> dict[str, Any]:
        searched = {"ridges": self.searched_ridges} if self.searched_ridges else {}
        return super().diagnostics() | searched

    def _mean_square(self) -> float:
        squares = self.gram.diagonal()
        return float(squares.mean() / self.rows) if squares.any() else 1.0

    def _add_rows(self, x: Array, y: Array, gram: Array, moments: Array) -> None:
        """Only the lower triangle of `gram` is kept."""
        for start in range(0, len(x), CHUNK_ROWS):
            hidden = self._hidden(x[start : start + CHUNK_ROWS]).astype(np.float64)
            blas.dsyrk(1.0, hidden.T, beta=1.0, c=gram.T, overwrite_c=True)
            moments += hidden.T @ y[start : start + CHUNK_ROWS]

    def _search(self, x: Array, y: Array) -> float:
        y = y[:, y.any(axis=0)]  # the other outputs are 0 under every ridge
        if len(x) < FEWEST_TO_SEARCH or y.shape[1] < 2 or not self.gram.any():
            return USUAL_RIDGE * self._mean_square()
        order = generator(self.seed, "ridge", len(self.searched_ridges)).permutation(len(x))
        fitted, held = np.split(order, [int(FITTED_SHARE * len(x))])
        ridges = RIDGES.clip(min=1e-12 * self.gram.trace())  # a smaller one is lost in rounding
        weights = self._fits(x[fitted], y[fitted], ridges)
        errors = np.zeros(len(ridges))
        for rows in np.split(held, range(CHUNK_ROWS, len(held), CHUNK_ROWS)):
            errors += np.square(self._hidden(x[rows]) @ weights - y[rows]).sum(axis=(1, 2))
        # A few rows may be fitted well with no ridge at all. All tasks' rows together are not.
        if len(fitted) < self.settings.features and errors.min() > 0.999 * errors[0]:
            return USUAL_RIDGE * self._mean_square()
        return float(ridges[errors.argmin()])

    def _fits(self, x: Array, y: Array, ridges: Array) -> Array:
        """Weights for each ridge, from one decomposition of the smaller Gram matrix."""
        size = self.settings.features
        if len(x) < size:
            hidden = self._hidden(x).astype(np.float64)
            return np.asarray(hidden.T @ _solutions(hidden @ hidden.T, y, ridges))
        gram, moments = np.zeros((size, size)), np.zeros((size, y.shape[1]))
        self._add_rows(x, y, gram, moments)
        return _solutions(gram, moments, ridges)

    def scores(self, x: Array) -> Array:
        return np.asarray(self._hidden(x) @ self.weights)

    def _hidden(self, x: Array) -> Array:
        return np.asarray(np.maximum(x @ self.projection, 0))


def _solutions(products: Array, targets: Array, ridges: Array) -> Array:
    """(products + ridge · I)⁻¹ targets, for each ridge."""
    values, vectors = eigh(products, overwrite_a=True, check_finite=False, driver="evd")
    shrunk = (vectors.T @ targets) / (values.clip(min=0)[:, None] + ridges[:, None, None])
    return np.asarray(vectors @ shrunk)
