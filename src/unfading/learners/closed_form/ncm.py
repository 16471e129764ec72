"""The nearest class mean."""

import numpy as np

from unfading.contract import Array, Spec
from unfading.learners.closed_form.single_label import SingleLabelLearner, unit_rows


class NCM(SingleLabelLearner):
    """Picks the class whose mean is nearest, by cosine."""

    name = "ncm"

    def start(self, spec: Spec, seed: int) -> None:
        super().start(spec, seed)
        self.sums = np.zeros((0, spec.input_shape[0]))

    def update(self, x: Array, y: Array) -> None:
        grown = np.pad(self.sums, ((0, y.shape[1] - len(self.sums)), (0, 0)))
        self.sums = grown + y.T.astype(np.float64) @ x

    def scores(self, x: Array) -> Array:
        return np.asarray(unit_rows(x) @ unit_rows(self.sums).T)
