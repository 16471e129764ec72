"""Earlier states of gradient learners."""

from collections.abc import Mapping
from typing import Any

from unfading.settings.base import is_ours
from unfading.state.migrations.stored import VERSIONS, SavedObject, Stored, Upgrade


def _with_a_training(saved: Stored) -> None:
    """Until format 3, the model and what goes with it were attributes of the learner."""
    if "model" not in saved:  # one method of a combination
        return
    names = ("model", "session", "x_scaler", "y_scaler", "teacher_weights", "trainers")
    training = {name: saved.pop(name) for name in names}
    training |= {name: saved.pop(name, None) for name in ("published", "classes_so_far")}
    saved["training"] = SavedObject(training | {"trainable_by_hooks": {}})


def upgraded_combination(stored: Mapping[str, Any], methods: list[Any]) -> Stored:
    """Apart from STATE_UPGRADES, since only the live methods tell whose an attribute is."""
    saved = dict(stored)
    if "training" in saved:
        return saved
    _with_a_training(saved)
    if "combined_parts" in saved:
        states = [dict(part.content) for part in saved.pop("combined_parts")]
    else:
        states = _split_among(methods, saved)
    for state in states:
        state |= {"steps": saved["steps"], "stored_rows": 0}
    keepers = [state for state in states if "memory" in state]
    users = [state for state, m in zip(states, methods, strict=True) if not is_ours(type(m))]
    [*keepers, *users, *states][0]["stored_rows"] = saved["stored_rows"]
    return saved | {"methods": [SavedObject(state) for state in states]}


def _split_among(methods: list[Any], saved: Stored) -> list[Stored]:
    """In format 2, combined methods were one object. Moves each method's attributes out."""
    users = [method for method in methods if not is_ours(type(method))]
    versions = saved.pop(VERSIONS, {})
    states: dict[int, Stored] = {id(method): {VERSIONS: versions} for method in methods}
    for name in saved.keys() - {"training", "steps", "stored_rows", "warnings"}:
        owners = [method for method in methods if hasattr(method, name)]
        owner = [*owners, *users, *methods][0]
        states[id(owner)][name] = saved.pop(name)
    return list(states.values())


def _with_one_pass(saved: Stored) -> None:
    """DER++ sent both of its draws through the network together."""
    saved["joins_draws"] = True


STATE_UPGRADES: dict[str, list[Upgrade]] = {
    "GradientLearner": [_with_a_training],
    "DER": [_with_one_pass],
}
