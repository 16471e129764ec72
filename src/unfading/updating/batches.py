"""A batch of a user's data, as `learn` takes it."""

from dataclasses import dataclass, field
from typing import Any

from unfading.contract import Array
from unfading.data.inputs import Inputs
from unfading.errors import InputError
from unfading.readers.tables.supervised import ColumnSettings
from unfading.settings.base import Settings
from unfading.state.hashing import generator
from unfading.streams.assembly import SplitSettings
from unfading.streams.image_inputs import ImageSettings
from unfading.streams.stream import hold_out

MOST_HELD_ROWS = 2000


class BatchSettings(ColumnSettings, SplitSettings, ImageSettings):
    hierarchy: Any = None
    text_prefix: str | None = None

    def held_out(self, rows: int, seed: int) -> Array:
        seed = seed if self.split_seed is None else self.split_seed
        share = min(self.test_share, MOST_HELD_ROWS / rows)
        return hold_out(rows, share, self.holdout == "last", generator(seed, "held-out rows"))


@dataclass(frozen=True, eq=False)
class NewRows:
    """`y` holds values, one column a target, or class names."""

    x: Inputs
    y: Array
    held: Array
    warnings: list[str] = field(default_factory=list)


def refuse_settings(given: Settings, of: type[Settings], what: str, *but: str) -> None:
    for key in sorted(given.model_fields_set & of.model_fields.keys() - {*but}):
        if getattr(given, key) != of.model_fields[key].default:
            raise InputError(f"The setting '{key}' has no meaning for {what}.")
