"""Earlier states of gradient learners, and of the Spec that every learner holds."""

from collections.abc import Collection
from typing import Any

from unfading.settings.base import is_ours
from unfading.state.migrations.stored import Stored, Upgrade


def kind_of_spec(recipe: str) -> Any:
    """A Spec of format 1 had no kind. On labels, its recipe's name told."""
    return "class" if recipe.endswith("-classes") else "labels"


def state_of_parts(saved: Stored, shared: Collection[str], parts: list[Any]) -> list[Stored]:
    """Until format 3, combined methods were one object. Moves each part's attributes out."""
    users = [part for part in parts if not is_ours(type(part))]
    states: dict[int, Stored] = {id(part): {} for part in parts}
    for name in saved.keys() - set(shared):
        owners = [part for part in parts if name in vars(part) or hasattr(type(part), name)]
        owner = [*owners, *users, *parts][0]
        states[id(owner)][name] = saved.pop(name)
    return list(states.values())


STATE_UPGRADES: dict[str, list[Upgrade]] = {}
