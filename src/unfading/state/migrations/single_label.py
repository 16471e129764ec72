"""Earlier settings and states of `ncm`, `ranpac` and `fecam`."""

from unfading.state.migrations.stored import Stored, Upgrade

LATER_SETTINGS: dict[str, Stored] = {}


STATE_UPGRADES: dict[str, list[Upgrade]] = {}
