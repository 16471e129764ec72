"""What `learn` tells of a command."""

from dataclasses import dataclass, field
from typing import Any

Row = dict[str, Any]


@dataclass(frozen=True)
class Update:
    """`status` is created, updated, unchanged (all rows were known) or refused."""

    status: str
    method: str
    score: str  # the name of the metric
    batches: list[Row]  # with their scores before and after the whole command
    message: str
    warnings: list[str]
    kind: str = ""
    on_arrival: float | None = None  # the model's score on the last batch, before it learned it
    classes: list[Row] = field(default_factory=list)  # what changed, as `compare` gives it
    title: str = ""  # of the metric


class Refusal(Exception):
    """A gate has refused the command. The message says why."""
