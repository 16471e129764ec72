"""Earlier settings and states of `ridge`, `boosting` and estimators."""

import numpy as np

from unfading.state.migrations.stored import Stored, Upgrade

LATER_SETTINGS: dict[str, Stored] = {
    "Boosting.Settings": {"log_target": False},
    "Estimator.Settings": {"inputs": "encoded"},
    "Ridge.Settings": {
        "lean": False,
        "half_life": None,
        "class_weights": None,
        "log_target": False,
    },
}


def _estimator_2(saved: Stored) -> None:
    saved.setdefault("label_sets", np.zeros((0, 0), dtype=bool))
    saved["one_an_output"] = True


def _estimator_3(saved: Stored) -> None:
    saved["labels"] = None  # it was fitted on the numbers of the classes


def _with_a_log_target(saved: Stored) -> None:
    saved["log_range"] = None


def _ridge_2(saved: Stored) -> None:
    saved["untuned_rows"] = 0.0
    saved["linear"] = np.zeros((0, 0))
    saved["draws"] = np.zeros((0, 0, 32), np.float32)
    saved["doubts"] = np.zeros((2, 0))
    saved["trials"] = np.zeros((3, len(saved["noise"])))


STATE_UPGRADES: dict[str, list[Upgrade]] = {
    "Boosting": [_with_a_log_target],
    "Estimator": [_estimator_2, _estimator_3],
    "Ridge": [_ridge_2, _with_a_log_target],
}
