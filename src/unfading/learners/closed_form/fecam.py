"""FeCAM (Goswami et al., 2023)."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, PositiveFloat
from scipy.linalg import qr

from unfading.contract import Array, Spec
from unfading.data.limits import check_memory
from unfading.learners.closed_form.single_label import ParentSettings, SingleLabelLearner, unit_rows

Class = dict[str, Any]  # its rows' number, mean, and scatter in an orthonormal basis


class FeCAM(SingleLabelLearner):
    """The nearest class mean, by each class's own Mahalanobis distance.

    A covariance gets `shrink` times its mean variance on its diagonal, and is scaled to a
    correlation matrix. The authors have two variants. `auto` takes `vit` if the first task's
    features have negative values.

    `vit` scales each row to unit length before anything else.
    `resnet` raises features without negative values to `power`, adds `shrink` times the mean
    covariance off the diagonal, and compares rows and means at unit length. Its authors shrink
    twice, which is shrink=3.
    """

    class Settings(ParentSettings):
        power: Annotated[float, Field(gt=0, le=1)] = 0.5
        shrink: PositiveFloat = 1.0
        variant: Literal["auto", "resnet", "vit"] = "auto"

    name = "fecam"

    def start(self, spec: Spec, seed: int) -> None:
        super().start(spec, seed)
        self.classes: list[Class] = []
        self.power = self.settings.power
        self.is_for_vit = self.settings.variant == "vit"

    def update(self, x: Array, y: Array) -> None:
        width = x.shape[1]
        if not self.classes and (self.is_for_vit or x.min() < 0):
            self.power, self.is_for_vit = 1.0, self.settings.variant != "resnet"
            if self.given.get("power", 1) != 1:
                self.warn("fecam's power has no effect with variant=vit, or on negative values.")
        empty = {"rows": 0, "mean": np.zeros(width), "scatter": np.zeros((1, 1))}
        empty["basis"] = np.full((1, width), width**-0.5, np.float32)
        self.classes += [empty] * (y.shape[1] - len(self.classes))
        ranks = np.minimum([len(c["basis"]) for c in self.classes] + y.sum(axis=0), width)
        check_memory(16 * (ranks * (width + 2 * ranks)).sum(), f"fecam on {width:,} features")
        for number in np.flatnonzero(y.any(axis=0)):
            rows = self._powered(x[y[:, number]])
            rows = unit_rows(rows) if self.is_for_vit else rows
            self.classes[number] = _with_rows(self.classes[number], rows)

    def scores(self, x: Array) -> Array:
        rows = unit_rows(self._powered(x))
        shrink = self.settings.shrink
        return -np.column_stack(
            [_distances(rows, c, shrink, self.is_for_vit) for c in self.classes]
        )

    def _powered(self, x: Array) -> Array:
        return np.asarray(np.sign(x) * np.abs(x) ** self.power, dtype=np.float32)


def _with_rows(old: Class, x: Array) -> Class:
    """The basis spans only what the rows do, which for wide features is far less than all."""
    mean, total = x.mean(axis=0, dtype=np.float64), old["rows"] + len(x)
    step = mean - old["mean"]
    centred = (x - (mean - step * np.sqrt(old["rows"] / total))).astype(np.float32)
    basis = np.eye(x.shape[1], dtype=np.float32)
    if len(old["basis"]) + len(x) < x.shape[1]:
        basis = qr(np.vstack([old["basis"], centred]).T, mode="economic")[0].T
    turn, new = ((part @ basis.T).astype(np.float64) for part in (old["basis"], centred))
    scatter = turn.T @ old["scatter"] @ turn + new.T @ new
    mean = old["mean"] + step * len(x) / total
    variances = np.einsum("ij,ij->j", scatter.astype(np.float32) @ basis, basis)
    return {"rows": total, "mean": mean, "basis": basis, "scatter": scatter, "squares": variances}


def _distances(rows: Array, of: Class, shrink: float, is_for_vit: bool) -> Array:
    if not of["rows"]:
        return np.full(len(rows), 1e30)
    basis, width, free = of["basis"], rows.shape[1], max(of["rows"] - 1, 1)
    ones, covariance = basis.sum(axis=1, dtype=np.float64), of["scatter"] / free
    diagonal = shrink * covariance.trace() / width if covariance.any() else 1.0
    mean, elsewhere = of["mean"], 0.0
    if not is_for_vit:
        mean = unit_rows(mean[None])
        off_diagonal = ones @ covariance @ ones - covariance.trace()
        elsewhere = shrink * off_diagonal / max(width**2 - width, 1)
    floor = max(diagonal - elsewhere, 1e-4 * diagonal)
    inside = covariance + elsewhere * np.outer(ones, ones) + floor * np.eye(len(basis))
    gaps = rows - mean.astype(np.float32)
    gaps *= np.sqrt(of["squares"].clip(min=0) / free + diagonal).astype(np.float32)
    along = (gaps @ basis.T).astype(np.float64)
    outside = np.einsum("ij,ij->i", gaps, gaps) - np.einsum("ij,ij->i", along, along)
    return np.asarray(outside / floor + np.einsum("ij,ij->i", along @ np.linalg.inv(inside), along))
