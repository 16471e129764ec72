"""A learner of your own.

unfading run ten-part -m examples/own_learner.py::Neighbours:keep=64 -m replay
"""

import numpy as np
from pydantic import PositiveInt

import unfading


class Neighbours(unfading.Learner):
    """Keeps a few rows of each task, and answers with the nearest one's target."""

    class Settings(unfading.Learner.Settings):
        keep: PositiveInt = 32

    targets = ("values",)

    def start(self, spec: unfading.Spec, seed: int) -> None:
        super().start(spec, seed)
        self.rng = np.random.default_rng(seed)
        self.x, self.y = np.zeros((0, *spec.input_shape)), np.zeros((0, spec.outputs))
        self.steps = self.stored_rows = 0

    def learn(self, lesson: unfading.Lesson) -> None:
        rows = self.rng.permutation(len(lesson.y))[: self.settings.keep]
        self.x, self.y = np.vstack([self.x, lesson.x[rows]]), np.vstack([self.y, lesson.y[rows]])
        self.stored_rows = len(self.y)

    def predict(self, x: np.ndarray) -> np.ndarray:
        if not self.stored_rows:
            return np.zeros((len(x), self.spec.outputs))
        return self.y[((self.x**2).sum(axis=1) - 2 * x @ self.x.T).argmin(axis=1)]


if __name__ == "__main__":
    unfading.check_learner(Neighbours())
    print(unfading.evaluate(Neighbours(keep=64), unfading.streams.load("ten-part")).metrics)
