"""`--max-drop`: the losses on earlier batches. What counts as worse is in metrics/changes.py."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from unfading.contract import Array
from unfading.metrics.changes import Change, RowGroup, beyond, changes, part_groups
from unfading.metrics.metric import Answers, Metric
from unfading.metrics.paired import ALPHA
from unfading.streams.holdout import FEWEST_HELD_DAYS
from unfading.updating.batch_scores import joined, sample
from unfading.updating.batches import LearnedBatch


@dataclass(frozen=True, eq=False)
class Scored:
    """Some held-out `rows` of a batch, with the answers of the old model and of the new."""

    batch: LearnedBatch
    rows: Array
    old: Answers
    new: Answers


def held_out_changes(
    metric: Metric, scored: list[Scored], targets: Sequence[str], alpha: float = ALPHA
) -> list[Change]:
    """All rows together, each batch's, each class's and each target's."""
    if not scored:
        return []
    old, new = joined([each.old for each in scored]), joined([each.new for each in scored])
    groups, first = part_groups(metric, old, targets), 0
    for each in scored if len(scored) > 1 else []:
        groups.append(RowGroup("batch", each.batch.name, first + np.arange(len(each.rows))))
        first += len(each.rows)
    overall, found = changes(metric, old, new, groups, alpha, blocks=_blocks(scored))
    if len(scored) == 1:
        overall |= {"by": "batch", "value": scored[0].batch.name}
    return [overall, *found]


def too_large_a_drop(
    metric: Metric, scored: list[Scored], targets: Sequence[str], max_drop: float
) -> str | None:
    """Against the model before this command, and against each batch's reference.

    The second catches a slow slide, in which no one command is bad enough.
    """
    since_reference = [replace(each, old=reference_of(each)) for each in scored]
    causes = {"this update": scored, "this update and earlier ones together": since_reference}
    for cause, pairs in causes.items():
        found = held_out_changes(metric, pairs, targets, ALPHA / 2)
        if unchecked := [each for each in found if each["unchecked"]]:
            return f"--max-drop cannot check {_where(unchecked[0])}: {unchecked[0]['unchecked']}."
        if broken := beyond(found, max_drop):
            worst = next((each for each in broken if each["by"] == "batch"), broken[0])
            return (
                f"On {_where(worst)}, {cause} would take {worst['measure']} from "
                f"{worst['old']:.3f} to {worst['new']:.3f}, and --max-drop is {max_drop:g}."
            )
    return None


def reference_of(scored: Scored) -> Answers:
    """The batch's answers when it was learned, or when they last became significantly better."""
    stored = scored.batch.reference
    if stored is None or stored.keys() != _as_reference(scored.old).keys():
        return scored.old
    kept = np.isin(sample(len(scored.batch.y), len(stored["predictions"])), scored.rows)
    answers: dict[str, Any] = {name: values[kept] for name, values in stored.items()}
    return replace(scored.old, **answers)


def renew_reference(metric: Metric, scored: Scored, is_accepted: bool) -> Answers:
    """A lucky score must not become the bar, so only a significant gain raises it."""
    reference = reference_of(scored)
    has_gained = metric.worsening(metric(scored.new), metric(reference)) > 0
    if is_accepted or (
        has_gained and changes(metric, scored.new, reference, [], ALPHA / 10)[0]["worse"]
    ):
        reference = scored.new
    scored.batch.reference = _as_reference(reference)
    return reference


def _as_reference(answers: Answers) -> dict[str, Array]:
    names = ("predictions", "scores", "probabilities")
    return {name: getattr(answers, name) for name in names if getattr(answers, name) is not None}


def _blocks(scored: list[Scored]) -> Array | None:
    """Rows of one day are not independent. Without dates, neighbours in the file are not."""
    blocks, first = [], 0
    for each in scored:
        days = None if each.batch.days is None else np.nan_to_num(each.batch.days[each.rows])
        if days is None or len(np.unique(days)) < FEWEST_HELD_DAYS:
            days = np.arange(len(each.rows))
        blocks.append(first + np.unique(days, return_inverse=True)[1])
        first = blocks[-1].max() + 1
    return np.concatenate(blocks) if first < sum(map(len, blocks)) else None


def _where(change: Change) -> str:
    if change["by"] is None:
        return "all earlier batches"
    return change["value"] if change["by"] == "batch" else f"the {change['by']} '{change['value']}'"
