"""Sizes past which an input is refused at once, rather than after an hour or a crash."""

import os
from functools import cache
from pathlib import Path

import psutil

from unfading.errors import InputError

LIMITS = {
    "tasks": 5_000,
    "columns": 10_000,
    "categories in one column": 2_000,
    "classes": 20_000,
    "pixels in one image": 80_000_000,
    "levels in a hierarchy": 32,
    "runs in a study": 1_000_000,
}
CONTAINER_FILES = (
    Path("/sys/fs/cgroup/memory.max"),
    Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"),
)


def check_limit(name: str, count: int, where: str, advice: str = "") -> None:
    if count > LIMITS[name]:
        raise InputError(
            f"{where}: {count:,} is over the limit of {LIMITS[name]:,} {name}. {advice}".strip()
        )


def memory_limit() -> int:
    """The machine's memory, or a container's share of it."""
    return min([int(psutil.virtual_memory().total), *_container_limits()])


@cache
def _container_limits() -> list[int]:
    texts = [path.read_text().strip() for path in CONTAINER_FILES if os.access(path, os.R_OK)]
    return [int(text) for text in texts if text.isdigit()]


def check_memory(needed_bytes: float, what: str) -> None:
    installed = memory_limit()
    if needed_bytes > installed:
        raise InputError(
            f"{what} needs about {needed_bytes / 1e9:,.1f} GB, over the limit of this "
            f"machine's memory, {installed / 1e9:,.1f} GB."
        )
