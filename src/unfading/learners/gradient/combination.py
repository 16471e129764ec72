"""`ewc+replay`: one learner that holds several gradient methods as its parts."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any, ClassVar

from pydantic import create_model

from unfading.contract import Learner, Privilege, Spec, layers_of
from unfading.errors import InputError
from unfading.learners.gradient.inheriting import marked_generated, needs_of
from unfading.learners.gradient.learner import GradientLearner
from unfading.learners.gradient.parts import Shared, conflict
from unfading.networks.recipes import Recipe
from unfading.settings.resolution import Layer
from unfading.state.inheritance import hidden_method, last_called
from unfading.state.migrations import later_settings
from unfading.state.migrations.gradient import state_of_parts
from unfading.state.stateful import VERSIONS, SavedObject


class Combination(GradientLearner):
    """The parts share the recipe's settings and the model. All else is each part's own.

    A part's setting is spelled `ewc.strength`, or `strength` where only one part has that name.
    """

    part_classes: ClassVar[tuple[type[GradientLearner], ...]] = ()
    # For each part, from the names of its settings to their names in the whole.
    spellings: ClassVar[tuple[dict[str, str], ...]] = ()

    def __init__(self, **settings: Any) -> None:
        settings = self._respelled(settings)
        self.combined_parts = [
            method(**_share_of(settings, spelling))
            for method, spelling in zip(self.part_classes, self.spellings, strict=True)
        ]
        super().__init__(**settings)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name, member in vars(cls).items():
            owners = [part.name for part in cls.part_classes if hasattr(part, name)]
            if callable(member) and owners and not hasattr(Combination, name):
                raise InputError(
                    f"{cls.__name__}.{name} would not reach {owners[0]}, which is one of its "
                    f"parts. Subclass {owners[0]}, and give the subclass to combine()."
                )

    def _respelled(self, settings: dict[str, Any]) -> dict[str, Any]:
        """With `part.setting` only where several parts have the setting."""
        names, owners = {}, dict[str, list[str]]()
        for method, spelling in zip(self.part_classes, self.spellings, strict=True):
            for own, in_whole in spelling.items():
                names[f"{method.name}.{own}"] = in_whole
                owners.setdefault(own, []).append(in_whole)
        respelled = {}
        for key, value in settings.items():
            name = names.get(key, key)
            if name != key and name in Recipe.model_fields:
                raise InputError(f"The parts of {self.name} share {name}: write it without a part.")
            if key not in self.Settings.model_fields and key in owners:
                raise InputError(
                    f"Several parts of {self.name} have a setting '{key}': write "
                    f"{' or '.join(owners[key])}."
                )
            if name in respelled:
                raise InputError(f"The setting '{name}' is given twice.")
            respelled[name] = value
        return respelled

    def method_classes(self) -> list[type[Learner]]:
        return [type(self), *self.part_classes]

    @property
    def privilege(self) -> Privilege | None:
        return next((part.privilege for part in self.combined_parts if part.privilege), None)

    def bind(self, spec: Spec, seed: int) -> None:
        # Linked here and not in __init__, as starting afresh replaces the parts with copies.
        for earlier, later in pairwise([self, *self.combined_parts]):
            vars(earlier)["_next_part"] = later
            vars(later)["_whole"] = self
        if vars(self).get("spec") != spec:
            self._hand_out(self.settings.model_fields_set)
        for part in self.combined_parts:
            part.spec, part.seed = spec, seed
        super().bind(spec, seed)

    def _hand_out(self, names: Any) -> None:
        values = {name: getattr(self.settings, name) for name in names}
        for part, spelling in zip(self.combined_parts, self.spellings, strict=True):
            checked = part.Settings.checked(_share_of(values, spelling), self.name)
            given = {own for own in spelling if spelling[own] in self.settings.model_fields_set}
            part.settings = part.Settings.model_construct(given, **dict(checked))

    def default_layers(self, spec: Spec) -> list[Layer]:
        """Where two parts have a default from the same source, the first part's wins."""
        layers = []
        for part, spelling in reversed(list(zip(self.combined_parts, self.spellings, strict=True))):
            for layer in layers_of(part, spec):
                values = {spelling.get(key, key): value for key, value in layer.values.items()}
                layers.append(replace(layer, values=values))
        return [*layers, *Learner.default_layers(self, spec)]

    def check(self, spec: Spec) -> None:
        self._hand_out(self.Settings.model_fields)
        for part in self.combined_parts:
            part.check(spec)

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        saved = dict(saved)
        if "combined_parts" not in saved:
            versions = saved.pop(VERSIONS, {})
            shared = [
                name for name, each in vars(GradientLearner).items() if isinstance(each, Shared)
            ]
            states = state_of_parts(saved, shared, self.combined_parts)
            saved["combined_parts"] = [SavedObject(each | {VERSIONS: versions}) for each in states]
        super().load_state_dict(saved)


def combination_of(methods: list[type[GradientLearner]], module: str) -> type[Combination]:
    """A class, since users make learners from it, and may subclass it."""
    name = "+".join(method.name for method in methods)
    parts = [part for method in methods for part in getattr(method, "part_classes", [method])]
    if reason := conflict(parts):
        raise InputError(reason)
    for earlier, later in pairwise(parts):
        for hook in GradientLearner.rule_hooks:
            last = last_called(list(earlier.__mro__), hook)
            if last is not GradientLearner and not issubclass(GradientLearner, last):
                raise hidden_method(last, later, name, hook)
    spellings = _spellings(parts)
    attributes = needs_of(parts) | {
        "name": name,
        "__module__": module,
        "part_classes": tuple(parts),
        "spellings": spellings,
        "Settings": _all_settings(name, module, parts, spellings),
    }
    return type(name, (Combination,), attributes)


def _spellings(parts: list[type[GradientLearner]]) -> tuple[dict[str, str], ...]:
    uses = Counter(key for part in parts for key in part.Settings.model_fields)
    spellings = []
    for part in parts:
        spelling = {}
        for key in part.Settings.model_fields:
            is_ambiguous = uses[key] > 1 and key not in Recipe.model_fields
            spelling[key] = f"{part.name}.{key}" if is_ambiguous else key
        spellings.append(spelling)
    return tuple(spellings)


def _all_settings(
    name: str,
    module: str,
    parts: list[type[GradientLearner]],
    spellings: tuple[dict[str, str], ...],
) -> Any:
    """The recipe's settings and those of every part, as one class."""
    fields: dict[str, Any] = {}
    later: dict[str, Any] = {}
    for part, spelling in zip(parts, spellings, strict=True):
        for key, field in part.Settings.model_fields.items():
            if key not in Recipe.model_fields:
                fields[spelling[key]] = field.annotation, field
        later |= {spelling[key]: value for key, value in later_settings(part.Settings).items()}
    kind = marked_generated(
        create_model("Settings", __base__=Recipe, __module__=module, **fields), name
    )
    kind.formerly = later
    kind.alternatives = tuple(
        pair
        for part in parts
        for each in part.Settings.__mro__
        for pair in vars(each).get("alternatives", ())
    )
    return kind


def _share_of(values: dict[str, Any], spelling: dict[str, str]) -> dict[str, Any]:
    return {own: values[in_whole] for own, in_whole in spelling.items() if in_whole in values}
