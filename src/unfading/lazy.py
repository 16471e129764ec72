"""Exports that load on first use, so that `--help` and `score` never wait for PyTorch."""

from collections.abc import Callable
from importlib import import_module
from typing import Any


def lazy_exports(package: str, homes: dict[str, str]) -> Callable[[str], Any]:
    """A module's `__getattr__`. `homes` gives each name's relative module; "" a subpackage."""

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module '{package}' has no attribute '{name}'")
        if not homes[name]:
            return import_module(f"{package}.{name}")
        return getattr(import_module(homes[name], package), name)

    return find
