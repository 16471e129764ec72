"""The three kinds of problem, and the one rule that tells them apart.

Their losses need PyTorch, and are in networks/objectives.py.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import BeforeValidator

from unfading.contract import KindName, Spec, Target
from unfading.errors import InputError, LearnerError
from unfading.metrics.built_in import BUILT_IN
from unfading.metrics.scoreboard import (
    ClassScoreboard,
    LabelScoreboard,
    Scoreboard,
    ValueScoreboard,
)
from unfading.metrics.scores import Array
from unfading.settings.presets import GENERAL_PRESETS, Preset


@dataclass(frozen=True)
class Kind:
    name: KindName
    noun: str
    target: Target  # the coarser word that Learner.targets uses
    scoreboard: type[Scoreboard]
    metric: str  # its default
    columns: tuple[str, ...]  # the metrics that tables show beside the one that ranks
    brief: tuple[str, ...]  # those of them that the terminal shows for a benchmark
    brief_for_users: tuple[str, ...]  # and for a user's data
    tunable: tuple[str, ...]
    recipes: dict[str, Preset]  # the presets for a table, for a backbone's features, and for images

    @property
    def title(self) -> str:
        return BUILT_IN[self.metric].title

    def spec(self, inputs: str, input_shape: tuple[int, ...], y: Array) -> Spec:
        """For a learner that is taught batch by batch, whose first targets are `y`."""
        outputs = y[0].size if self.name == "numbers" else 0
        return Spec(input_shape, self.name, outputs, self.recipes[inputs], "cpu")

    def checked(self, predicted: Array, who: str) -> Array:
        """A learner's predictions, in this kind's type."""
        if not np.isfinite(predicted).all():
            raise LearnerError(f"{who} diverged: its predictions are not finite.")
        if self.name == "numbers":
            return predicted.astype(np.float64)
        if predicted.dtype != bool and not np.isin(predicted, (0, 1)).all():
            raise LearnerError(f"{who} gave scores; it must give True or False for each class.")
        return predicted.astype(bool)


_RETENTION = ("next", "anytime", "bwt", "la")
_OF_SETS = ("acc", *_RETENTION, "mean_pw_js", "final_js", "mean_js")
_OF_CLASSES = ("task_accuracy", "balanced_accuracy", "macro_f1", "auc")


def _presets(table: str, features: str, images: str) -> dict[str, Preset]:
    names = {"table": table, "features": features, "images": images}
    return {inputs: GENERAL_PRESETS[name] for inputs, name in names.items()}


NUMBERS = Kind(
    "numbers",
    "numbers",
    "values",
    ValueScoreboard,
    metric="r2",
    columns=(*_RETENTION, "fwt", "forgetting"),
    brief=("bwt", "la", "fwt"),
    brief_for_users=("next", "bwt", "la"),
    tunable=("acc", *_RETENTION),
    recipes=_presets("table", "table", "table"),
)
CLASS = Kind(
    "class",
    "one class a row",
    "labels",
    ClassScoreboard,
    metric="accuracy",
    columns=("mean_pw_js", *_OF_CLASSES, *_RETENTION, "fwt"),
    brief=("mean_pw_js", "task_accuracy", "bwt"),
    brief_for_users=("next", "balanced_accuracy", "bwt"),
    tunable=(*_OF_SETS, *_OF_CLASSES),
    recipes=_presets("table-classes", "features-classes", "images-classes"),
)
LABELS = Kind(
    "labels",
    "sets of labels",
    "labels",
    LabelScoreboard,
    metric="pw_js",
    columns=("mean_pw_js", "final_js", *_RETENTION, "js", "exact_match"),
    brief=("mean_pw_js", "final_js", "bwt"),
    brief_for_users=("next", "mean_pw_js", "bwt"),
    tunable=_OF_SETS,
    recipes=_presets("table-labels", "features", "images"),
)
KINDS: dict[str, Kind] = {kind.name: kind for kind in (NUMBERS, CLASS, LABELS)}

_FLAG_VALUES = {"numbers": "regression", "class": "classification", "labels": "classification"}


def kind_flag(value: object) -> object:
    """What `--kind` was given, in its usual spelling. It also takes the names that results use."""
    return _FLAG_VALUES.get(str(value), value)


KindFlag = Annotated[Literal["regression", "classification"] | None, BeforeValidator(kind_flag)]


@dataclass(frozen=True)
class Inferred:
    """NUMBERS or CLASS. Whether classes come in sets shows only when they are read."""

    kind: Kind
    warnings: tuple[str, ...] = ()


def infer_kind(
    flag: str | None,
    numbers: Callable[[], Sequence[Array] | None],
    *,
    needs_classes: str = "",
    prefers_classes: bool = False,
    spelling: str = "--kind {}",
) -> Inferred:
    """Whether a target is numbers or classes.

    `numbers` gives the target and then any models' predictions of it, or None if they are not
    numbers. `needs_classes` names a setting that only classes can have. With `prefers_classes`,
    the caller's own convention says that a few numbers are classes.
    """
    if needs_classes and flag == "regression":
        raise InputError(f"{needs_classes} needs a target of classes, not kind=regression.")
    if flag == "regression":
        return Inferred(NUMBERS)
    columns = None if flag or needs_classes else numbers()
    if columns is None:
        return Inferred(CLASS)
    if columns[0].size > len(columns[0]):  # several targets
        return Inferred(NUMBERS)

    is_known = ~np.isnan(columns[0].ravel())
    truth, *predicted = (column.ravel()[is_known] for column in columns)
    if predicted and prefers_classes:
        return Inferred(CLASS if _are_labels(truth, predicted) else NUMBERS)
    if not len(truth) or any(np.nansum(column % 1) for column in (truth, *predicted)):
        return Inferred(NUMBERS)
    values = np.unique(truth)
    if not predicted and not prefers_classes and values.tolist() == [0, 1]:
        return Inferred(CLASS)
    are_few = len(values) <= min(len(truth) / 10, 100)
    repeat = 1 < len(values) <= len(truth) / 2 and len(truth) >= 10
    fill_a_range = repeat and len(values) >= 0.95 * (np.ptp(values) + 1)
    if predicted:
        are_classes = repeat and (len(values) == 2 or _hits_exactly(truth, predicted[0]))
    else:
        are_classes = are_few and prefers_classes

    seen = "0 or 1" if values.tolist() == [0, 1] else f"{len(values):,} whole numbers"
    if are_classes:
        advice = f"If they are quantities, add {spelling.format('regression')}."
        return Inferred(CLASS, (f"The target is only {seen}, so it is read as classes. {advice}",))
    if are_few or fill_a_range:
        advice = f"To score it as classes, add {spelling.format('classification')}."
        return Inferred(NUMBERS, (f"The target is only {seen}, and is read as numbers. {advice}",))
    return Inferred(NUMBERS)


def _hits_exactly(truth: Array, predicted: Array) -> bool:
    """A rounded forecast is off by one more often than it is right. A classifier is not."""
    errors = np.abs(truth - predicted)
    hits, near_misses = int(np.sum(errors == 0)), int(np.sum(errors == 1))
    return hits > max(near_misses, len(truth) / 20)


def _are_labels(truth: Array, predicted: list[Array]) -> bool:
    """Numbers such as 3.1 may name classes, but not if most predictions are no true value."""
    has_fractions = any(np.nansum(column % 1) for column in predicted)
    return not (
        has_fractions and np.nansum(truth % 1) and np.isin(predicted[0], truth).mean() < 0.5
    )
