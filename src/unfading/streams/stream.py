"""An immutable sequence of tasks over one pool of rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from unfading.contract import Array, Learner, Lesson, LessonSize, Privilege, Spec
from unfading.data.inputs import Inputs, Rearranged, TableRows, inputs_fingerprint
from unfading.data.large_arrays import rows_of
from unfading.data.limits import check_limit
from unfading.errors import InputError, needs_sentence_model, some_of
from unfading.metrics.kinds import LABELS, NUMBERS, Kind
from unfading.networks.batching import PresetBatching
from unfading.settings.presets import GENERAL_PRESETS, Preset
from unfading.state.hashing import fingerprint, generator


def no_rows() -> Array:
    return np.zeros(0, dtype=np.int64)


@dataclass(frozen=True, eq=False)
class Task:
    """Row numbers into the stream's pool.

    The learner gets `train` and `validation`. `tuning` rows stand in for `test` while settings
    are chosen. Only the labels in `classes` are given with the task.
    """

    name: str
    train: Array
    test: Array
    validation: Array = field(default_factory=no_rows)
    tuning: Array = field(default_factory=no_rows)
    classes: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class Labels:
    """Classes in the order taught. A row's true labels are the row of `sets` that `y` names."""

    classes: tuple[str, ...]
    sets: Array
    parents: Array
    kind: Kind = LABELS  # CLASS if there is no hierarchy, and every row has just one label


def kind_of(labels: Labels | None) -> Kind:
    return labels.kind if labels else NUMBERS


