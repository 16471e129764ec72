"""A batch of a user's data: as it arrives, and as a model remembers it."""

from dataclasses import dataclass, field, replace
from typing import Annotated, Any

import numpy as np
from pydantic import Field, NonNegativeInt

from unfading.contract import Array
from unfading.data.inputs import Inputs
from unfading.errors import InputError
from unfading.readers.tables.columns import Cells
from unfading.readers.tables.supervised import ColumnSettings
from unfading.settings.base import Settings
from unfading.state.hashing import generator
from unfading.streams.assembly import SplitSettings
from unfading.streams.holdout import held_rows
from unfading.streams.image_inputs import ImageSettings
from unfading.updating.row_keys import RowKeys, first_copies

MOST_HELD_ROWS = 2000


class ModelSettings(SplitSettings):
    """Those that hold from one command to the next."""

    no_holdout: bool = False  # unlike test_share=0, it lets the method keep no rows either
    max_drop: Annotated[float, Field(ge=0)] | None = None
    refuse_unusual: bool = True
    undo_steps: NonNegativeInt = 3


class BatchSettings(ColumnSettings, ModelSettings, ImageSettings):
    hierarchy: Any = None
    text_prefix: str | None = None

    @property
    def held_share(self) -> float:
        return 0 if self.no_holdout else self.test_share

    def held_out(
        self,
        rows: int,
        seed: int,
        time: Array | None = None,
        groupings: tuple[Array, ...] = (),
        turn: int = 0,
    ) -> Array:
        """Each `turn` draws anew, or files of one layout would all lose the same rows."""
        seed = seed if self.split_seed is None else self.split_seed
        rng = generator(seed, "held-out rows", *([turn] if turn else []))
        share = min(self.held_share, MOST_HELD_ROWS / rows)
        return held_rows(rows, share, self.holdout == "last", rng, time, groupings, by_day=True)


@dataclass(frozen=True, eq=False)
class NewRows:
    """`y` holds values, one column a target, or class names."""

    x: Inputs
    y: Array
    keys: RowKeys
    warnings: list[str] = field(default_factory=list)
    time: Array | None = None  # in days
    groupings: tuple[Array, ...] = ()  # each row's class and categories
    cells: dict[str, Cells] = field(default_factory=dict)  # a table's inputs, as they were read
    is_familiar: Array | None = None  # False where a row has a category that is new to the model
    emptied: tuple[str, ...] = ()  # inputs that have no value at all, and never had a gap
    given_held: Array | None = None  # where the data comes with its own split

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: Array) -> "NewRows":
        optional = {name: getattr(self, name) for name in ("time", "is_familiar", "given_held")}
        return replace(
            self,
            x=self.x[rows],
            y=self.y[rows],
            keys=self.keys[rows],
            groupings=tuple(each[rows] for each in self.groupings),
            cells={name: cells[rows] for name, cells in self.cells.items()},
            **{name: each[rows] for name, each in optional.items() if each is not None},
        )

    def held(self, settings: BatchSettings, seed: int, turn: int = 0) -> Array:
        """A row that the file holds twice is on one side both times."""
        held = self.given_held
        if held is None:
            held = settings.held_out(len(self), seed, self.time, self.groupings, turn)
        return np.asarray(held[first_copies(self.keys)])


@dataclass(eq=False)
class LearnedBatch:
    """Its held-out rows, its scores, and what tells whether a later batch is like it."""

    name: str
    fingerprint: str
    learned_rows: int
    x: Inputs
    y: Array
    classes: int  # how many the model knew then
    learned_at: str | None = None
    days: Array | None = None  # of the held-out rows
    on_arrival: float | None = None
    when_learned: float | None = None
    now: float | None = None
    best: float | None = None
    reference: dict[str, Array] | None = None  # the answers behind `best`
    starts_anew: bool = False  # a person accepted it, though it was unlike the earlier ones
    # These three are None in a batch of formats 1 to 3, which may have a `sketch` instead.
    profile: dict[str, Any] | None = None
    keys: dict[str, Array] | None = None  # of all its rows
    is_held: Array | None = None
    sketch: Array | None = None


def refuse_settings(given: Settings, of: type[Settings], what: str, *but: str) -> None:
    for key in sorted(given.model_fields_set & of.model_fields.keys() - {*but}):
        if getattr(given, key) != of.model_fields[key].default:
            raise InputError(f"The setting '{key}' has no meaning for {what}.")
