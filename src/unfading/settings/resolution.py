"""Where a setting's value comes from. `resolve` is the one place that decides it."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from unfading.settings.base import Settings, is_ours, spell


class Source(IntEnum):
    """A later source wins over an earlier one."""

    DEFAULT = 0
    RECIPE = 1
    PRESET = 2
    METHOD = 3
    RULE = 4
    SUBCLASS = 5
    GIVEN = 6


DESCRIPTIONS = {
    Source.DEFAULT: "default",
    Source.RECIPE: "the stream's recipe",
    Source.PRESET: "the stream's preset for this method",
    Source.METHOD: "the method",
    Source.RULE: "follows from the data or another setting",
    Source.SUBCLASS: "your class",
    Source.GIVEN: "given",
}


@dataclass(frozen=True)
class Layer:
    """Values from one source. If any of them is used, the run warns with the `caveat`."""

    source: Source
    values: dict[str, Any]
    caveat: str = ""


@dataclass(frozen=True)
class OnlyIf:
    """Put in a setting's `Annotated` type. From the settings and the Spec: has it any effect?"""

    applies: Callable[[Any, Any], bool]


@dataclass(frozen=True)
class Resolution:
    settings: Settings
    sources: dict[str, str]
    warnings: list[str]


def resolve(
    kind: type[Settings], layers: list[Layer], given: dict[str, Any], spec: Any, owner: str
) -> Resolution:
    """Each setting takes its value from the highest source that has one."""
    winners = _winners(kind, [*layers, Layer(Source.GIVEN, given)])
    values = {key: layer.values[key] for key, layer in winners.items()}
    checked = kind.checked(values, owner)
    settings = kind.model_construct(set(given), **dict(checked))

    sources = {}
    for key in kind.model_fields:
        source = winners[key].source if key in winners else Source.DEFAULT
        sources[key] = DESCRIPTIONS[source]

    warnings = []
    for layer in layers:
        used = {key: value for key, value in layer.values.items() if winners.get(key) is layer}
        if layer.caveat and used:
            warnings.append(f"{layer.caveat}: {spell(used)}.")
    idle = _idle_settings(settings, merged(kind, layers), spec)
    if idle:
        warnings.append(f"These settings of {owner} have no effect here: {', '.join(idle)}.")
    return Resolution(settings, sources, warnings)


def merged(kind: type[Settings], layers: Iterable[Layer]) -> dict[str, Any]:
    return {key: layer.values[key] for key, layer in _winners(kind, layers).items()}


def declared_by_user(kind: type[Settings]) -> Layer:
    """The defaults that a user's own Settings class declares."""
    values = {}
    for key, field in kind.model_fields.items():
        owner = declaring_class(kind, key)
        if owner is not None and not is_ours(owner) and not field.is_required():
            values[key] = field.get_default(call_default_factory=True)
    return Layer(Source.SUBCLASS, values)


def declaring_class(kind: type[Settings], key: str) -> type | None:
    for each in kind.__mro__:
        if key in inspect.get_annotations(each):
            return each
    return None


def _winners(kind: type[Settings], layers: Iterable[Layer]) -> dict[str, Layer]:
    """Among layers of one source, the later wins."""
    alternatives = [pair for each in kind.__mro__ for pair in vars(each).get("alternatives", ())]
    winners: dict[str, Layer] = {}
    for layer in sorted(layers, key=lambda layer: layer.source):
        for pair in alternatives:
            if any(layer.values.get(key) is not None for key in pair):
                for key in pair:
                    winners.pop(key, None)
        for key in layer.values:
            winners[key] = layer
    return winners


def _idle_settings(settings: Settings, usual: dict[str, Any], spec: Any) -> list[str]:
    """Those that were changed, though this stream or another setting leaves them no effect."""
    idle = []
    for key, field in type(settings).model_fields.items():
        conditions = [each for each in field.metadata if isinstance(each, OnlyIf)]
        is_changed = bool(conditions) and getattr(settings, key) != usual.get(key, field.default)
        if is_changed and not all(each.applies(settings, spec) for each in conditions):
            idle.append(key)
    return idle
