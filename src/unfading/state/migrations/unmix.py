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


def _unmix_2(saved: Stored) -> None:
    saved["pool_of"], saved["small_children"] = None, np.zeros(0, dtype=np.int64)


STATE_UPGRADES: dict[str, list[Upgrade]] = {
    "PackedMoments": [_packed_moments_2],
    "Prototypes": [_prototypes_2],
    "Unmix": [_unmix_2],
}