@dataclass(frozen=True, eq=False, repr=False)
class Stream:
    """Tasks with their training and test rows. `unfading.streams` builds them."""

    name: str
    x: Inputs | Rearranged
    y: Array
    tasks: tuple[Task, ...]
    labels: Labels | None = None
    preset: Preset = GENERAL_PRESETS["table"]
    seed: int = 0
    settings: dict[str, Any] = field(default_factory=dict)
    pretrained: bool = False
    inputs_id: str = ""  # spares hashing a large pool again for every order
    notes: dict[str, Any] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    row_names: Callable[[], list[str]] | None = None  # in their source, if not their numbers
    tells_tasks: bool = False  # a test row is scored among its own task's classes alone
    origin: str = ""  # a fingerprint of a user's data, which is the same for every seed
    table: Callable[[], TableRows] | None = None  # the columns that `x` encodes
    unencoded: tuple[str, ...] = ()  # columns of text that no backbone has turned into features

    def __post_init__(self) -> None:
        check_limit("tasks", len(self.tasks), self.name)
        for task in self.tasks:
            if not len(task.train):
                raise InputError(f"Task '{task.name}' of {self.name} has no training rows.")
        if not any(len(task.test) for task in self.tasks):
            raise InputError(f"{self.name} has too few rows to keep any for testing.")
        rows = [part for t in self.tasks for part in (t.train, t.test, t.validation, t.tuning)]
        for array in (self.x, self.y, *rows):
            if isinstance(array, np.ndarray):
                array.setflags(write=False)

    def __len__(self) -> int:
        return len(self.tasks)

    def __iter__(self) -> Iterator[Task]:
        return iter(self.tasks)

    def __getitem__(self, number: int) -> Task:
        return self.tasks[number]

    def __repr__(self) -> str:
        return f"<Stream {self.name}: {len(self)} tasks, seed {self.seed}>"

    def spec(self, device: str = "auto") -> Spec:
        kind, outputs = self.kind, 0 if self.labels else self.y.shape[1]
        classes = self.outputs[-1] if self.labels else None
        spec = Spec(self.x.shape[1:], kind.name, outputs, self.preset, device, classes)
        is_text = isinstance(self.x, TableRows) and self.x.frame.columns == list(self.unencoded)
        return replace(spec, is_encoded_table=self.table is not None, is_text=is_text)

    def for_learner(self, learner: Learner) -> "Stream":
        """With the inputs that the learner asks for: encoded, the table's own, or its texts."""
        if learner.takes_raw_inputs():
            return self._with_raw_inputs()
        if not learner.takes_columns():
            if self.unencoded:
                raise needs_sentence_model()
            return self
        if isinstance(self.x, TableRows):
            return self
        if self.table is None:
            raise InputError(f"{learner.name} asks for named columns, but {self.name} is no table.")
        return self._with_columns(self.table())

    def _with_raw_inputs(self) -> "Stream":
        for setting in ("backbone", "image_size"):
            if self.settings.get(setting):
                raise InputError(
                    f"network=hf:NAME prepares its inputs itself, so it takes no {setting}."
                )
        if self.table is None:
            return self
        if not self.unencoded:
            raise InputError("On a table, network=hf:NAME reads text. Name its column with --text.")
        frame = self.table().frame
        stream = self._with_columns(TableRows(frame.select(self.unencoded)))
        others = [name for name in frame.columns if name not in self.unencoded]
        return replace(stream, warnings=(*self.warnings, *only_text_is_read(others)))

    def _with_columns(self, rows: TableRows) -> "Stream":
        inputs_id = self.inputs_id if self.inputs_id else inputs_fingerprint(self.x)
        return replace(self, x=rows, inputs_id=inputs_id, table=None)

    @property
    def kind(self) -> Kind:
        return kind_of(self.labels)

    @cached_property
    def outputs(self) -> list[int]:
        """How many outputs a learner has after each task."""
        if not self.labels:
            return [self.y.shape[1]] * len(self)
        return [int(n) + 1 for n in np.maximum.accumulate([max(t.classes) for t in self.tasks])]

    @cached_property
    def fingerprint(self) -> str:
        labels = (self.labels.classes, self.labels.sets, self.labels.parents) if self.labels else ()
        tasks = [
            part
            for task in self.tasks
            for part in ([task.name, task.classes], task.train, task.validation, task.test)
        ]
        inputs = self.inputs_id if self.inputs_id else inputs_fingerprint(self.x)
        scenario = ["task"] if self.tells_tasks else []
        return fingerprint(inputs, self.y, *labels, *tasks, *scenario)

    def truth(self, rows: Array, stage: int) -> Array:
        """Targets, or the true labels among the classes taught up to `stage`."""
        if not self.labels:
            return np.asarray(self.y[rows])
        return np.asarray(self.labels.sets[:, : self.outputs[stage]][self.y[rows]])

    def lesson(self, stage: int, privilege: Privilege | None = None) -> Lesson:
        """Copies of one task's rows, with no way back to the stream."""
        task = self.tasks[stage]
        train, validation = task.train, task.validation
        cumulative = bool(self.labels) and privilege in ("all_rows", "all_at_once")
        if cumulative:
            so_far = self.tasks[: stage + 1]
            train = np.unique(np.concatenate([each.train for each in so_far]))
            validation = np.unique(np.concatenate([each.validation for each in so_far]))
        y, y_val = self.truth(train, stage), self.truth(validation, stage)
        if self.labels and privilege is None:
            given = np.isin(np.arange(y.shape[1]), task.classes)
            y, y_val = y & given, y_val & given
        is_first = stage == 0 or (cumulative and privilege == "all_at_once")
        new_outputs = range(0 if is_first else self.outputs[stage - 1], self.outputs[stage])
        x, x_val = rows_of(self.x, train), rows_of(self.x, validation)
        names = self.labels.classes[: self.outputs[stage]] if self.labels else ()
        return Lesson(
            x,
            y,
            x_val,
            y_val,
            new_outputs,
            cumulative,
            batching=PresetBatching(self.preset),
            class_names=names,
        )

    def lesson_sizes(self, privilege: Privilege | None = None) -> list[LessonSize]:
        """Roughly, for an upper bound: a row that two tasks share counts twice."""
        sizes = np.array([(len(task.train), len(task.validation)) for task in self.tasks])
        if privilege in ("all_rows", "all_at_once"):
            sizes = sizes.cumsum(axis=0)
            sizes[:-1] *= privilege == "all_rows"
        before = [0, *self.outputs[:-1]] if self.labels else [0] * len(self)
        return [LessonSize(*row) for row in np.c_[sizes, before].tolist()]

    def for_tuning(self) -> "Stream":
        """The stream with validation rows in place of test rows, which it never reads.

        Where the stream has none, a fifth of the training rows is cut off.
        """
        if self.settings.get("split") == "validation":
            return self
        if any(len(task.tuning) for task in self.tasks):
            tasks = [replace(task, test=task.tuning) for task in self.tasks]
        else:
            tasks = self._cut_training_rows()
        return replace(self, tasks=tuple(tasks), settings=self.settings | {"split": "validation"})

    def _cut_training_rows(self) -> list[Task]:
        """Two tasks may share a row, or an image in two forms. It is then held out of both."""
        originals = len(self.x.vectors if isinstance(self.x, Rearranged) else self.y)
        is_held, is_decided = np.zeros((2, originals), dtype=bool)
        from_the_end = self.settings.get("holdout") == "last"
        for stage, task in enumerate(self.tasks):
            rows = task.train[~is_decided[task.train % originals]] % originals
            rng = generator(self.seed, "tuning rows", stage)
            is_held[rows], is_decided[rows] = hold_out(len(rows), 0.2, from_the_end, rng), True
        is_held = np.resize(is_held, len(self.y))
        return [
            replace(
                task, train=task.train[~is_held[task.train]], test=task.train[is_held[task.train]]
            )
            for task in self.tasks
        ]

    def describe(self) -> dict[str, Any]:
        names = self.labels.classes if self.labels else ()
        tested = np.zeros(len(self.y), dtype=bool)
        tasks = []
        for task in self.tasks:
            tested[task.test] = True
            tasks.append(
                {
                    "name": task.name,
                    "classes": [names[number] for number in task.classes],
                    "train_rows": len(task.train),
                    "test_rows": len(task.test),
                    "test_rows_so_far": int(tested.sum()),
                }
            )
        return {
            "stream": self.name,
            "seed": self.seed,
            "target": self.kind.target,
            "kind": self.kind.name,
            "input_shape": list(self.x.shape[1:]),
            "settings": self.settings,
            "fingerprint": self.fingerprint,
            "tasks": tasks,
            "read": self.notes,
            "warnings": list(self.warnings),
        }


def only_text_is_read(others: list[str]) -> list[str]:
    if not others:
        return []
    return [f"network=hf:NAME reads only the text, and not {some_of(others, 12)}."]


def hold_out(rows: int, share: float, last: bool, rng: np.random.Generator) -> Array:
    """Marks a share of the rows: at least two where that leaves two, since R² needs them."""
    size = min(max(round(rows * share), 2 if rows >= 4 else 1), rows - 1) if share and rows else 0
    held = np.zeros(rows, dtype=bool)
    held[np.arange(rows - size, rows) if last else rng.permutation(rows)[:size]] = True
    return held
