"""The second phase of RanPAC (McDonnell et al., 2023)."""

from typing import Annotated

import numpy as np
from pydantic import Field, PositiveFloat
from scipy.linalg import blas, cho_factor, cho_solve

from unfading.contract import Array, Spec
from unfading.data.inputs import CHUNK_ROWS
from unfading.data.limits import check_memory
from unfading.learners.closed_form.single_label import ParentSettings, SingleLabelLearner
from unfading.state.hashing import generator


class RanPAC(SingleLabelLearner):
    """A frozen random projection and ReLU, then ridge regression to the class indicators.

    The paper projects to 10,000 features and searches the penalty anew in each task. Here
    `ridge` is fixed, in units of one row's mean squared feature, so it suits any scale of inputs.
    """

    class Settings(ParentSettings):
        features: Annotated[int, Field(ge=1, le=50_000)] = 2000
        ridge: PositiveFloat = 300.0

    name = "ranpac"
    transient = ("projection",)

    def check(self, spec: Spec) -> None:
        super().check(spec)
        check_memory(32 * self.settings.features**2, f"ranpac:features={self.settings.features}")

    def start(self, spec: Spec, seed: int) -> None:
        super().start(spec, seed)
        size = self.settings.features
        shape = (spec.input_shape[0], size)
        self.projection = generator(seed, "projection").standard_normal(shape, np.float32)
        self.gram = np.zeros((size, size))
        self.moments = self.weights = np.zeros((size, 0))
        self.rows = 0

    def update(self, x: Array, y: Array) -> None:
        self.moments = np.pad(self.moments, ((0, 0), (0, y.shape[1] - self.moments.shape[1])))
        for start in range(0, len(x), CHUNK_ROWS):
            hidden = self._hidden(x[start : start + CHUNK_ROWS]).astype(np.float64)
            blas.dsyrk(1.0, hidden.T, beta=1.0, c=self.gram.T, overwrite_c=True)
            self.moments += hidden.T @ y[start : start + CHUNK_ROWS]
        self.rows += len(x)
        system = self.gram.copy().T
        unit = system.diagonal().mean() / self.rows if system.diagonal().any() else 1.0
        system[np.diag_indices_from(system)] += self.settings.ridge * unit
        factor = cho_factor(system, overwrite_a=True, check_finite=False)
        self.weights = cho_solve(factor, self.moments, check_finite=False).astype(np.float32)

    def scores(self, x: Array) -> Array:
        return np.asarray(self._hidden(x) @ self.weights)

    def _hidden(self, x: Array) -> Array:
        return np.asarray(np.maximum(x @ self.projection, 0))
