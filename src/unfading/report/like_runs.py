"""Which runs may share a row or a column. Equal labels alone do not settle that."""

from collections.abc import Sequence
from typing import Any

from unfading.result import Result
from unfading.settings.base import spell
from unfading.streams.registry import PATH_SETTINGS

# These may differ between the seeds of one experiment, or between copies of one data set.
_MAY_VARY = ("seed", "split_seed", *PATH_SETTINGS)
# A stream that does not record one of these has all its rows, and is scored on its test rows.
_ALWAYS_KNOWN = {"split": None, "rows_per_class": None}


def by_stream_label(runs: Sequence[Result]) -> dict[str, list[Result]]:
    return _grouped(runs, [run.stream_label or run.stream for run in runs])


def by_label(runs: Sequence[Result]) -> dict[str, list[Result]]:
    return _grouped(runs, [run.label for run in runs])


def by_stream(runs: Sequence[Result]) -> dict[str, list[Result]]:
    """Runs of one label are told apart by the stream's settings that differ."""
    streams: dict[str, list[Result]] = {}
    for label, alike in by_stream_label(runs).items():
        differing = _differences([_stream_traits(run) for run in alike])
        streams |= _grouped(alike, [_spelled(label, each) for each in differing])
    return streams


def by_method(runs: Sequence[Result]) -> dict[str, list[Result]]:
    """Runs of one label are told apart by their code, and then by the settings that differ."""
    methods: dict[str, list[Result]] = {}
    for label, alike in by_label(runs).items():
        versions = _grouped(alike, [spell(each) for each in code_differences(alike)])
        for number, same_code in enumerate(versions.values(), start=1):
            name = f"{label} (code {number})" if len(versions) > 1 else label
            unset = {key: None for run in same_code for key in run.method_settings}
            differing = _differences([unset | run.method_settings for run in same_code])
            methods |= _grouped(same_code, [_spelled(name, each) for each in differing])
    return methods


def code_differences(runs: Sequence[Result]) -> list[dict[str, Any]]:
    return _differences([run.code_versions for run in runs])


def _stream_traits(run: Result) -> dict[str, Any]:
    traits = {key: value for key, value in run.stream_settings.items() if key not in _MAY_VARY}
    if isinstance(traits.get("order"), list):  # a script may draw one for each seed
        traits["order"] = "given"
    return _ALWAYS_KNOWN | traits


def _differences(traits: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Each one's values of the keys on which those that record them disagree."""
    first: dict[str, Any] = {}
    keys = {
        key: None for each in traits for key, v in each.items() if first.setdefault(key, v) != v
    }
    return [{key: each[key] for key in keys if each.get(key) is not None} for each in traits]


def _spelled(label: str, settings: dict[str, Any]) -> str:
    return f"{label}{',' if '=' in label else ':'}{spell(settings)}" if settings else label


def _grouped(runs: Sequence[Result], names: Sequence[str]) -> dict[str, list[Result]]:
    groups: dict[str, list[Result]] = {}
    for name, run in zip(names, runs, strict=True):
        groups.setdefault(name, []).append(run)
    return groups
