"""A combination's settings: the recipe's, which its methods share, and each method's own."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic import ConfigDict

from unfading.contract import Learner, Spec
from unfading.errors import InputError, unknown_name
from unfading.networks.recipes import Recipe
from unfading.settings.base import Settings
from unfading.settings.resolution import Layer, Resolution, Source, resolve

Values = dict[str, Any]


class CombinedSettings(Recipe):
    """The methods' own settings stand beside the recipe's. Each method has checked its own."""

    model_config = ConfigDict(extra="allow")


class Spelling:
    """A method's setting is `ewc.strength`, or `strength` where only one method has that name."""

    def __init__(self, name: str, classes: Sequence[type[Learner]]) -> None:
        self.name, self.methods = name, [each.name for each in classes]
        uses = Counter(key for each in classes for key in each.Settings.model_fields)
        ambiguous = {key for key in uses if uses[key] > 1 and key not in Recipe.model_fields}
        # For each method, from the names of its settings to their names in the whole.
        self.names = [
            {k: f"{each.name}.{k}" if k in ambiguous else k for k in each.Settings.model_fields}
            for each in classes
        ]

    def shares(self, settings: Mapping[str, Any]) -> list[Values]:
        """Each method's part of the settings, under the names that it knows."""
        values: Values = {}
        for key, value in settings.items():
            name = self._name_in_whole(key)
            # A stored model lists a setting both as it was given and by its usual name.
            if values.setdefault(name, value) is not value and values[name] != value:
                raise InputError(f"The setting '{name}' is given twice.")
        return [
            {own: values[name] for own, name in names.items() if name in values}
            for names in self.names
        ]

    def _name_in_whole(self, key: str) -> str:
        known = [name for names in self.names for name in names.values()]
        if key in known:
            return key
        for method, names in zip(self.methods, self.names, strict=True):
            own = key.removeprefix(f"{method}.")
            if own != key and own in Recipe.model_fields:
                raise InputError(f"The parts of {self.name} share {own}: write it without a part.")
            if own != key and own in names:
                return names[own]
        if choices := [names[key] for names in self.names if key in names]:
            raise InputError(
                f"Several parts of {self.name} have a setting '{key}': write "
                f"{' or '.join(choices)}."
            )
        raise unknown_name("setting", key, dict.fromkeys(known), f" of {self.name}")

    def spelled(self, shares: Sequence[Mapping[str, Any]]) -> Values:
        """The reverse of `shares`."""
        pairs = zip(self.names, shares, strict=True)
        return {names[own]: value for names, share in pairs for own, value in share.items()}

    def joined(self, settings: Sequence[Settings]) -> CombinedSettings:
        chosen = self.spelled([each.chosen() for each in settings])
        values = self.spelled([dict(each) for each in settings])
        return CombinedSettings.model_construct(set(chosen), **values)


def resolve_together(methods: Sequence[Learner], spelling: Spelling, spec: Spec) -> Resolution:
    """Settle the recipe from all methods' defaults, and then each method's own settings.

    Where two methods have a default from the same source, the first method's wins.
    """
    layers = [method.default_layers(spec) for method in methods]
    shared = [_part_of(layer, in_recipe=True) for each in reversed(layers) for layer in each]
    given = {k: v for k, v in methods[0].settings.chosen().items() if k in Recipe.model_fields}
    recipe = resolve(Recipe, shared, given, spec, spelling.name)

    sources, warnings = [], list(recipe.warnings)
    settled = Layer(Source.GIVEN, dict(recipe.settings))
    for method, its_layers in zip(methods, layers, strict=True):
        own = [settled, *(_part_of(layer, in_recipe=False) for layer in its_layers)]
        resolved = resolve(method.Settings, own, method.settings.chosen(), spec, method.name)
        method.settings = resolved.settings
        sources.append(resolved.sources)
        warnings += resolved.warnings
    settings = spelling.joined([method.settings for method in methods])
    return Resolution(settings, spelling.spelled(sources) | recipe.sources, warnings)


def _part_of(layer: Layer, in_recipe: bool) -> Layer:
    values = {k: v for k, v in layer.values.items() if (k in Recipe.model_fields) == in_recipe}
    return replace(layer, values=values)
