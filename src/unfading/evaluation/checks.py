"""The learner's contract, as something to run."""

import copy
import json
import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from unfading.contract import Array, Learner
from unfading.errors import InputError, LearnerError
from unfading.evaluation.course import Course
from unfading.evaluation.learner_calls import predictions_from
from unfading.learners.estimators.estimator import as_learner
from unfading.networks.recipes import Recipe
from unfading.runtime.isolation import isolated
from unfading.state.hashing import generator
from unfading.state.stateful import State
from unfading.streams.arrays import from_arrays
from unfading.streams.registry import load
from unfading.streams.stream import Stream

SEED = 3
ROWS_FOR_TWO_EPOCHS = 256


def check_learner(learner: Any, stream: Stream | None = None) -> list[str]:
    """Raise a LearnerError that names the first broken rule, or return the rules that hold.

    A rule that the learner gives no occasion to try is listed as "not tested".
    Without a `stream`, a small one is made for each kind of target that the learner takes.
    """
    learner = as_learner(learner)
    passed = []
    for each in [stream] if stream else _small_streams(learner):
        trial = _Trial(learner, each.for_learner(learner))
        for rule, check in RULES.items():
            with isolated():
                holds = check(trial)
            if holds is None:
                passed.append(f"not tested: {rule} (on {each.name})")
            elif holds:
                passed.append(f"{rule} (on {each.name})")
            else:
                raise LearnerError(f"{learner.name} breaks the rule that {rule} (on {each.name}).")
    return passed


def _small_streams(learner: Learner) -> list[Stream]:
    """Plain classes are tried only for a learner that refuses sets of labels."""
    streams: list[Stream] = []
    refusal, y = None, np.arange(240) // 40
    x = np.eye(6)[y] + generator(SEED, "classes").normal(0, 0.3, (240, 6))
    for stream in (
        load("ten-part", tasks=3, train_rows=64, test_rows=32),
        load("iirc-toy", superclasses=2, children=2, orphans=1, train_rows=60, test_rows=12),
        from_arrays(x, y.astype(str), y // 2, name="six classes"),
    ):
        if any(each.labels for each in streams):
            break
        try:
            copy.deepcopy(learner).bind(stream.spec("cpu"), SEED)
            streams.append(stream)
        except InputError as error:
            refusal = error
    if refusal and not streams:
        raise refusal
    return streams


class _Trial:
    def __init__(self, learner: Learner, stream: Stream) -> None:
        self.template, self.stream = learner, stream
        self.x = stream.x[np.unique(np.concatenate([task.test for task in stream]))[:500]]
        self.stages = range(len(stream))
        if stream.labels and learner.privilege == "all_at_once":
            self.stages = self.stages[-1:]

    def fresh(self) -> Learner:
        return Course.start(copy.deepcopy(self.template), self.stream.spec("cpu"), SEED).learner

    def teach(
        self, learner: Learner, stages: range, pause: Callable[[float], None] = lambda done: None
    ) -> Learner:
        for stage in stages:
            lesson = self.stream.lesson(stage, learner.privilege)
            Course(learner).teach(replace(lesson, checkpoint=pause), stage)
        return learner

    def predict(self, learner: Learner, rows: Array | None = None, stage: int = -1) -> Array:
        x = self.x[np.arange(len(self.x)) if rows is None else rows]
        outputs, name = self.stream.outputs[stage], f"{learner.name}.predict"
        return predictions_from(learner.predict, x, outputs, self.stream.kind, name)

    @cached_property
    def trained(self) -> Learner:
        return self.teach(self.fresh(), self.stages)

    def ends_the_same(self, learner: Learner) -> bool:
        return np.array_equal(self.predict(learner), self.predict(self.trained))


def _seed_repeats(trial: _Trial) -> bool:
    return trial.ends_the_same(trial.teach(trial.fresh(), trial.stages))


def _state_continues(trial: _Trial) -> bool:
    for done in {len(trial.stages) // 2, len(trial.stages)}:
        first = trial.teach(trial.fresh(), trial.stages[:done])
        state = first.state()
        trial.teach(first, trial.stages[done:])  # this must not reach the saved state
        if not trial.ends_the_same(trial.teach(_restored(trial, state), trial.stages[done:])):
            return False
    return True


def _resumes_within_a_task(trial: _Trial) -> bool | None:
    """None if the learner offers no checkpoint within a task."""
    trial = _in_two_rounds(trial)
    learner = trial.teach(trial.fresh(), trial.stages[:-1])
    states: list[State] = []

    def keep_the_first(share_done: float) -> None:
        if not states:
            states.append(learner.state())

    trial.teach(learner, trial.stages[-1:], keep_the_first)
    if not states:
        return None
    resumed = trial.teach(_restored(trial, states[0]), trial.stages[-1:])
    return np.array_equal(trial.predict(resumed), trial.predict(learner))


def _in_two_rounds(trial: _Trial) -> _Trial:
    """A gradient method pauses only between epochs, or after 1,000 steps. So it gets two epochs."""
    settings = trial.fresh().settings
    if not isinstance(settings, Recipe) or (settings.epochs or 0) > 1:
        return trial
    learner, stream = copy.deepcopy(trial.template), trial.stream
    tasks = tuple(replace(task, train=_spread(task.train)) for task in stream)
    try:
        learner.take_settings(learner.settings.chosen() | {"steps": None, "epochs": 2})
        copy.deepcopy(learner).bind(stream.spec("cpu"), SEED)
    except InputError:  # its other settings need steps
        return trial
    return _Trial(learner, replace(stream, tasks=tasks))


def _spread(rows: Array) -> Array:
    return rows[:: math.ceil(len(rows) / ROWS_FOR_TWO_EPOCHS)]


def _restored(trial: _Trial, state: State) -> Learner:
    learner = trial.fresh()
    learner.restore(State(state.arrays, json.loads(json.dumps(state.values))))
    return learner


def _predict_changes_nothing(trial: _Trial) -> bool:
    learner = trial.fresh()
    for stage in trial.stages:
        before = trial.teach(learner, range(stage, stage + 1)).state().fingerprint()
        trial.predict(learner, stage=stage)
        if learner.state().fingerprint() != before:
            return False
    return trial.ends_the_same(learner)


def _rows_are_independent(trial: _Trial) -> bool:
    together = trial.predict(trial.trained)
    order = generator(SEED, "row order").permutation(len(together))
    groups = [rows for rows in np.split(order, [1, 3, len(order) // 2 + 3]) if len(rows)]
    apart = np.concatenate([trial.predict(trial.trained, rows) for rows in groups])
    if together.dtype == bool:  # rounding can tip a label that lies on its threshold
        return bool((apart != together[order]).any(axis=1).mean() <= 0.005)
    return np.allclose(apart, together[order], rtol=1e-4, atol=1e-4 * np.abs(together).max())


RULES: dict[str, Callable[[_Trial], bool | None]] = {
    "a seed repeats": _seed_repeats,
    "predict changes nothing": _predict_changes_nothing,
    "predict ignores row order and grouping": _rows_are_independent,
    "saved state continues identically": _state_continues,
    "state saved within a task continues identically": _resumes_within_a_task,
}
