"""All that the rest of Unfading knows of a benchmark."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from unfading.result import Result
from unfading.settings.base import Settings
from unfading.settings.presets import Preset
from unfading.streams.stream import Stream


class Builder(Protocol):
    def __call__(self, seed: int = 0, **settings: Any) -> Stream: ...


class Writer(Protocol):
    def __call__(self, out: str | Path, seeds: Sequence[int], /, **settings: Any) -> Path: ...


def _no_caveats(run: Result) -> list[str]:
    return []


@dataclass(frozen=True)
class Benchmark:
    """Defined in the benchmark's own file, and listed in registry.py."""

    name: str
    summary: str
    build: Builder
    settings: type[Settings]
    # Those that its streams have. They hold the published settings of each method
    # and the default methods.
    presets: tuple[Preset, ...] = ()
    seeds: str | None = None  # for `run`. If None, it depends on how long a run takes.
    caveats: Callable[[Result], list[str]] = _no_caveats  # shown beside a run's scores
    published_curves: str = ""  # its figure in report/iirc-published.csv
    can_stop_early: bool = False  # whether tasks=N gives the first N tasks of the whole stream
    write: Writer | None = None  # for `generate`, if it has a format of its own
