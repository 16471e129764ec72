"""Several gradient methods in one learner, by inheritance or by `a+b`."""

import inspect
from itertools import combinations
from typing import Any

from pydantic import create_model

from unfading.core.settings import Settings
from unfading.training.recipes import Recipe


def merge_methods(learner: Any, methods: list[Any]) -> None:
    """Give a class with several methods as its bases the settings and the needs of them all."""
    own = vars(learner)
    parts = [learner] * ("Settings" in own) + methods
    kinds = list(dict.fromkeys(part.Settings for part in parts))
    fields: dict[str, Any] = {
        name: (field.annotation, field)
        for kind in reversed(kinds)
        for name, field in kind.model_fields.items()
        if name in _own_settings(kind)
    }
    bases = [a for a in kinds if not any(b is not a and issubclass(b, a) for b in kinds)]
    learner.Settings = create_model(
        "Settings", __base__=tuple(bases), __module__=learner.__module__, **fields
    )
    learner.Settings.__qualname__ = f"{learner.__qualname__}.Settings"

    recipes: dict[str, dict[str, Any]] = {}
    for name, changes in (each for method in reversed(methods) for each in method.recipes.items()):
        recipes[name] = recipes.get(name, {}) | changes
    merged = {
        "recipes": recipes,
        "targets": tuple(t for t in methods[0].targets if all(t in m.targets for m in methods)),
        "needs_alone": tuple(part for method in methods for part in method.needs_alone),
        "custom_step": any(method.custom_step for method in methods),
        "distils": any(method.distils for method in methods),
        "why_uncombinable": _conflict(methods),
    }
    for name in merged.keys() - own.keys():
        setattr(learner, name, merged[name])


def keep_later_settings(learner: Any, methods: list[Any]) -> None:
    """A subclass whose Settings do not inherit could not foresee those that its parent gained."""
    own: Any = vars(learner).get("Settings")
    fields: dict[str, Any] = {
        name: (field.annotation, field)
        for method in methods
        for name, field in method.Settings.model_fields.items()
        if own and name in method.Settings.later_defaults() and name not in own.model_fields
    }
    if fields:
        learner.Settings = create_model(
            "Settings", __base__=own, __module__=learner.__module__, **fields
        )
        learner.Settings.__qualname__, learner.Settings.added_later = (
            own.__qualname__,
            tuple(fields),
        )


def _conflict(methods: list[Any]) -> str | None:
    for a, b in combinations(methods, 2):
        reasons = [
            f"each needs {part} to itself" for part in a.needs_alone if part in b.needs_alone
        ]
        shared = _own_settings(a.Settings) & _own_settings(b.Settings)
        reasons += [f"both have a setting '{name}'" for name in sorted(shared)]
        reasons += ["they learn different targets"] * set(a.targets).isdisjoint(b.targets)
        if reasons and not issubclass(a, b):
            return f"{a.name} and {b.name} cannot combine: {reasons[0]}."
    return next((method.why_uncombinable for method in methods if method.why_uncombinable), None)


def _own_settings(kind: type[Settings]) -> set[str]:
    classes = (each for each in kind.__mro__ if each not in Recipe.__mro__)
    declared = {name for each in classes for name in inspect.get_annotations(each)}
    return declared & kind.model_fields.keys()
