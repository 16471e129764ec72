"""Stored data is plain: a dict, which a step of a migration edits in place."""

from collections.abc import Callable
from typing import Any

Stored = dict[str, Any]
Upgrade = Callable[[Stored], None]
