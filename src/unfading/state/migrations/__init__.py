"""All that we know of earlier releases' files. Everything else knows only today's format.

These functions edit plain stored data as it is loaded. They lie in the lowest layer because
`restore` and `load_state_dict` are public, and may be given an old state directly.
"""

from unfading.settings.base import Settings, is_ours, plain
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
