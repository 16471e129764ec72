"""scikit-learn's histogram gradient boosting, fitted again after each task."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from unfading.contract import Array, Learner, Lesson, Privilege, Spec, check_one_target_a_row
from unfading.data.inputs import Inputs
from unfading.errors import LearnerError
from unfading.learners.estimators.forest import Forest
from unfading.learners.log_target import check_log_target, from_logarithms, to_logarithms
from unfading.metrics.classes import best_among, softmax
from unfading.settings import base
from unfading.settings.base import is_ours

NEVER = -1e30


class Boosting(Learner):
    """Gradient boosting, refitted on all rows so far, or on the last `window` tasks.

    Without a window it is an upper bound on retention. The other defaults are scikit-learn's.
    """

    class Settings(base.Settings):
        window: PositiveInt | None = None
        trees: PositiveInt = 100
        leaves: Annotated[int, Field(ge=2)] = 31
        lr: PositiveFloat = 0.1
        class_weights: Literal["none", "balanced"] | None = None
        log_target: bool = False

    name = "boosting"
    learns_with = ("sklearn.ensemble",)

    @property
    def privilege(self) -> Privilege | None:
        return None if self.settings.window else "all_rows"

    def check(self, spec: Spec) -> None:
        check_one_target_a_row(self, spec)
        check_log_target(self, spec)

    def start(self, spec: Spec, seed: int) -> None:
        super().start(spec, seed)
        self.tasks: list[tuple[Array, Array]] = []
        self.forest, self.outputs = Forest(), spec.outputs
        self.fitted_outputs = np.zeros(0, dtype=np.int64)  # a window may lack some classes
        self.log_range: Array | None = None
        self.steps = self.stored_rows = 0

    def can_add_inputs(self) -> bool:
        return is_ours(type(self))  # a subclass may keep more that depends on them

    def add_inputs(self, count: int) -> None:
        self.tasks = [(np.pad(x, ((0, 0), (0, count))), y) for x, y in self.tasks]

    def learn(self, lesson: Lesson) -> None:
        y = lesson.y.reshape(len(lesson.y), -1)
        self.outputs, y = y.shape[1], y.argmax(axis=1) if self.spec.single_label else y
        if self.settings.log_target:
            y, self.log_range = to_logarithms(y, self.log_range)
        tasks = [*self.tasks, (np.asarray(lesson.x), y)]
        if self.settings.window:
            tasks = tasks[-self.settings.window :]
        self.tasks = [] if lesson.cumulative else tasks
        self.stored_rows = sum(len(y) for _, y in self.tasks)
        self._fit(tasks)

    def can_correct_targets(self) -> bool:
        return is_ours(type(self))

    def correct_targets(self, rows: Array, y: Array) -> None:
        """`rows` count back from the last row learned, which is -1. A window may have lost some."""
        y = y.argmax(axis=1) if self.spec.single_label else y
        if self.settings.log_target and len(y):
            y, self.log_range = to_logarithms(y, self.log_range)
        for _, targets in reversed(self.tasks):
            is_here = (rows >= -len(targets)) & (rows < 0)
            targets[rows[is_here]] = y[is_here]
            rows = rows + len(targets)
        self._fit(self.tasks)

    def _fit(self, tasks: list[tuple[Array, Array]]) -> None:
        x, y = (np.concatenate(parts) for parts in zip(*tasks, strict=True))
        self.fitted_outputs = np.unique(y) if self.spec.single_label else np.arange(self.outputs)
        fitted = self._classifiers(x, y) if self.spec.single_label else self._regressors(x, y)
        self.forest = Forest(fitted)
        if fitted and not self.forest.agrees_with(fitted, x[:64]):
            raise LearnerError("boosting cannot read the trees of this release of scikit-learn.")

    def predict(self, x: Inputs) -> Array:
        if not len(self.fitted_outputs):
            return np.zeros((len(x), self.outputs))
        if self.spec.single_label:
            return best_among(self._logits(x), np.array(True))
        return from_logarithms(self.forest.sums(x), self.log_range)

    def predict_scores(self, x: Inputs) -> Array:
        return self.predict_proba(x)

    def predict_proba(self, x: Inputs) -> Array:
        return softmax(self._logits(x))

    def provenance(self) -> dict[str, str]:
        return {"device": "cpu", "trainer": "refit"}

    def _logits(self, x: Inputs) -> Array:
        """Two classes share one sum, which is the second's. One class needs none."""
        logits, sums = np.full((len(x), self.outputs), NEVER), self.forest.sums(x)
        logits[:, self.fitted_outputs] = np.pad(sums, ((0, 0), (len(self.fitted_outputs) < 3, 0)))
        return logits

    def _options(self, rows: int) -> dict[str, Any]:
        chosen = self.settings
        sizes = {"max_iter": chosen.trees, "max_leaf_nodes": chosen.leaves}
        # With scikit-learn's 20 rows a leaf, a small task could not be split at all.
        sizes["min_samples_leaf"] = min(20, max(1, rows // 4))
        return sizes | {"learning_rate": chosen.lr, "random_state": self.seed}

    def _regressors(self, x: Array, y: Array) -> list[Any]:
        from sklearn.ensemble import HistGradientBoostingRegressor

        return [HistGradientBoostingRegressor(**self._options(len(y))).fit(x, each) for each in y.T]

    def _classifiers(self, x: Array, y: Array) -> list[Any]:
        from sklearn.ensemble import HistGradientBoostingClassifier

        counts, options = np.unique(y, return_counts=True)[1], self._options(len(y))
        if counts.min() < 2 or len(y) < 10 * len(counts):  # it could not hold out some of each
            options["early_stopping"] = False
        if self.settings.class_weights == "balanced":
            options["class_weight"] = "balanced"
        return [HistGradientBoostingClassifier(**options).fit(x, y)] if len(counts) > 1 else []
