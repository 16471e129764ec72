"""One plan from those of several methods."""

from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from typing import Any

from torch import Tensor

from unfading.contract import Lesson
from unfading.errors import InputError
from unfading.trainers.losses import RECIPE_LOSS_PARTS, Loss
from unfading.trainers.plan import Batch, Plan

Transform = Callable[[Batch], None]
Named = Sequence[tuple[str, Any]]  # a value from each method, with that method's name


def merged(plans: Sequence[tuple[str, Plan]], lesson: Lesson) -> Plan:
    """Terms add up, and transforms follow each other. Any other field has one owner at most."""
    if len(plans) == 1:
        return plans[0][1]
    own_rows = [(name, plan.rows) for name, plan in plans if _has_own_rows(plan, lesson)]
    joined = {
        "rows": _only("rows", own_rows) if own_rows else plans[0][1].rows,
        "loss": _merged_loss([(name, plan.loss) for name, plan in plans if plan.loss]),
        "transform": in_turn(*(plan.transform for _, plan in plans)),
    }
    for field in fields(Plan):
        values = [(name, getattr(plan, field.name)) for name, plan in plans]
        chosen = [(name, value) for name, value in values if value and value != field.default]
        if chosen and field.name not in joined:
            joined[field.name] = _only(field.name, chosen)
    return Plan(**joined)


def in_turn(*transforms: Transform | None) -> Transform | None:
    given = [transform for transform in transforms if transform]
    if not given:
        return None

    def transform_in_turn(batch: Batch) -> None:
        for transform in given:
            transform(batch)

    return transform_in_turn


def is_same(first: Any, second: Any) -> bool:
    if not (isinstance(first, Tensor) and isinstance(second, Tensor)):
        return first is second
    if first.is_meta:  # which has no values to compare
        return first.shape == second.shape
    return first.equal(second)


def _has_own_rows(plan: Plan, lesson: Lesson) -> bool:
    return plan.rows.x is not lesson.x or plan.rows.y is not lesson.y


def _only(field: str, values: Named) -> Any:
    (first, value), *others = values
    for second, other in others:
        if not is_same(value, other):
            raise InputError(f"{second} and {first} cannot combine: both decide '{field}'.")
    return value


def _merged_loss(losses: Named) -> Any:
    changed = [(name, loss) for name, loss in losses if not _is_plain(loss)]
    if len(changed) < 2:
        return next((loss for _, loss in [*changed, *losses]), None)
    for name, loss in changed:
        if not isinstance(loss, Loss) or loss.own:
            other = next(each for each, its_loss in changed if its_loss is not loss)
            raise InputError(
                f"{name} and {other} cannot combine: {name} replaces the loss that {other} "
                "changes. Give it to amended() as a term."
            )
    parts = {"terms": tuple(term for _, loss in changed for term in loss.terms)}
    for part in RECIPE_LOSS_PARTS:
        values = [(name, getattr(loss, part)) for name, loss in changed]
        if chosen := [(name, value) for name, value in values if value is not None]:
            parts[part] = _only(part, chosen)
    return replace(changed[0][1], **parts)


def _is_plain(loss: Any) -> bool:
    if not isinstance(loss, Loss) or loss.own or loss.terms:
        return False
    return all(getattr(loss, part) is None for part in RECIPE_LOSS_PARTS)
