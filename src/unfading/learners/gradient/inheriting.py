"""A user's class with several gradient methods as its parents, such as `class Both(EWC, Replay)`.

Such a class is one object with one set of settings. `a+b` has parts instead; see combination.py.
"""

from itertools import combinations
from typing import Any

from pydantic import create_model

from unfading.learners.gradient.parts import conflict
from unfading.networks.recipes import Recipe
from unfading.settings.base import Settings
from unfading.settings.resolution import declaring_class
from unfading.state.migrations import later_settings


def merge_parents(learner: Any, methods: list[Any]) -> None:
    """Give the class the settings and the needs of all its parents."""
    own = vars(learner)
    owners = [learner, *methods] if "Settings" in own else methods
    kinds = list(dict.fromkeys(owner.Settings for owner in owners))
    fields: dict[str, Any] = {}
    for kind in reversed(kinds):
        for name in _own_settings(kind):
            fields[name] = kind.model_fields[name].annotation, kind.model_fields[name]
    bases = [a for a in kinds if not any(b is not a and issubclass(b, a) for b in kinds)]
    learner.Settings = _generated(learner, tuple(bases), fields)

    recipes: dict[str, dict[str, Any]] = {}
    for method in reversed(methods):
        for name, changes in method.recipes.items():
            recipes[name] = recipes.get(name, {}) | changes
    merged = needs_of(methods) | {"recipes": recipes, "why_uncombinable": _refusal(methods)}
    for name in merged.keys() - own.keys():
        setattr(learner, name, merged[name])


def needs_of(methods: list[Any]) -> dict[str, Any]:
    """The class attributes of a learner that runs all of these methods."""
    return {
        "targets": tuple(t for t in methods[0].targets if all(t in m.targets for m in methods)),
        "needs_alone": tuple(job for method in methods for job in method.needs_alone),
        "custom_step": any(method.custom_step for method in methods),
        "distils": any(method.distils for method in methods),
    }


def keep_later_settings(learner: Any, methods: list[Any]) -> None:
    """A subclass whose Settings do not inherit could not foresee those that its parent gained."""
    own = vars(learner).get("Settings")
    if own is None:
        return
    fields: dict[str, Any] = {}
    for method in methods:
        for name in later_settings(method.Settings):
            if name not in own.model_fields:
                field = method.Settings.model_fields[name]
                fields[name] = field.annotation, field
    if fields:
        learner.Settings = _generated(learner, (own,), fields)
        learner.Settings.added_later = tuple(fields)


def _generated(learner: Any, bases: tuple[Any, ...], fields: dict[str, Any]) -> Any:
    kind: Any = create_model("Settings", __base__=bases, __module__=learner.__module__, **fields)
    return marked_generated(kind, learner.__qualname__)


def marked_generated(kind: Any, owner: str) -> Any:
    """So that pickle finds the class, and its fields do not count as a user's own."""
    kind.__qualname__ = f"{owner}.Settings"
    kind.is_generated = True
    return kind


def _refusal(methods: list[Any]) -> str | None:
    unrelated = [a for a in methods if not any(b is not a and issubclass(b, a) for b in methods)]
    if reason := conflict(unrelated):
        return reason
    for first, second in combinations(unrelated, 2):
        both = [
            name for name in _own_settings(first.Settings) if name in _own_settings(second.Settings)
        ]
        if both:
            return (
                f"{first.name} and {second.name} cannot combine by inheritance: both have a "
                f"setting '{both[0]}'. Use {first.name}+{second.name}, or combine()."
            )
    for method in methods:
        if method.why_uncombinable:
            return str(method.why_uncombinable)
    return None


def _own_settings(kind: type[Settings]) -> list[str]:
    """Those that the method declares, and does not simply inherit from the recipe."""
    return [name for name in kind.model_fields if declaring_class(kind, name) is not Recipe]
