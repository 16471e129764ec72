"""All that we know of earlier releases' files. Everything else knows only today's format.

These functions edit plain stored data as it is loaded. They lie in the lowest layer because
`restore` and `load_state_dict` are public, and may be given an old state directly.
"""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from unfading.settings.base import Settings, is_ours, plain

Stored = dict[str, Any]

# Settings that came after format 1, by the class that declares them, each with the value that does
# what was done before. At that value a setting is left out of files and of checkpoints' names.
LATER_SETTINGS: dict[str, Stored] = {
    "Recipe": {
        "loss": "bce",
        "pretrained": False,
        "init": "zero_bias",
        "outputs": "seen",
        "clip_value": None,
        "clip_norm": None,
        "shift": 0,
        "draws": "keyed",
        "stop_lr": None,
        "lr_warmup": 0.0,
        "train": "all",
        "pretrained_lr": None,
        "pretrained_dropout": True,
        "lora_rank": 8,
        "max_tokens": None,
    },
    "PenaltySettings": {"online": False, "decay": 1.0},
    "DrawSettings": {"reservoir": False, "replay_batch": None},
    "AGEM.Settings": {"replay_batch": None},
    "Boosting.Settings": {"log_target": False},
    "Estimator.Settings": {"inputs": "encoded"},
    "LwF.Settings": {"temperature": 1.0, "warm_up": False},
    "MAS.Settings": {"gradients": "row"},
    "Replay.Settings": {"balance": False},
    "SI.Settings": {"path": "whole"},
    "Unmix.Settings": {"megabytes": None},
    "Ridge.Settings": {
        "lean": False,
        "half_life": None,
        "class_weights": None,
        "log_target": False,
    },
}


def later_settings(kind: type[Settings]) -> Stored:
    """Each setting that a release added, with the value that earlier files mean by its absence.

    A user's class lists its own in `added_later`, and gives their values in `formerly` where the
    default does not do what was done before.
    """
    later: Stored = {}
    for each in reversed(kind.__mro__):
        if is_ours(each):
            later |= LATER_SETTINGS.get(each.__qualname__, {})
        for key in vars(each).get("added_later", ()):
            later[key] = plain(kind.model_fields[key].default)
        later |= vars(each).get("formerly", {})
    return later


def without_later_settings(kind: type[Settings], settings: Stored) -> Stored:
    """The settings as the first release to store such a learner would have listed them."""
    later = later_settings(kind)
    return {
        key: value for key, value in settings.items() if key not in later or later[key] != value
    }


def _evaluator_2(saved: Stored) -> None:
    saved.setdefault("metric_curves", {})


def _evaluator_3(saved: Stored) -> None:
    saved.setdefault("anytime", [])


def _evaluator_4(saved: Stored) -> None:
    saved["next_curves"] = {}  # the earlier tasks went without, so these stay undefined
    saved["saved_scores"] = {}


def _label_scoreboard_2(saved: Stored) -> None:
    saved["ahead"] = None  # the earlier tasks went without, so `next` stays undefined


def _estimator_2(saved: Stored) -> None:
    saved.setdefault("label_sets", np.zeros((0, 0), dtype=bool))
    saved["one_an_output"] = True


def _estimator_3(saved: Stored) -> None:
    saved["labels"] = None  # it was fitted on the numbers of the classes


def _with_a_log_target(saved: Stored) -> None:
    saved["log_range"] = None


def _prototypes_2(saved: Stored) -> None:
    saved["owners"] = saved.pop("kinds")


def _ridge_2(saved: Stored) -> None:
    saved["untuned_rows"] = 0.0
    saved["linear"] = np.zeros((0, 0))
    saved["draws"] = np.zeros((0, 0, 32), np.float32)
    saved["doubts"] = np.zeros((2, 0))
    saved["trials"] = np.zeros((3, len(saved["noise"])))


def _packed_moments_2(saved: Stored) -> None:
    """It had each group's mean and a square scatter. Nothing is rounded until the next task."""
    means, scatter = saved.pop("means"), saved.pop("scatter")
    saved["set_means"] = np.zeros((len(np.unique(saved["sets"])), len(scatter)), np.float32)
    saved["offsets"], saved["steps"] = means, np.ones(len(scatter), np.float32)
    saved["triangle"], saved["deviations"] = scatter[np.tri(len(scatter), dtype=bool)], None


def _unmix_2(saved: Stored) -> None:
    saved["pool_of"], saved["small_children"] = None, np.zeros(0, dtype=np.int64)


# For each of our classes whose attributes have changed, the steps from version 1 to today's.
STATE_UPGRADES: dict[str, list[Callable[[Stored], None]]] = {
    "Boosting": [_with_a_log_target],
    "Estimator": [_estimator_2, _estimator_3],
    "Evaluator": [_evaluator_2, _evaluator_3, _evaluator_4],
    "LabelScoreboard": [_label_scoreboard_2],
    "PackedMoments": [_packed_moments_2],
    "Prototypes": [_prototypes_2],
    "Ridge": [_ridge_2, _with_a_log_target],
    "Unmix": [_unmix_2],
}


def kind_of_spec(recipe: str) -> Any:
    """A Spec of format 1 had no kind. On labels, its recipe's name told."""
    return "class" if recipe.endswith("-classes") else "labels"


def kind_of_result(score: str) -> str:
    """A result of format 1 did not tell one class a row from sets of labels."""
    return "numbers" if score == "r2" else "labels"


def state_of_parts(saved: Stored, shared: Collection[str], parts: list[Any]) -> list[Stored]:
    """Until format 3, combined methods were one object. Moves each part's attributes out."""
    users = [part for part in parts if not is_ours(type(part))]
    states: dict[int, Stored] = {id(part): {} for part in parts}
    for name in saved.keys() - set(shared):
        owners = [part for part in parts if name in vars(part) or hasattr(type(part), name)]
        owner = [*owners, *users, *parts][0]
        states[id(owner)][name] = saved.pop(name)
    return list(states.values())


def upgrade_model(content: Stored) -> None:
    """A model of `learn`, as it was stored in any format."""
    reading = content["reading"]
    content.setdefault("follows_parents", False)  # format 1 only scored by its hierarchy
    if "kind" not in content["spec"]:
        has_classes = content["spec"]["target"] == "labels"
        content["spec"]["kind"] = (
            kind_of_spec(content["spec"]["recipe"]) if has_classes else "numbers"
        )
    if "backbone" in reading and "pooling" not in reading:
        reading["pooling"] = 1 if reading.pop("pools_as_format_1", True) else 2
    if "habits" in reading:
        reading["detected_formats"] = reading.pop("habits")
    if "encoder" in reading:
        reading.setdefault("text_prefix", "")
        if isinstance(reading["encoder"], list):
            reading["encoder"] = {"features": reading["encoder"], "added": []}
    for batch in content["batches"]:
        for key in ("on_arrival", "learned_at", "when_learned", "now", "reference", "sketch"):
            batch.setdefault(key, None)
        batch["name"] = str(batch["name"])
