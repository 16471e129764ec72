"""The metrics of `score --metric`, as the fields that a run's result has for them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from unfading.metrics.chosen import described, for_problem, with_direction
from unfading.metrics.kinds import Kind
from unfading.metrics.metric import Answers, Metric
from unfading.settings.base import plain


class ChosenScores:
    def __init__(self, metrics: Mapping[str, Metric], kind: Kind, classes: list[str]) -> None:
        self.metrics = {name: for_problem(each, kind, classes) for name, each in metrics.items()}
        self.curves: dict[str, list[float]] = {name: [] for name in metrics}
        self.ahead: dict[str, list[float]] = {name: [] for name in metrics}

    def record(self, so_far: Answers, next_task: Answers | None = None) -> None:
        """Once for each stage in turn, or once for a file without stages."""
        for name, metric in self.metrics.items():
            self.metrics[name] = with_direction(metric, so_far)
            self.curves[name].append(metric(so_far))
            if next_task:
                self.ahead[name].append(metric(next_task))

    def add_to(self, scores: dict[str, Any]) -> dict[str, Any]:
        if not self.metrics:
            return scores
        values = {}
        for name, curve in self.curves.items():
            values[name] = curve[-1]
            if "matrix" in scores:
                values[f"mean_{name}"] = float(np.mean(curve))
            if np.isfinite(self.ahead[name]).any():
                values[f"next_{name}"] = float(np.nanmean(self.ahead[name]))
        if undefined := [name for name, value in values.items() if not np.isfinite(value)]:
            scores["warnings"].append(f"Undefined on these rows: {', '.join(undefined)}.")
        if "matrix" in scores:
            scores["metric_curves"] = plain(self.curves)
        scores["metrics"] |= plain(values)
        return scores | {"chosen_metrics": described(self.metrics)}
