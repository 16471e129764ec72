"""Stored data is plain: a dict, which a step of a migration edits in place."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Stored = dict[str, Any]
Upgrade = Callable[[Stored], None]

VERSIONS = "state versions"  # no attribute can have this name


@dataclass(frozen=True)
class SavedObject:
    """What `state_dict()` gave, on its way back into the object that `start` made."""

    content: Any
