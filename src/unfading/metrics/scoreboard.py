"""The score matrix and its metrics, filled one stage at a time.

`evaluate` and `score` both use it, so saved predictions give a run's own numbers.
A stage is the number of the task learned last, or -1 before any.
"""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from unfading.data.hierarchy import NO_PARENT
from unfading.errors import some_of
from unfading.metrics.classes import class_scores
from unfading.metrics.mistakes import confusion, mistake_shares
from unfading.metrics.score_matrix import next_score, summarize
from unfading.metrics.scores import Array, label_scores, r2_by_group, row_scores
from unfading.settings.base import plain
from unfading.state.stateful import Stateful


class Scoreboard(Stateful):
    transient: ClassVar[tuple[str, ...]] = ("tasks", "known", "parents", "classes")
    score: ClassVar[str]

    def __init__(
        self,
        tasks: Sequence[str],
        known: Sequence[int] = (),
        parents: Sequence[int] | Array = (),
        classes: Sequence[str] = (),
    ) -> None:
        """Classes are numbered as taught, and the first `known[k]` are known after task k."""
        self.tasks, self.classes = list(tasks), classes
        self.known, self.parents = np.array(known), np.asarray(parents)
        self.matrix = np.full((len(tasks), len(tasks)), np.nan)

    def record(self, stage: int, truth: Array, predictions: Array, rows: Array, of: Array) -> None:
        """Row `rows[i]` of the truth belongs to task `of[i]`, and may belong to several."""
        raise NotImplementedError

    def so_far(self, stage: int) -> float:
        """The score on all tasks up to `stage`, just after it."""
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
    score = "r2"

    def __init__(self, tasks: Sequence[str], *labels: Any) -> None:
        super().__init__(tasks)
        self.baseline = np.full(len(tasks), np.nan)

    def record(self, stage: int, truth: Array, predictions: Array, rows: Array, of: Array) -> None:
        scores = r2_by_group(truth[rows], predictions[rows], of, len(self.tasks))
        if np.isinf(scores).any():
            raise OverflowError("the errors are too large to square")
        (self.matrix[stage] if stage >= 0 else self.baseline)[:] = scores

    def so_far(self, stage: int) -> float:
        row = self.matrix[stage, : stage + 1]
        return np.nan if np.isnan(row).all() else float(row[~np.isnan(row)].mean())

    def fields(self) -> dict[str, Any]:
        return {
            "tasks": self.tasks,
            "score": self.score,
            "matrix": plain(self.matrix),
            "baseline": None if np.isnan(self.baseline).all() else plain(self.baseline),
            "curve": plain([self.so_far(stage) for stage in range(len(self.tasks))]),
            "metrics": summarize(self.matrix, self.baseline) | {"next": next_score(self.matrix)},
            "warnings": self._warnings("R² needs test rows whose target is not constant"),
        }


class LabelScoreboard(Scoreboard):
    score = "pw_js"
    transient: ClassVar[tuple[str, ...]] = ("confusion",)  # no checkpoint follows the last task
    confusion: dict[str, Any] | None = None

    def __init__(self, tasks: Sequence[str], *labels: Any) -> None:
        super().__init__(tasks, *labels)
        self.retention = self.matrix.copy()
        self.curves: dict[str, Array] = {}
        self.ahead: Array | None = np.full(len(tasks), np.nan)  # each task's score just before it

    def record_next(self, stage: int, truth: Array, predictions: Array) -> None:
        """The following task's rows, as far as their labels are known by now."""
        if self.ahead is not None and len(truth):
            self.ahead[stage + 1] = row_scores(truth, predictions)["pw_js"].mean()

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
        if (self.parents != NO_PARENT).any():
            scores |= _scores_by_level(truth[once], predictions[once], self.parents)
            scores["true_labels"] = truth[once].sum(axis=1).mean()
            scores["predicted_labels"] = predictions[once].sum(axis=1).mean()
            if stage == len(self.tasks) - 1:
                self.confusion = confusion(
                    truth[once], predictions[once], self.parents, self.classes
                )
        for name, score in scores.items():
            self.curves.setdefault(name, np.full(len(self.tasks), np.nan))[stage] = score

    def so_far(self, stage: int) -> float:
        return float(self.curves["pw_js"][stage]) if self.curves else np.nan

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
        for name in ("superclass_pw_js", "subclass_pw_js"):
            if name in curves:
                metrics[name] = curves[name][-1]
        more: dict[str, Any] = {}
        if self.confusion:
            more["confusion"] = self.confusion
        if self.ahead is not None and np.isfinite(self.ahead).any():
            metrics["next"], more["next"] = np.nanmean(self.ahead), self.ahead
        warnings = self._warnings("they have no test rows")
        if np.isnan(curves["pw_js"]).any():
            warnings.append("Metrics that need scores after every task are undefined.")
        return {
            "tasks": self.tasks,
            "score": self.score,
            "matrix": plain(self.matrix),
            "baseline": None,
            "curve": plain(curves["pw_js"]),
            "metrics": plain(metrics),
            "label_scores": plain({"retention": self.retention, "curves": curves, **more}),
            "warnings": warnings,
        }


def _scores_by_level(truth: Array, predictions: Array, parents: Array) -> dict[str, float]:
    """pw-JS on the classes that have children, and on those that have a parent.

    Each leaves out the other labels, and the rows that have no true label of its own.
    """
    known = np.arange(truth.shape[1])
    levels = {"superclass": np.isin(known, parents), "subclass": parents[known] != NO_PARENT}
    scores = {}
    for level, columns in levels.items():
        rows = truth[:, columns].any(axis=1)
        if rows.any():
            cut = np.ix_(rows, columns)
            scores[f"{level}_pw_js"] = row_scores(truth[cut], predictions[cut])["pw_js"].mean()
    return scores


class ClassScoreboard(LabelScoreboard):
    """One class a row, for which pw-JS is the accuracy. The end is also scored class by class."""

    transient = ("final", "recall")  # no checkpoint follows the last task

    def record(self, stage: int, truth: Array, predictions: Array, rows: Array, of: Array) -> None:
        super().record(stage, truth, predictions, rows, of)
        if stage == len(self.tasks) - 1:
            once = np.unique(rows)
            self.final, self.recall = class_scores(truth[once], predictions[once])

    def fields(self) -> dict[str, Any]:
        fields = super().fields()
        fields["metrics"] |= plain(self.final)
        ahead = fields["metrics"].get("next")
        if ahead is not None and self.known[0] == self.known[-1]:
            # An untrained learner has no classes yet, so chance stands in for its score.
            fields["metrics"]["fwt"] = ahead - 1 / int(self.known[0])
        recall = zip(self.classes[: self.known[-1]], self.recall, strict=False)
        fields["label_scores"]["class_recall"] = plain(dict(recall))
        if not is_accuracy(fields["label_scores"]):
            fields["warnings"].append(
                "Some rows were given several classes, which pw-JS credits in part, so it is not "
                "the accuracy here. A gradient method gives one class with decision=top."
            )
        return fields


def is_accuracy(label_scores: dict[str, Any]) -> bool:
    """With one true class a row, pw-JS is the accuracy unless a guess of several earned credit."""
    curves = label_scores.get("curves", {})
    return bool(curves.get("pw_js") == curves.get("exact_match"))
