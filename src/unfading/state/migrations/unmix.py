"""Earlier settings and states of `unmix` and `lineage`."""

import numpy as np

from unfading.state.migrations.stored import Stored, Upgrade

LATER_SETTINGS: dict[str, Stored] = {
    "Unmix.Settings": {"megabytes": None},
}


def _prototypes_2(saved: Stored) -> None:
    saved["owners"] = saved.pop("kinds")


def _packed_moments_2(saved: Stored) -> None:
    """It had each group's mean and a square scatter. Nothing is rounded until the next task."""
    means, scatter = saved.pop("means"), saved.pop("scatter")
    saved["set_means"] = np.zeros((len(np.unique(saved["sets"])), len(scatter)), np.float32)
    saved["offsets"], saved["steps"] = means, np.ones(len(scatter), np.float32)
    saved["triangle"], saved["deviations"] = scatter[np.tri(len(scatter), dtype=bool)], None


def _packed_moments_3(saved: Stored) -> None:
    """Under a budget the triangle had correlations in 16 bits. They stay until the next task."""
    parts = {name: saved.pop(name) for name in ("set_means", "offsets", "steps", "triangle")}
    if (deviations := saved.pop("deviations")) is not None:
        parts["scales"] = deviations / np.iinfo(np.int16).max ** 0.5
    saved["features"], saved["parts"] = len(parts["steps"]), parts if len(parts["triangle"]) else {}


def _unmix_2(saved: Stored) -> None:
    saved["pool_of"], saved["small_children"] = None, np.zeros(0, dtype=np.int64)


def _unmix_3(saved: Stored) -> None:
    """With no row tried, the probabilities stay as they were until the next task."""
    saved["weight_steps"], saved["excess_confidence"] = None, np.zeros(49)


STATE_UPGRADES: dict[str, list[Upgrade]] = {
    "PackedMoments": [_packed_moments_2, _packed_moments_3],
    "Prototypes": [_prototypes_2],
    "Unmix": [_unmix_2, _unmix_3],
}
