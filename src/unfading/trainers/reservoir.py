"""A replay buffer that fills as the rows pass, and the rows that each step draws from it.

Neither depends on the weights, so both are worked out for a whole round before it runs.
"""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from unfading.contract import Array
from unfading.state.stateful import Stateful


class Reservoir(Stateful):
    """Vitter's (1985) algorithm R: every row that has passed is as likely to be held."""

    def __init__(self, size: int) -> None:
        self.size, self.seen = size, 0
        self.holds = np.zeros(0, dtype=np.int64)  # each slot's position among the task's rows
        # What a method keeps for each slot. One more row takes what is written for no slot.
        self.notes: dict[str, Tensor] = {}

    def slots_for(self, rows: int, rng: np.random.Generator) -> Array:
        """The slot that each of the next rows takes, or `size` for none."""
        numbers = self.seen + np.arange(rows)
        self.seen += rows
        slots = np.where(numbers < self.size, numbers, rng.integers(0, numbers + 1))
        return np.minimum(slots, self.size)


@dataclass(frozen=True, eq=False)
class Drawn:
    """For each step of a round: the slots drawn, and the rows that they held just then."""

    slots: list[Array]
    rows: list[Array]
    taken: Array  # the slot that each of the round's own rows takes after its step


@dataclass(frozen=True, eq=False)
class Draws:
    """At every step, `count` independent draws of `size` stored rows, without replacement.

    Without a `reservoir`, the store stays as it was when the task began.
    """

    size: int
    count: int = 1
    joins: bool = False  # the drawn rows join the batch, and are not its replay batch
    earlier_only: bool = False  # rows of the current task are never drawn
    reservoir: Reservoir | None = None

    def for_round(
        self, batches: list[Array], fresh: int, stored: int, rng: np.random.Generator
    ) -> Drawn:
        """Positions count the `fresh` rows first, and then those that were `stored` before."""
        store, rows = self.reservoir, sum(map(len, batches))
        size, held = (store.size, len(store.holds)) if store else (stored, stored)
        holds = np.zeros(size + 1, dtype=np.int64)
        holds[:held] = store.holds if store else fresh + np.arange(stored)
        drawn = Drawn([], [], store.slots_for(rows, rng) if store else np.full(rows, size))
        start = 0
        for batch in batches:
            pool = np.flatnonzero(holds[:held] >= fresh) if self.earlier_only else held
            most = min(self.size, np.size(pool) if self.earlier_only else held)
            slots = [rng.choice(pool, most, replace=False) for _ in range(self.count)]
            drawn.slots.append(np.concatenate(slots))
            drawn.rows.append(holds[drawn.slots[-1]])
            taken = drawn.taken[start : start + len(batch)]
            holds[taken] = batch
            taken[holds[taken] != batch] = size  # a later row of the batch took the same slot
            start, held = start + len(batch), min(held + len(batch), size)
        if store:
            store.holds = holds[:held]
        return drawn
