"""The base of the methods that draw stored rows at every step."""

from typing import Any

import numpy as np
from pydantic import PositiveInt
from torch import Tensor

from unfading.contract import Lesson, Spec
from unfading.errors import InputError
from unfading.learners.gradient.memory import MemoryLearner, MemorySettings
from unfading.networks.heads import padded
from unfading.settings.resolution import Layer, Source
from unfading.trainers.plan import Rows
from unfading.trainers.reservoir import Draws, Reservoir


class DrawSettings(MemorySettings):
    reservoir: bool = False
    replay_batch: PositiveInt | None = None


class DrawingLearner(MemoryLearner):
    """With `reservoir`, the replay buffer fills as the rows pass, and not after each task."""

    class Settings(DrawSettings):
        pass

    reservoir: Reservoir | None = None

    def default_layers(self, spec: Spec) -> list[Layer]:
        layers = super().default_layers(spec)
        if self.settings.keep is None:
            return layers
        return [*layers, Layer(Source.RULE, {"reservoir": False})]

    def check(self, spec: Spec) -> None:
        super().check(spec)
        if self.settings.reservoir and self.settings.total is None:
            raise InputError(f"A reservoir has one size for all tasks: give {self.name} a total.")

    def start(self, spec: Spec, seed: int) -> None:
        super().start(spec, seed)
        if self.settings.reservoir:
            self.reservoir = Reservoir(self.settings.total)

    @property
    def draws_apart(self) -> bool:
        return bool(self.reservoir or self.settings.replay_batch)

    @property
    def replay_batch(self) -> int:
        return int(self.settings.replay_batch or self.settings.batch_size)

    def drawn(self, lesson: Lesson, **how: Any) -> dict[str, Any]:
        """The fields of a plan whose every step draws `replay_batch` stored rows."""
        how.setdefault("size", self.replay_batch)
        return {
            "replayed": self.memory.rows(lesson),
            "draws": Draws(reservoir=self.reservoir, **how),
        }

    def notes(self, name: str, width: int) -> Tensor:
        """A table with a row for each of the reservoir's slots, to be written in place."""
        assert self.reservoir
        kept = self.reservoir.notes.get(name, Tensor(0, 0))
        table = padded(kept, (self.reservoir.size + 1, width)).to(self.model.device)
        self.reservoir.notes[name] = table
        return table

    def store(self, lesson: Lesson) -> None:
        if not self.reservoir:
            super().store(lesson)
            return
        held = (Rows(lesson.x, lesson.y) + self.memory.rows(lesson))[self.reservoir.holds]
        self.memory.x, self.memory.columns = held.x, {"y": held.y}
        self.stored_rows = len(held)

    def prepare(self, lesson: Lesson) -> None:
        super().prepare(lesson)
        if self.reservoir:
            self.reservoir.holds = len(lesson.y) + np.arange(len(self.memory))
