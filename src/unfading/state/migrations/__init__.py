"""All that we know of earlier releases' files. Everything else knows only today's format.

These functions edit plain stored data as it is loaded. They lie in the lowest layer because
`restore` and `load_state_dict` are public, and may be given an old state directly.
"""

from unfading.settings.base import Settings, is_ours
from unfading.state.migrations import (
    gradient,
    gradient_settings,
    results,
    single_label,
    tabular,
    unmix,
)
from unfading.state.migrations.stored import Stored, Upgrade

# Settings that came after format 1, by the class that declares them, each with the value that does
# what was done before. At that value a setting is left out of files and of checkpoints' names.
LATER_SETTINGS: dict[str, Stored] = {
    **gradient_settings.LATER_SETTINGS,
    **single_label.LATER_SETTINGS,
    **tabular.LATER_SETTINGS,
    **unmix.LATER_SETTINGS,
}
# For each of our classes whose attributes have changed, the steps from version 1 to today's.
STATE_UPGRADES: dict[str, list[Upgrade]] = {
    **gradient.STATE_UPGRADES,
    **results.STATE_UPGRADES,
    **single_label.STATE_UPGRADES,
    **tabular.STATE_UPGRADES,
    **unmix.STATE_UPGRADES,
}


def later_settings(kind: type[Settings]) -> Stored:
    """Each setting that a release added, with the value that earlier files mean by its absence."""
    later: Stored = {}
    for each in reversed(kind.__mro__):
        if is_ours(each):
            later |= LATER_SETTINGS.get(each.__qualname__, {})
    return later
