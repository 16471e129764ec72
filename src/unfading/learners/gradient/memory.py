"""Stored rows, and the base of the methods that keep some."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, Self

import numpy as np
from pydantic import NonNegativeInt, model_validator

from unfading.contract import Array, Lesson, LessonSize, Spec
from unfading.data.inputs import Inputs, join_inputs
from unfading.errors import InputError
from unfading.learners.gradient.learner import GradientLearner
from unfading.learners.gradient.parts import REPLAY
from unfading.networks.recipes import Recipe
from unfading.settings.resolution import Layer, Source, merged
from unfading.state.hashing import generator
from unfading.state.stateful import Stateful
from unfading.trainers.plan import Rows

USUAL_RESERVOIR = 500


class Memory(Stateful):
    """Each row has a group (its class, or 0) and a rank. The highest ranks are dropped first.

    With random ranks that is a reservoir: every row seen so far is as likely to stay.
    """

    def __init__(self) -> None:
        self.x: Inputs | None = None
        self.columns: dict[str, Array] = {}

    def __len__(self) -> int:
        return 0 if self.x is None else len(self.x)

    def rows(self, lesson: Lesson) -> Rows | None:
        """With targets as wide as the lesson's: a row keeps the labels it was stored with."""
        if self.x is None or not len(self):
            return None
        return Rows(self.x, widened(self.columns["y"], lesson.y.shape[1]))

    def add(self, x: Inputs, **columns: Array) -> None:
        self.x = x if self.x is None else join_inputs([self.x, x])
        for name, new in columns.items():
            old = self.columns.get(name, new[:0])
            old = widened(old, new.shape[1]) if new.ndim == 2 else old
            self.columns[name] = np.concatenate([old, new])

    def trim(self, most: int, total: int | None) -> None:
        """Keep the `most` lowest ranks of each group, and of those an even `total`."""
        group = self.columns["group"]
        order = np.lexsort((self.columns["rank"], group))
        place = np.arange(len(order)) - np.searchsorted(group[order], group[order])
        order, place = order[place < most], place[place < most]
        kept = np.sort(order[np.argsort(place, kind="stable")[:total]])
        assert self.x is not None
        self.x = self.x[kept]
        self.columns = {name: column[kept] for name, column in self.columns.items()}


def widened(matrix: Array, width: int) -> Array:
    missing = width - matrix.shape[1]
    return np.pad(matrix, ((0, 0), (0, missing))) if missing else matrix


class MemorySettings(Recipe):
    alternatives: ClassVar = (("keep", "total"),)

    keep: NonNegativeInt | None = None
    total: NonNegativeInt | None = None

    @model_validator(mode="after")
    def _has_one_budget(self) -> Self:
        if self.keep is not None and self.total is not None:
            raise ValueError("give either keep or total")
        return self


class MemoryLearner(GradientLearner):
    """Keeps `keep` rows of each task (on labels, of each class in it), or `total` in all."""

    class Settings(MemorySettings):
        pass

    needs_alone: ClassVar[tuple[str, ...]] = (REPLAY,)

    @property
    def stores_before_training(self) -> bool:
        """Whether a task's rows enter the store before the task trains, and not after it."""
        return False

    @property
    def is_turned_off(self) -> bool:
        return 0 in (self.settings.keep, self.settings.total)

    def default_layers(self, spec: Spec) -> list[Layer]:
        layers = super().default_layers(spec)
        below = merged(self.Settings, layers)
        total = spec.preset.usual_total
        if total is None and (below.get("reservoir") or getattr(self.settings, "reservoir", False)):
            total = USUAL_RESERVOIR
        if total is not None:
            return [*layers, Layer(Source.RULE, {"total": total})]
        return [*layers, Layer(Source.RULE, {"keep": 20 if spec.kind != "numbers" else 32})]

    def check(self, spec: Spec) -> None:
        super().check(spec)
        if self.settings.keep is None and self.settings.total is None:
            raise InputError(f"{self.name} needs a number for keep or for total.")

    def start(self, spec: Spec, seed: int) -> None:
        super().start(spec, seed)
        self.memory = Memory()

    def workload(self, lessons: Sequence[LessonSize]) -> list[float]:
        with_stored, seen = [], 0
        for task, lesson in enumerate(lessons):
            budget = self.settings.total
            if budget is None:
                groups = lesson.classes_before if self.spec.kind != "numbers" else task
                budget = self.settings.keep * groups
            with_stored.append(replace(lesson, rows=lesson.rows + min(budget, seen)))
            seen += lesson.rows
        return super().workload(with_stored)

    def choose(self, lesson: Lesson, pool: Array, most: int, group: int) -> tuple[Array, Array]:
        """Up to `most` rows of `pool`, with their ranks."""
        ranks = generator(self.seed, "memory", self.session.task, group).random(len(pool))
        order = np.argsort(ranks)
        chosen = self.published.permutation(len(pool)) if self.published else order
        return pool[chosen[:most]], ranks[order[:most]]

    def remember(self, x: Inputs) -> dict[str, Array]:
        """More columns to store beside these rows."""
        return {}

    def prepare(self, lesson: Lesson) -> None:
        super().prepare(lesson)
        if self.stores_before_training:
            self.store(lesson)

    def consolidate(self, lesson: Lesson) -> None:
        super().consolidate(lesson)
        if not self.stores_before_training:
            self.store(lesson)

    def store(self, lesson: Lesson) -> None:
        by_class = self.spec.kind != "numbers"
        members = lesson.y if by_class else np.ones((len(lesson.y), 1), dtype=bool)
        total = self.settings.total
        most = self.settings.keep if total is None else math.ceil(total / members.shape[1])
        groups = np.flatnonzero(members.any(axis=0)).tolist()
        if not most or not groups:
            return
        picks = [self.choose(lesson, np.flatnonzero(members[:, g]), most, g) for g in groups]
        rows, rank = (np.concatenate(parts) for parts in zip(*picks, strict=True))
        group = np.repeat(groups, [len(chosen) for chosen, _ in picks])
        x = lesson.x[rows]
        self.memory.add(x, y=lesson.y[rows], group=group, rank=rank, **self.remember(x))
        if total is not None:
            rounds_up = self.spec.preset.rounds_buffer_up
            self.memory.trim(most, None if rounds_up else total)
            if len(self.memory) > total:
                self.warn(f"As in IIRC, each class's share of total={total} is rounded up.")
        self.stored_rows = len(self.memory)
