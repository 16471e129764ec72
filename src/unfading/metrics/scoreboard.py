"""The score matrix and its metrics, filled one stage at a time.

`evaluate` and `score` both use it, so saved predictions give a run's own numbers.
A stage is the number of the task learned last, or -1 before any.
"""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from unfading.core.settings import plain
from unfading.core.state import Stateful
from unfading.errors import some_of
from unfading.metrics.mistakes import mistake_shares
from unfading.metrics.scores import Array, label_scores, r2_by_group, row_scores
from unfading.metrics.summary import summarize


class Scoreboard(Stateful):
    transient: ClassVar[tuple[str, ...]] = ("tasks",)

    def __init__(self, tasks: Sequence[str]) -> None:
        self.tasks = list(tasks)
        self.matrix = np.full((len(tasks), len(tasks)), np.nan)

    def record(self, stage: int, truth: Array, predictions: Array, rows: Array, of: Array) -> None:
        """Row `rows[i]` of the truth belongs to task `of[i]`, and may belong to several."""
        raise NotImplementedError

    def fields(self) -> dict[str, Any]:
        """The fields of a result that hold scores, with the warnings about them."""
        raise NotImplementedError

    def _warnings(self, why_unscored: str) -> list[str]:
        found = []
        unscored = [self.tasks[j] for j in np.flatnonzero(np.isnan(self.matrix[-1]))]
        if unscored:
            found.append(
                f"No score for {len(unscored)} of {len(self.tasks)} tasks ({some_of(unscored)}): "
                f"{why_unscored}. The metrics leave them out."
            )
        if len(self.tasks) == 1:
            found.append("With one task, BWT, FWT and forgetting are undefined.")
        return found


class ValueScoreboard(Scoreboard):
    def __init__(self, tasks: Sequence[str]) -> None:
        super().__init__(tasks)
        self.baseline = np.full(len(tasks), np.nan)

    def record(self, stage: int, truth: Array, predictions: Array, rows: Array, of: Array) -> None:
        scores = r2_by_group(truth[rows], predictions[rows], of, len(self.tasks))
        if np.isinf(scores).any():
            raise OverflowError("the errors are too large to square")
        (self.matrix[stage] if stage >= 0 else self.baseline)[:] = scores

    def fields(self) -> dict[str, Any]:
        so_far = [row[: stage + 1] for stage, row in enumerate(self.matrix)]
        defined = [row[~np.isnan(row)] for row in so_far]
        return {
            "tasks": self.tasks,
            "score": "r2",
            "matrix": plain(self.matrix),
            "baseline": None if np.isnan(self.baseline).all() else plain(self.baseline),
            "curve": [float(row.mean()) if row.size else None for row in defined],
            "metrics": summarize(self.matrix, self.baseline),
            "warnings": self._warnings("R² needs test rows whose target is not constant"),
        }


class LabelScoreboard(Scoreboard):
    """Classes are numbered as taught, and the first `known[k]` are known after task k."""

    transient = ("known", "parents")

    def __init__(self, tasks: Sequence[str], known: Sequence[int], parents: Array) -> None:
        super().__init__(tasks)
        self.known, self.parents = np.array(known), parents
        self.retention = self.matrix.copy()
        self.curves: dict[str, Array] = {}

    def record(self, stage: int, truth: Array, predictions: Array, rows: Array, of: Array) -> None:
        rows, of = rows[of <= stage], of[of <= stage]
        if not len(rows):
            return
        self.matrix[stage] = self._task_means(truth, predictions, rows, of)
        # R_jk falls when the truth merely gains a label; cut to task k's classes, it does not.
        for width in np.unique(self.known[: stage + 1]):
            tasks = self.known == width
            cut = truth[:, :width], predictions[:, :width]
            means = self._task_means(*cut, rows[tasks[of]], of[tasks[of]])
            self.retention[stage, tasks] = means[tasks]
        once = np.unique(rows)
        scores = label_scores(truth[once], predictions[once])
        scores |= mistake_shares(truth[once], predictions[once], self.parents)
        for name, score in scores.items():
            self.curves.setdefault(name, np.full(len(self.tasks), np.nan))[stage] = score

    def _task_means(self, truth: Array, predictions: Array, rows: Array, of: Array) -> Array:
        scores = row_scores(truth[rows], predictions[rows])["pw_js"]
        with np.errstate(invalid="ignore"):
            sizes = np.bincount(of, minlength=len(self.tasks))
            return np.asarray(np.bincount(of, scores, len(self.tasks)) / sizes)

    def fields(self) -> dict[str, Any]:
        curves, retained = self.curves, summarize(self.retention)
        metrics = {
            "acc": curves["pw_js"][-1],
            "bwt": retained["bwt"],
            "la": summarize(self.matrix)["la"],
            "fwt": None,
            "forgetting": retained["forgetting"],
        }
        for name in ("pw_js", "js"):
            metrics |= {f"final_{name}": curves[name][-1], f"mean_{name}": curves[name].mean()}
        for name in ("exact_match", "precision", "recall"):
            metrics[f"final_{name}"] = curves[name][-1]
        warnings = self._warnings("they have no test rows")
        if np.isnan(curves["pw_js"]).any():
            warnings.append("Metrics that need scores after every task are undefined.")
        return {
            "tasks": self.tasks,
            "score": "pw_js",
            "matrix": plain(self.matrix),
            "baseline": None,
            "curve": plain(curves["pw_js"]),
            "metrics": plain(metrics),
            "label_scores": plain({"retention": self.retention, "curves": curves}),
            "warnings": warnings,
        }
