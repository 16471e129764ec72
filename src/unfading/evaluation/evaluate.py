"""A Learner in the Evaluator's loop, with seeding, checkpoints and its costs."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from unfading.contract import (
    Learner,
    Lesson,
    all_settings,
    import_for_learning,
    note_end_of_run,
    setting_sources,
    stored_settings,
)
from unfading.data.inputs import inputs_fingerprint
from unfading.evaluation.course import Course
from unfading.evaluation.evaluator import Evaluator, Event, check_stream, run_header
from unfading.evaluation.learner_calls import probabilities_of, scores_of
from unfading.learners.estimators.estimator import Estimator, as_learner
from unfading.metrics.chosen import Metrics, function_of, named_metrics
from unfading.result import Result
from unfading.runtime.isolation import isolated, seed_globals
from unfading.settings.base import checked_seed, is_ours
from unfading.settings.run_options import RunOptions
from unfading.state.hashing import fingerprint
from unfading.state.stateful import State, UnsavableState, pack, unpack
from unfading.streams.stream import Stream
from unfading.usercode.fingerprints import code_of
from unfading.usercode.versions import method_version

OnProgress = Callable[[int, float], None]
# The share of a run's time that may go to copies of its state which only an interrupt would write.
COPYING_SHARE = 0.01


class Checkpoints(Protocol):
    """Where a run leaves its state. `unfading.Checkpoint` keeps it in a folder."""

    warnings: list[str]

    def open(self, identity: str, learner: Learner) -> State | None: ...
    def is_due(self) -> bool: ...
    def offer(self, state: State) -> None: ...
    def close(self, finished: bool) -> None: ...


@runtime_checkable
class SharesTraining(Checkpoints, Protocol):
    """A place where runs also leave training that other runs would repeat."""

    def shared(self, name: str, compute: Callable[[], State]) -> State: ...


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
    metrics: Metrics | None = None,
    callback: Callable[[Event], object] | None = None,
    score_every: int | None = None,
    save_scores: bool = False,
) -> Result:
    """Teach a Learner or a scikit-learn estimator the stream's tasks in turn, and score it.

    `seed` is the learner's, and defaults to the stream's. `on_progress` gets the number of the
    task and the share of it that is done. `metrics` are names or functions. `callback` gets an
    Event for each training step and after each task. With `score_every`, it is also scored after
    every so many steps. The learner is started afresh and ends up trained.
    """
    options = RunOptions(
        metrics=metrics,
        score_every=score_every,
        device=device,
        threads=threads,
        save_scores=save_scores,
    )
    watchers = Watchers(on_progress, callback, checkpoint, save_predictions)
    return evaluate_with(as_learner(learner), stream, seed, options, watchers)


@dataclass(frozen=True)
class Watchers:
    """Where one run reports to, and writes to, as it goes."""

    on_progress: OnProgress | None = None
    callback: Callable[[Event], object] | None = None
    checkpoint: Checkpoints | None = None
    predictions_file: str | Path | None = None


def evaluate_with(
    learner: Learner, stream: Stream, seed: int | None, options: RunOptions, watchers: Watchers
) -> Result:
    check_stream(stream)
    stream = stream.for_learner(learner)
    seed = stream.seed if seed is None else checked_seed(seed)
    import_for_learning(learner)
    code = method_version(learner)
    is_shipped = all(map(is_ours, learner.method_classes())) and not isinstance(learner, Estimator)
    with isolated(options.threads):
        course = Course.start(learner, stream.spec(options.device), seed)
        bench = Evaluator(
            stream,
            learner.name,
            seed=seed,
            privilege=learner.privilege,
            metrics=options.metrics,
            callback=watchers.callback,
            save_predictions=watchers.predictions_file,
            save_scores=options.save_scores,
            stops_at_zero=is_shipped,
        )
        run = _Run(course, bench, options, watchers.on_progress, watchers.checkpoint)
        is_finished = False
        try:
            run.resume()
            run.finish()
            is_finished = True
        finally:
            note_end_of_run(learner)
            if watchers.checkpoint:
                watchers.checkpoint.close(is_finished)
    result = run.result()
    return replace(result, provenance=result.provenance | {"code": code})


@dataclass
class _Run:
    course: Course
    bench: Evaluator
    options: RunOptions
    on_progress: OnProgress | None
    checkpoint: Checkpoints | None
    copied_at: float = -math.inf
    copy_seconds: float = 0.0  # of the last copy

    @property
    def learner(self) -> Learner:
        return self.course.learner

    def resume(self) -> None:
        if not self.checkpoint:
            return
        learner, bench = self.learner, self.bench
        hardware = [learner.provenance().get(key) for key in ("device", "precision")]
        settings = stored_settings(learner)
        parts: list[object] = [
            [learner.name, settings, learner.seed, hardware],
            [bench.stream.fingerprint, self.options.threads, bool(bench.predictions_file)],
        ]
        for name, source in named_metrics(self.options.metrics).items():
            parts.append([name, code_of(function_of(source))])
        # Options at their defaults are left out, so a new one renames no checkpoint.
        for name, value in self.options.that_change_results().items():
            if name not in ("device", "threads") and value != getattr(RunOptions, name):
                parts.append(value)
        if bench.saves_scores:
            parts.append("scores")
        identity = fingerprint(*parts)
        if state := self.checkpoint.open(identity, learner):
            saved = unpack(state)
            bench.load_state_dict(saved["run"])
            learner.restore(State(**saved["learner"]))
            bench.warnings += self.checkpoint.warnings

    def finish(self) -> None:
        bench = self.bench
        if bench.stage < 0 and not bench.stream.labels:
            try:
                self._test()
            except (AttributeError, TypeError, ValueError, IndexError, KeyError) as error:
                bench.warnings.append(
                    f"FWT is undefined: {self.learner.name} cannot predict before it has learned "
                    f"({type(error).__name__}: {error})."
                )
        for lesson in bench.lessons():
            stage = bench.stage
            self._report(stage, 0.0)
            lesson = replace(lesson, test_every=self.options.score_every, test=self._test_midway)
            if self._may_share():
                lesson = replace(lesson, share=partial(self._share, lesson))
            self.course.teach(replace(lesson, checkpoint=self._pause), stage)
            self._test()
            self._report(stage, 1.0)
            if bench.stage < len(bench.stream):
                self._offer_checkpoint()

    def _may_share(self) -> bool:
        """Not if each step is watched, or the run began in another release."""
        if not isinstance(self.checkpoint, SharesTraining) or self.checkpoint.warnings:
            return False
        return not self.options.score_every and not self.bench.callback

    def _share(self, lesson: Lesson, name: str, train: Callable[[], State]) -> State:
        """Every run that shares the training is charged its time."""
        assert isinstance(self.checkpoint, SharesTraining)
        bench = self.bench

        def timed() -> State:
            state = train()
            with bench.paused():
                return State(state.arrays, {"values": state.values, "seconds": bench.seconds})

        inputs = [inputs_fingerprint(lesson.x), inputs_fingerprint(lesson.x_val)]
        name = fingerprint(name, inputs, lesson.y, lesson.y_val, self.options.threads)
        shared = self.checkpoint.shared(name, timed)
        with bench.paused():
            bench.seconds = shared.values["seconds"]
        return State(shared.arrays, shared.values["values"])

    def _test(self) -> None:
        seed_globals(self.learner.seed, "predict", self.bench.stage + 1)
        scores = scores_of(self.learner) if self.bench.stream.labels else None
        self.bench.test(self.learner.predict, scores, probabilities_of(self.learner))

    def _test_midway(self, step: int) -> None:
        with isolated(
            self.options.threads
        ):  # so that training goes on with the same random numbers
            self.bench.test_midway(step, self.learner.predict, scores_of(self.learner))

    def _pause(self, share_done: float) -> None:
        is_cheap = self.copy_seconds <= COPYING_SHARE * (time.monotonic() - self.copied_at)
        if self.checkpoint and (is_cheap or self.checkpoint.is_due()):
            self._offer_checkpoint()
        self._report(self.bench.stage, share_done)

    def _report(self, stage: int, share_done: float) -> None:
        if self.on_progress:
            with self.bench.paused():
                self.on_progress(stage, share_done)

    def _offer_checkpoint(self) -> None:
        if not self.checkpoint:
            return
        started = time.monotonic()
        with self.bench.paused(), suppress(UnsavableState):  # the result says so
            learner = vars(self.learner.state())
            state = pack({"run": self.bench.state_dict(), "learner": learner})
            self.copied_at = time.monotonic()
            self.copy_seconds = self.copied_at - started
            self.checkpoint.offer(state)

    def result(self) -> Result:
        learner, warnings = self.learner, self.bench.warnings
        # The base class's 0 is no measurement.
        owners = [learner, *(each for each in type(learner).__mro__ if each is not Learner)]
        counts = ("steps", "stored_rows")
        cost = {n: int(getattr(learner, n)) for n in counts if any(n in vars(o) for o in owners)}
        if unknown := [f"self.{name}" for name in counts if name not in cost]:
            warnings.append(f"Part of the cost is unknown: set {' and '.join(unknown)}.")
        try:
            cost["state_bytes"] = learner.state().nbytes - learner.fixed_bytes()
        except UnsavableState as error:
            warnings.append(f"The state was neither measured nor checkpointed. {error}")
        if self.options.score_every and not self.bench.anytime:
            warnings.append(f"{learner.name} has no anytime score: it took no steps, or too few.")
        warnings += learner.warnings
        result = self.bench.result(**cost, diagnostics=learner.diagnostics())
        result.cost.update(learner.more_costs())
        header = describe_run(learner, self.bench.stream, learner.seed)
        return replace(
            result,
            label=header.label,
            pretrained=header.pretrained,
            method_settings=header.method_settings,
            setting_sources=header.setting_sources,
            provenance=header.provenance | {"threads": self.options.threads} | learner.provenance(),
        )


def describe_run(learner: Learner, stream: Stream, seed: int) -> Result:
    header = run_header(stream, learner.name, seed, learner.given, learner.privilege is not None)
    says = (getattr(owner, "pretrained", None) is True for owner in (learner, learner.settings))
    return replace(
        header,
        method_settings=all_settings(learner),
        setting_sources=setting_sources(learner),
        pretrained=stream.pretrained or any(says),
    )
