"""Every preset by its name, which is all that a stored learner has of it."""

from unfading.errors import unknown_name
from unfading.settings.presets import GENERAL_PRESETS, Preset
from unfading.streams.registry import BENCHMARKS


def all_presets() -> dict[str, Preset]:
    of_benchmarks = [preset for each in BENCHMARKS.values() for preset in each.presets]
    return GENERAL_PRESETS | {preset.name: preset for preset in of_benchmarks}


def preset_named(name: str) -> Preset:
    presets = all_presets()
    if name not in presets:
        raise unknown_name("recipe", name, presets)
    return presets[name]
