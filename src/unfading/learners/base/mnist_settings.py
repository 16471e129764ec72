"""Each method's published settings on the MNIST streams.

They are those of the code of Buzzega et al. (2020), whose penalties lack our factor of ½.
A list has the values for stores of 200, 500 and 5,120 rows, of which the nearest is taken.
"""

import math
from typing import Any

STORES, USUAL_STORE = (200, 500, 5120), 500
Table = dict[str, dict[str, Any]]

_RULES: Table = {
    "ewc": {"online": True, "fisher": "weighted", "importance_rows": 60_000},
    "si": {"online": True, "clip_value": 1.0},
    "mas": {"strength": 0.1},  # ours, from validation rows: the paper has no MAS, and 1 diverges
    "lwf": {"outputs": "seen", "temperature": 2.0, "warm_up": True, "weight_decay": 1e-3},
    "replay": {"reservoir": True},
    "der": {"reservoir": True},
}
_SPLIT: Table = {
    "ewc": {"strength": 180.0},
    "si": {"lr": 0.1, "strength": 2.0, "damping": 0.9},
    "replay": {"lr": [0.01, 0.1, 0.1]},
    "gem": {"lr": [0.01, 0.03, 0.1], "margin": [1.0, 0.5, 1.0]},
    "agem": {"lr": 0.1, "replay_batch": 128},
    "der": {"lr": [0.03, 0.03, 0.1], "replay_batch": [128, 10, 64]}
    | {"alpha": [0.2, 1.0, 0.2], "beta": [1.0, 0.5, 0.5]},
}
_PERMUTED: Table = {
    "ewc": {"lr": 0.1, "strength": 1.4},
    "si": {"lr": 0.1, "strength": 1.0, "damping": 1.0},
    "gem": {"lr": 0.1},
    "agem": {"lr": 0.1},
    "der": {"lr": [0.1, 0.2, 0.2], "alpha": [1.0, 1.0, 0.5], "beta": [1.0, 0.5, 1.0]},
}
_ROTATED: Table = {
    "ewc": {"lr": 0.1, "strength": 1.4},
    "si": {"lr": 0.1, "strength": 2.0, "damping": 1.0},
    "gem": {"lr": 0.01},
    "agem": {"lr": [0.1, 0.3, 0.3]},
    "der": {"lr": [0.1, 0.2, 0.2], "alpha": [1.0, 0.5, 0.5], "beta": [0.5, 1.0, 0.5]},
}
TABLES = {"split-mnist": _SPLIT, "permuted-mnist": _PERMUTED, "rotated-mnist": _ROTATED}


def mnist_settings(recipe: str, methods: list[str], total: int | None) -> dict[str, Any]:
    """For a class and its parents, by name. The first to have a setting decides it."""
    settings: dict[str, Any] = {}
    for name in reversed(methods) if recipe in TABLES else ():
        settings |= _RULES.get(name, {}) | TABLES[recipe].get(name, {})
    gaps = [abs(math.log(rows / (total or USUAL_STORE))) for rows in STORES]
    nearest = gaps.index(min(gaps))
    return {
        key: each[nearest] if isinstance(each, list) else each for key, each in settings.items()
    }
