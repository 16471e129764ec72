"""A trained learner as stored content, and as a file of its own."""

import copy
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from warnings import warn

from unfading.contract import Learner, Spec, all_settings, stored_settings
from unfading.errors import InputError
from unfading.evaluation.course import Course
from unfading.learners.estimators.estimator import Estimator, as_learner
from unfading.learners.registry import is_shipped, make_seeded, method_class
from unfading.runtime.files import user_path, writable_folder
from unfading.runtime.isolation import isolated
from unfading.settings.base import spell
from unfading.settings.presets import GENERAL_PRESETS, HUGGING_FACE
from unfading.state.migrations.specs import upgrade_spec
from unfading.state.stateful import State, pack, unpack
from unfading.store.state_file import read_state, write_state


def save_learner(learner: Learner, path: str | Path) -> Path:
    """Write a learner that `evaluate` has trained to one safetensors file."""
    if "spec" not in getattr(learner, "__dict__", ()):
        raise InputError("Only a Learner that has been trained can be saved.")
    path = user_path(path)
    writable_folder(path.parent)
    write_state(path, pack(learner_content(learner)))
    return path


def load_learner(path: str | Path, method: Any = None, *, device: str = "auto") -> Learner:
    """From `--save-models` or `save_learner`. A learner of your own code needs its `method`."""
    path = user_path(path)
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    content = unpack(read_state(path)[0])
    if "learner" not in content or "spec" not in content:
        raise InputError(f"{path} holds a run in progress, not a saved learner.")
    return restored_learner(content, method, device)


def learner_content(learner: Learner) -> dict[str, Any]:
    content = {
        "learner": vars(learner.saved_state()),
        "method": learner.name,
        "settings": stored_settings(learner),
        "spec": stored_spec(learner.spec),
        "seed": learner.seed,
    }
    if isinstance(learner, Estimator):
        content["at_default"] = learner.parameters_at_default()
    return content


def stored_spec(spec: Spec) -> dict[str, Any]:
    stored = dict(vars(spec))
    stored["recipe"] = stored.pop("preset").name
    return stored


def restored_spec(stored: dict[str, Any]) -> Spec:
    fields = dict(stored)
    upgrade_spec(fields)
    name = fields.pop("recipe")
    if name in GENERAL_PRESETS:
        return Spec(**fields, preset=GENERAL_PRESETS[name])
    from unfading.streams.presets import preset_named  # loads every benchmark, which is slow

    return Spec(**fields, preset=preset_named(name))


def restored_learner(content: dict[str, Any], method: Any, device: str) -> Learner:
    learner = untrained_learner(content, method)
    with isolated(loads_scipy=False):
        Course.start(
            learner, replace(restored_spec(content["spec"]), device=device), content["seed"]
        )
        if method is not None:
            stored = learner.later_settings() | content["settings"]
            _check_same(learner, content["method"], stored, content.get("at_default", []))
        learner.restore(State(**content["learner"]))
    return learner


def untrained_learner(content: dict[str, Any], method: Any) -> Learner:
    """Nothing that the content names is imported: a user's own code must be given again."""
    name, settings = content["method"], content["settings"]
    if method is not None:
        learner = learner_from(method, content["seed"])
    elif is_shipped(name) and "::" not in str(settings):
        learner = method_class(name)(**settings)
    else:
        raise InputError(
            f"This model was made with your own code ({settings.get('network', name)}), which "
            "is never run on a file's say-so. Give the same -m, or method=, again."
        )
    settings = learner.later_settings() | settings
    if learner.name == name and learner.settings is not None:  # a default may have changed
        known = dict(learner.settings)
        kept = {k: v for k, v in settings.items() if k in known and "::" not in str(v)}
        with suppress(InputError):  # `_check_same` names the setting
            learner.take_settings(kept | learner.settings.chosen())
    return learner


def learner_from(method: Any, seed: int) -> Learner:
    if isinstance(method, str):
        return make_seeded(method, seed, {})
    return copy.deepcopy(as_learner(method))


def _check_same(
    learner: Learner, name: str, stored: dict[str, Any], were_at_default: list[str]
) -> None:
    if learner.name != name:
        raise InputError(f"This model learns by {name}, not {learner.name}. Start another model.")
    if "parameters" in stored:  # one that was left at its default then cannot be given now
        stored = dict.fromkeys(learner.given) | _one_by_one(stored)
    never_chosen = set()
    if isinstance(learner, Estimator):
        never_chosen = set(were_at_default) & set(learner.parameters_at_default())
    for key, value in _one_by_one(all_settings(learner)).items():
        if key not in stored:
            continue
        before = stored[key]
        if isinstance(learner, Estimator):
            before, value = _by_class(before), _by_class(value)
        elif _names_a_file(value) and _names_a_file(before):  # it may have moved
            continue
        if before == value:
            continue
        then = spell({key: before})
        if key not in never_chosen:
            raise InputError(f"This model was made with {then}, which cannot change.")
        warn(
            f"This model was made with the default {then}. The default is now "
            f"{spell({key: value})}, which applies the next time the estimator is fitted anew.",
            stacklevel=2,
        )


def _names_a_file(value: Any) -> bool:
    return "::" in str(value) or str(value).startswith(HUGGING_FACE)


def _by_class(value: Any) -> Any:
    """With each object as the bare name of its class, since its module may have moved.

    A nested estimator's own parameters are listed beside it, and compared one by one.
    """
    if isinstance(value, list):
        return [_by_class(item) for item in value]
    if isinstance(value, dict):
        return {key: _by_class(item) for key, item in value.items()}
    if isinstance(value, str) and "::" in value:
        return value.rpartition("::")[2].partition("#")[0].rpartition(".")[2]
    return value


def _one_by_one(settings: dict[str, Any]) -> dict[str, Any]:
    """With the entries of a dictionary as settings of their own, as libraries add and drop them."""
    nested = settings.get("parameters")
    if not isinstance(nested, dict):
        return settings
    return {key: value for key, value in settings.items() if key != "parameters"} | nested
