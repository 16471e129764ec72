"""The reasons for which `learn` refuses a batch. What counts as worse is in metrics/changes.py."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from unfading.errors import InputError, some_of
from unfading.metrics.changes import Change, RowGroup, beyond, changes, class_groups
from unfading.metrics.metric import Answers, Metric
from unfading.metrics.paired import ALPHA
from unfading.updating.batch_scores import (
    StoredBatch,
    arrival_answers,
    constant_answers,
    joined,
    score_of,
)
from unfading.updating.batches import NewRows
from unfading.updating.model_file import SavedModel

FAR_BELOW, DEVIATIONS, RECENT_BATCHES, ENOUGH_ARRIVALS = 0.1, 3, 12, 3
FEWEST_EXPECTED_ROWS = 7  # a class with so many to be expected has none once in a thousand batches
Pairs = list[tuple[StoredBatch, Answers, Answers]]  # each batch, before and after an update


@dataclass(frozen=True)
class Gates:
    max_drop: float | None = None
    refuse_unusual: bool = False


def first_guarded(batches: list[StoredBatch]) -> int:
    """Batches from before a lasting change in the data are no longer the measure."""
    return max((i for i, batch in enumerate(batches) if batch.get("starts_anew")), default=0)


def unguarded(batches: list[StoredBatch], scores: list[Any], gates: Gates) -> list[str]:
    unscored = [b["name"] for b, each in zip(batches, scores, strict=True) if each["score"] is None]
    if gates.max_drop is None or not unscored:
        return []
    if not any(len(batch["y"]) for batch in batches):
        raise InputError(
            "--max-drop needs held-out rows of earlier batches, and this model has none to score."
        )
    return [f"--max-drop cannot guard {some_of(unscored)} by itself, for lack of a score."]


def unusual_score(
    name: str,
    metric: Metric,
    arrival: Answers | None,
    earlier: list[StoredBatch],
    held_out: list[Any],
) -> str | None:
    """If the model does far worse on the batch than it did on recent ones as they arrived."""
    start, found = first_guarded(earlier), score_of(metric, arrival, with_interval=True)
    usual = [b["on_arrival"] for b in earlier[start:] if b["on_arrival"] is not None]
    usual = usual[-RECENT_BATCHES:]
    has_history = len(usual) >= ENOUGH_ARRIVALS
    if len(usual) < 2:
        usual += [each["score"] for each in held_out[start:] if each["score"] is not None]
    if not usual or arrival is None or found["interval"] is None:
        return None
    middle = float(np.median(usual))
    margin = FAR_BELOW if metric.range[1] == 1 else abs(middle) / 2
    if has_history:
        margin = max(
            margin, DEVIATIONS * 1.48 * float(np.median(np.abs(np.subtract(usual, middle))))
        )
    else:  # held-out rows flatter a model, and a few arrivals say little about their spread
        margin = max(margin, metric.worsening(middle, metric(constant_answers(arrival))) / 2)
    if min(metric.worsening(middle, end) for end in found["interval"]) <= margin:
        return None
    return (
        f"Before learning {name}, the model had {metric.title} {found['score']:.3f} on it, far "
        f"{'below' if metric.direction > 0 else 'above'} its recent median of {middle:.3f}. "
        "The data has changed, or is wrong."
    )


def vanished_classes(saved: SavedModel, batch: NewRows, before: list[Answers | None]) -> list[str]:
    """The classes that the batch all but lacks, though the model finds their rows in it as ever."""
    start = first_guarded(saved.batches)
    scored = [answers for answers in before[start:] if answers]
    if not (scored and saved.learner.spec.single_label):
        return []
    earlier, is_known = joined(scored), np.isin(batch.y, saved.classes)
    expected = earlier.truth.mean(axis=0) * is_known.sum()
    labelled = np.array([np.count_nonzero(batch.y == name) for name in earlier.classes])
    lacking = (expected >= FEWEST_EXPECTED_ROWS) & (labelled <= expected / 10)
    arrival = arrival_answers(saved, batch, {}, most=50_000) if lacking.any() else None
    if arrival is None:
        return []
    predicted = arrival.predictions[:, : len(earlier.classes)].mean(axis=0)
    is_found = (predicted > 0) & (predicted >= earlier.predictions.mean(axis=0) / 2)
    return [earlier.classes[i] for i in np.flatnonzero(lacking & is_found)]


def held_out_changes(metric: Metric, pairs: Pairs, alpha: float = ALPHA) -> list[Change]:
    """On the held-out rows: all together, each batch's, and each class's."""
    if not pairs:
        return []
    old, new = joined([old for _, old, _ in pairs]), joined([new for _, _, new in pairs])
    groups, first = class_groups(metric, old), 0
    for batch, answers, _ in pairs if len(pairs) > 1 else []:
        groups.append(RowGroup("batch", batch["name"], np.arange(first, first + len(answers))))
        first += len(answers)
    overall, found = changes(metric, old, new, groups, alpha)
    if len(pairs) == 1:
        overall |= {"by": "batch", "value": pairs[0][0]["name"]}
    return [overall, *found]


def too_large_a_drop(metric: Metric, pairs: Pairs, max_drop: float) -> str | None:
    """Against the model before this update, and against each batch's reference.

    The second catches a slow slide, in which no one update is bad enough.
    """
    since_reference = [(batch, reference_of(batch, old), new) for batch, old, new in pairs]
    by_this_update = beyond(held_out_changes(metric, pairs, ALPHA / 2), max_drop)
    by_several = beyond(held_out_changes(metric, since_reference, ALPHA / 2), max_drop)
    broken = by_this_update if by_this_update else by_several
    if not broken:
        return None
    worst = next((each for each in broken if each["by"] == "batch"), broken[0])
    where = {
        None: "all earlier batches",
        "batch": worst["value"],
        "class": f"the class '{worst['value']}'",
    }
    cause = "this update" if by_this_update else "this update and earlier ones together"
    return (
        f"On {where[worst['by']]}, {cause} would take {metric.title} from {worst['old']:.3f} to "
        f"{worst['new']:.3f}, and --max-drop is {max_drop:g}. If that loss is acceptable, raise "
        "--max-drop for this batch."
    )


def reference_of(batch: StoredBatch, before: Answers) -> Answers:
    """The batch's answers when it was learned, or when they last became significantly better."""
    stored = batch["reference"]
    if stored is None or stored.keys() != _as_reference(before).keys():
        return before
    return replace(before, **stored)


def update_reference(metric: Metric, batch: StoredBatch, before: Answers, after: Answers) -> None:
    """A lucky score must not become the bar, so only a significant gain raises it."""
    reference = reference_of(batch, before)
    has_gained = changes(metric, after, reference, [], ALPHA / 10)[0]["worse"]
    batch["reference"] = _as_reference(after if has_gained else reference)


def _as_reference(answers: Answers) -> dict[str, Any]:
    names = ("predictions", "scores", "probabilities")
    return {name: getattr(answers, name) for name in names if getattr(answers, name) is not None}
