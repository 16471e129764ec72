"""Sizes past which an input is refused at once, rather than after an hour or a crash."""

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


def check_limit(name: str, count: int, where: str, advice: str = "") -> None:
    if count > LIMITS[name]:
        raise InputError(
            f"{where}: {count:,} is over the limit of {LIMITS[name]:,} {name}. {advice}".strip()
        )


def check_memory(needed_bytes: float, what: str) -> None:
    installed = psutil.virtual_memory().total
    if needed_bytes > installed:
        raise InputError(
            f"{what} needs about {needed_bytes / 1e9:,.1f} GB, over the limit of this "
            f"machine's memory, {installed / 1e9:,.1f} GB."
        )
