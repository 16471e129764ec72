"""A few rows of each class of any stream, for a quick trial."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from pydantic import PositiveInt

from unfading.contract import Array
from unfading.settings.base import Settings
from unfading.state.hashing import generator
from unfading.streams.stream import Stream, Task


class ShrinkSettings(Settings):
    rows_per_class: PositiveInt | None = None


def shrunk(stream: Stream, most: int | None) -> Stream:
    """Each task keeps `most` training rows of each class, and as many test and validation rows.

    On numeric targets a task counts as one class. Every seed prefers the same rows.
    """
    if most is None:
        return stream
    rank = generator(0, "rows per class").permutation(len(stream.y))

    def fewer(rows: Array) -> Array:
        preferred = rows[np.argsort(rank[rows])]
        kept = [preferred[members][:most] for members in _classes_of(stream, preferred)]
        return rows[np.isin(rows, np.concatenate(kept))]

    tasks = tuple(_with_rows(task, fewer) for task in stream)
    return replace(stream, tasks=tasks, settings=stream.settings | {"rows_per_class": most})


def _with_rows(task: Task, change: Callable[[Array], Array]) -> Task:
    train, validation, tuning, test = map(change, _rows_of(task))
    return replace(task, train=train, validation=validation, tuning=tuning, test=test)


def _rows_of(task: Task) -> tuple[Array, ...]:
    return task.train, task.validation, task.tuning, task.test


def _classes_of(stream: Stream, rows: Array) -> list[Array]:
    """For each class, which of `rows` have it. The rows without any label count as one more."""
    if not stream.labels:
        return [np.ones(len(rows), dtype=bool)]
    truth = stream.truth(rows, len(stream) - 1)
    return [*truth.T[truth.any(axis=0)], np.asarray(~truth.any(axis=1))]


def used_rows(stream: Stream) -> Array:
    """In the order in which the tasks first use them."""
    rows = np.concatenate([part for task in stream for part in _rows_of(task)])
    return rows[np.sort(np.unique(rows, return_index=True)[1])]


def with_pool_of(stream: Stream, rows: Array) -> Stream:
    """The same tasks, in a pool that holds only these rows. They keep their names."""
    number = np.zeros(len(stream.y), dtype=np.int64)
    number[rows] = np.arange(len(rows))
    tasks = tuple(_with_rows(task, number.take) for task in stream)

    def row_names() -> list[str]:
        assert stream.row_names
        return [str(name) for name in np.array(stream.row_names())[rows]]

    return replace(stream, x=stream.x[rows], y=stream.y[rows], tasks=tasks, row_names=row_names)
