"""Earlier settings and states of `ncm`, `ranpac` and `fecam`."""

from unfading.state.migrations.stored import Stored, Upgrade

LATER_SETTINGS: dict[str, Stored] = {"FeCAM.Settings": {"variant": "resnet"}}


def _fecam_2(saved: Stored) -> None:
    saved["is_for_vit"] = False


def _ranpac_2(saved: Stored) -> None:
    saved["searched_ridges"] = []


STATE_UPGRADES: dict[str, list[Upgrade]] = {"FeCAM": [_fecam_2], "RanPAC": [_ranpac_2]}
