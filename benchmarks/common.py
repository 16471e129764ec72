"""Shared by the benchmarks. Each figure is a ratio of things measured side by side."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

UNFADING = [sys.executable, "-m", "unfading"]


def seconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def in_turns(repeats: int, *measures: Callable[[], float]) -> list[float]:
    """Medians. Taking turns spreads a slow spell of the machine over all sides."""
    rounds = [[measure() for measure in measures] for _ in range(repeats)]
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def command_seconds(*command: object) -> float:
    """In an empty folder, so that nothing stored is reused."""
    words = [str(word) for word in command]
    with tempfile.TemporaryDirectory() as folder:
        return seconds(lambda: subprocess.run(words, cwd=folder, check=True, capture_output=True))


def show(what: str, value: float, least: float | None = None, most: float | None = None) -> None:
    target = ""
    if least is not None:
        target = f"at least {least:g}: {'met' if value >= least else 'MISSED'}"
    if most is not None:
        target = f"at most {most:g}: {'met' if value <= most else 'MISSED'}"
    print(f"{what:<68}{value:>9.3g}   {target}", flush=True)
