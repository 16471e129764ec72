"""The one loop: teach a task, test on all of them, repeat."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from unfading.contract import (
    Array,
    Learner,
    all_settings,
    checked_predictions,
    naming_settings,
    note_end_of_run,
    start_afresh,
)
from unfading.core.hashing import fingerprint, generator
from unfading.core.settings import checked_seed, plain, spell
from unfading.core.state import State, Stateful, UnsavableState, pack, unpack
from unfading.errors import InputError, LearnerError
from unfading.learners.estimator import as_learner
from unfading.metrics.mistakes import score_hierarchy
from unfading.result import Result
from unfading.runtime.files import writable_folder
from unfading.runtime.isolation import isolated, seed_globals
from unfading.streams.stream import Stream

OnProgress = Callable[[int, float], None]


class Checkpoints(Protocol):
    """Where a run leaves its state. `unfading.Checkpoint` keeps it in a folder."""

    warnings: list[str]

    def open(self, identity: str, learner: Learner) -> State | None: ...
    def offer(self, state: State) -> None: ...
    def close(self, finished: bool) -> None: ...


def evaluate(
    learner: Any,
    stream: Stream,
    *,
    seed: int | None = None,
    device: str = "auto",
    threads: int = 1,
    on_progress: OnProgress | None = None,
    checkpoint: Checkpoints | None = None,
    save_predictions: str | Path | None = None,
) -> Result:
    """Teach a Learner or a scikit-learn estimator the stream's tasks in turn, and score it.

    `seed` is the learner's, and defaults to the stream's. `on_progress` gets the number of the
    task and the share of it that is done. The learner is started afresh and ends up trained.
    """
    learner = as_learner(learner)
    if not isinstance(stream, Stream):
        raise InputError(f"evaluate needs a stream from unfading.streams, not {stream!r:.60}.")
    seed = stream.seed if seed is None else checked_seed(seed)
    if save_predictions:
        writable_folder(Path(save_predictions).parent)
    with isolated(threads):
        seed_globals(seed, "start")
        start_afresh(learner, stream.spec(device), seed)
        run = _Run(learner, stream, threads, on_progress, checkpoint, bool(save_predictions))
        try:
            run.resume()
            run.finish()
        finally:
            note_end_of_run(learner)
            if checkpoint:
                checkpoint.close(finished=run.stage == len(stream))
    if save_predictions:
        from unfading.evaluation.prediction_files.writing import write_predictions

        write_predictions(Path(save_predictions), stream, run.test_rows, run.predictions)
    return run.result()


class _Run(Stateful):
    """A run in progress. Its own attributes and the learner's state make a checkpoint."""

    transient = (
        "learner", "stream", "threads", "on_progress", "checkpoint", "keeps_predictions",
        "test_rows", "members", "task_of",
    )  # fmt: skip

    def __init__(
        self,
        learner: Learner,
        stream: Stream,
        threads: int,
        on_progress: OnProgress | None,
        checkpoint: Checkpoints | None,
        keeps_predictions: bool,
    ) -> None:
        self.learner, self.stream, self.threads = learner, stream, threads
        self.on_progress, self.checkpoint = on_progress, checkpoint
        self.keeps_predictions = keeps_predictions
        tests = [task.test for task in stream]
        self.test_rows, self.members = np.unique(np.concatenate(tests), return_inverse=True)
        self.task_of = np.repeat(np.arange(len(stream)), [len(rows) for rows in tests])

        names = [task.name for task in stream]
        labels = (stream.labels.parents, stream.labels.classes) if stream.labels else ()
        self.board = stream.kind.scoreboard(names, stream.outputs, *labels)
        self.stage = -1
        self.seconds = 0.0
        self.granted_rows = self.granted_bytes = 0
        self.predictions: dict[int, Array] = {}
        self.warnings: list[str] = []

    def resume(self) -> None:
        if not self.checkpoint:
            return
        learner = self.learner
        hardware = [learner.provenance().get(key) for key in ("device", "precision")]
        identity = fingerprint(
            [learner.name, naming_settings(learner), learner.seed, hardware],
            [self.stream.fingerprint, self.threads, self.keeps_predictions],
        )
        if state := self.checkpoint.open(identity, learner):
            saved = unpack(state)
            self.load_state_dict(saved["run"])
            learner.restore(State(**saved["learner"]))
            self.warnings += self.checkpoint.warnings

    def finish(self) -> None:
        if self.stage < 0:
            self._score_baseline()
            self.stage = 0
        if self.stream.labels and self.learner.privilege == "all_at_once":
            self.stage = len(self.stream) - 1
        while self.stage < len(self.stream):
            self._learn()
            self._score()
            self._report(1.0)
            self.stage += 1
            if self.stage < len(self.stream):
                self._offer_checkpoint()

    def _score_baseline(self) -> None:
        if self.stream.labels:
            return
        try:
            self._score()
        except (AttributeError, TypeError, ValueError, IndexError, KeyError) as error:
            self.warnings.append(
                f"FWT is undefined: {self.learner.name} cannot predict before it has learned "
                f"({type(error).__name__}: {error})."
            )

    def _learn(self) -> None:
        started = 0.0

        def pause(share_done: float) -> None:
            nonlocal started
            self.seconds += time.perf_counter() - started
            self._offer_checkpoint()
            self._report(share_done)
            started = time.perf_counter()

        lesson = self.stream.lesson(self.stage, self.learner.privilege)
        if lesson.cumulative:
            self.granted_rows = len(lesson.y)
            self.granted_bytes = getattr(lesson.x, "nbytes", 0) + lesson.y.nbytes
        self._report(0.0)
        seed_globals(self.learner.seed, "learn", self.stage)
        started = time.perf_counter()
        self.learner.learn(replace(lesson, checkpoint=pause))
        self.seconds += time.perf_counter() - started

    def _score(self) -> None:
        stream, stage = self.stream, self.stage
        wanted = self.task_of <= (stage if stream.labels else len(stream))
        members = self.members[wanted]
        if not len(members):
            return
        # Mixed, so that the order of the rows does not give their task away.
        mixed = generator(0, "test order", stage + 1).permutation(np.unique(members))
        truth = stream.truth(self.test_rows, stage)
        predictions = np.zeros_like(truth)
        seed_globals(self.learner.seed, "predict", stage + 1)
        x = stream.x[self.test_rows[mixed]]
        predictions[mixed] = checked_predictions(self.learner, x, truth.shape[1])
        try:
            self.board.record(stage, truth, predictions, members, self.task_of[wanted])
        except OverflowError as error:
            raise LearnerError(f"{self.learner.name} diverged: {error}.") from None
        if self.keeps_predictions:
            self.predictions[stage] = np.packbits(predictions, 1) if stream.labels else predictions

    def _report(self, share_done: float) -> None:
        if self.on_progress:
            self.on_progress(self.stage, share_done)

    def _offer_checkpoint(self) -> None:
        if not self.checkpoint:
            return
        try:
            learner = vars(self.learner.state())
        except UnsavableState:
            return  # the result says so
        self.checkpoint.offer(pack({"run": self.state_dict(), "learner": learner}))

    def result(self) -> Result:
        learner, stream = self.learner, self.stream
        scores, cost = self.board.fields(), self._cost()
        warnings = [*stream.warnings, *scores.pop("warnings"), *self.warnings, *learner.warnings]
        diagnostics = dict(learner.diagnostics())
        if stream.labels and "parents" in diagnostics:
            found, labels = np.asarray(diagnostics["parents"]), stream.labels
            is_list = found.shape == labels.parents.shape and found.dtype.kind == "i"
            if is_list and np.isin(found, np.arange(-1, len(found))).all():
                del diagnostics["parents"]
                diagnostics["hierarchy"] = score_hierarchy(found, labels.parents, labels.classes)
            else:
                warnings.append("`parents` is not scored: it needs an output or -1 for each class.")
        header = describe_run(learner, stream, learner.seed)
        return replace(
            header,
            **scores,
            cost=cost,
            provenance=header.provenance | {"threads": self.threads} | learner.provenance(),
            diagnostics=plain(diagnostics),
            warnings=warnings,
        )

    def _cost(self) -> dict[str, Any]:
        learner = self.learner
        cost: dict[str, Any] = {"train_seconds": self.seconds}
        for name, granted in (("steps", 0), ("stored_rows", self.granted_rows)):
            # The base class's 0 is no measurement.
            owners = [learner, *(kind for kind in type(learner).__mro__ if kind is not Learner)]
            is_counted = any(name in vars(owner) for owner in owners)
            cost[name] = int(getattr(learner, name)) + granted if is_counted else None
        if unknown := [f"self.{name}" for name, value in cost.items() if value is None]:
            self.warnings.append(f"Part of the cost is unknown: set {' and '.join(unknown)}.")
        try:
            cost["state_bytes"] = learner.state().nbytes + self.granted_bytes
        except UnsavableState as error:
            cost["state_bytes"] = None
            self.warnings.append(f"The state was neither measured nor checkpointed. {error}")
        return cost


def describe_run(learner: Learner, stream: Stream, seed: int) -> Result:
    """What is known of a run before it has any scores."""
    return Result(
        stream=stream.name,
        method=learner.name,
        seed=seed,
        stream_seed=stream.seed,
        label=f"{learner.name}:{spell(learner.given)}" if learner.given else learner.name,
        upper_bound=learner.privilege is not None,
        pretrained=stream.pretrained,
        stream_label=stream.name,
        stream_settings=stream.settings,
        method_settings=all_settings(learner),
        tasks=[task.name for task in stream],
        score=stream.kind.scoreboard.score,
        kind=stream.kind.name,
        provenance={
            "version": library_versions()["unfading"],
            "data": stream.fingerprint,
            "libraries": dict(library_versions()),
        },
    )


@cache
def library_versions() -> dict[str, str]:
    return {
        name: metadata.version(name) for name in ("unfading", "numpy", "scipy", "torch", "numba")
    }
