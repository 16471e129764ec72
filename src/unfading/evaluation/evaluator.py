"""The one loop: hand out a lesson, test on all tasks so far, repeat."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any, get_args

import numpy as np

from unfading.contract import Array, Lesson, Privilege
from unfading.data.inputs import Rearranged, TableRows
from unfading.data.large_arrays import rows_of
from unfading.errors import InputError, LearnerError, unknown_name
from unfading.evaluation.learner_calls import Predict, mixed, predictions_from, scores_from
from unfading.metrics.built_in import BUILT_IN
from unfading.metrics.chosen import Metrics, described, for_problem, load_metrics, with_direction
from unfading.metrics.classes import best_among
from unfading.metrics.kinds import CLASS
from unfading.metrics.metric import Answers, Metric
from unfading.metrics.mistakes import score_hierarchy
from unfading.metrics.scoreboard import LabelScoreboard, Scoreboard
from unfading.result import RESULTS_VERSION, Result
from unfading.runtime.files import writable_folder
from unfading.settings.base import checked_seed, plain, spell
from unfading.state.stateful import Stateful
from unfading.streams.stream import Stream, no_rows
from unfading.usercode.fingerprints import own_code

ROWS_MADE_AT_ONCE = 20_000
NEXT_WARNING = "`next` leaves out the test rows whose class had not been trained on yet."


@dataclass(frozen=True)
class Event:
    """`what` is "training" or "midway", at a learner's `step`, or "scores", after a task."""

    what: str
    task: int
    step: int
    values: dict[str, float]


class Evaluator(Stateful):
    """Any stream from your own training loop. Each lesson needs just one `test`.

        bench = Evaluator(stream, name="my method")
        for lesson in bench.lessons():
            ...
            bench.test(predict)
        result = bench.result()

    On numbers, a `test` before the first lesson gives FWT its baseline. `seed`, `settings` and
    `pretrained` are recorded, and a `privilege` gets an upper bound's lessons. With
    `stops_at_zero`, no prediction is below 0 for a table's target that has never been negative.
    """

    transient = (
        "stream", "header", "privilege", "metrics", "callback", "predictions_file", "test_rows",
        "members", "task_of", "taught_since", "is_paused", "from_scores", "saves_scores",
        "floors",
    )  # fmt: skip
    _looks_ahead = True  # whether labels are also asked of the following task's rows, for `next`

    def __init__(
        self,
        stream: Stream,
        name: str = "my method",
        *,
        seed: int | None = None,
        settings: dict[str, Any] | None = None,
        pretrained: bool = False,
        privilege: Privilege | None = None,
        metrics: Metrics | None = None,
        callback: Callable[[Event], object] | None = None,
        save_predictions: str | Path | None = None,
        save_scores: bool = False,
        stops_at_zero: bool = False,
    ) -> None:
        check_stream(stream)
        if privilege not in (None, *get_args(Privilege)):
            raise unknown_name("privilege", str(privilege), get_args(Privilege))
        self.stream, self.privilege, self.callback = stream, privilege, callback
        seed = stream.seed if seed is None else checked_seed(seed)
        self.header = run_header(stream, name, seed, settings or {}, privilege is not None)
        self.header = replace(self.header, pretrained=pretrained or stream.pretrained)
        self.metrics = metrics_for(stream, metrics)
        self.header = replace(self.header, chosen_metrics=described(self.metrics))
        if save_scores and not (save_predictions and stream.labels):
            raise InputError("Scores are saved for classes, and beside the saved predictions.")
        self.saves_scores = save_scores
        self.predictions_file = Path(save_predictions) if save_predictions else None
        if self.predictions_file:
            writable_folder(self.predictions_file.parent)
        tests = [task.test for task in stream]
        self.test_rows, self.members = np.unique(np.concatenate(tests), return_inverse=True)
        self.task_of = np.repeat(np.arange(len(stream)), [len(rows) for rows in tests])
        self.taught_since: float | None = None  # while a lesson waits for its test
        self.is_paused = False
        self.from_scores: dict[str, float] = {}  # the metrics that need predict_scores
        self.floors = _floors(stream) if stops_at_zero else None

        self.board = self._new_board()
        self.stage = -1
        self.seconds = 0.0
        self.granted_rows = self.granted_bytes = 0
        self.predictions: dict[int, Array] = {}
        self.metric_curves = {name: np.full(len(stream), np.nan) for name in self.metrics}
        self.next_curves = {name: np.full(len(stream), np.nan) for name in self.metrics}
        self.saved_scores: dict[int, Array] = {}
        self.anytime: list[list[float]] = []  # steps, each with the score on the tasks so far
        self.warnings: list[str] = []

    def lessons(self) -> Iterator[Lesson]:
        if self.stage == len(self.stream):
            raise InputError("All lessons have been given. Make a new Evaluator for another run.")
        at_once = self.stream.labels and self.privilege == "all_at_once"
        self.stage = len(self.stream) - 1 if at_once else max(self.stage, 0)
        while self.stage < len(self.stream):
            if self.taught_since is not None:
                raise InputError(
                    f"Task {self.stage} was not tested. Call test(predict) after each lesson."
                )
            lesson = self.stream.lesson(self.stage, self.privilege)
            if lesson.cumulative:
                self.granted_rows = len(lesson.y)
                self.granted_bytes = getattr(lesson.x, "nbytes", 0) + lesson.y.nbytes
            self.taught_since = time.perf_counter()
            yield replace(lesson, log=self._log) if self.callback else lesson

    def test(
        self,
        predict: Predict,
        predict_scores: Predict | None = None,
        predict_proba: Predict | None = None,
    ) -> dict[str, float]:
        """All are as a Learner's, and get the test rows mixed. Returns the scores so far."""
        if not callable(predict):
            raise InputError("test takes a function from rows to predictions, not the predictions.")
        is_baseline = self.stage < 0 and not self.stream.labels
        if self.taught_since is None and not is_baseline:
            raise InputError(
                "There is no lesson to test: test(predict) comes once after each of lessons()."
            )
        with self.paused():
            self._score(predict, predict_scores, predict_proba)
        stage, self.stage, self.taught_since = self.stage, self.stage + 1, None
        if is_baseline:
            return {}
        scores = {"score": self.board.so_far(stage)}
        scores |= {name: curve[stage] for name, curve in self.metric_curves.items()}
        by_task = zip(self.header.tasks[: stage + 1], self.board.matrix[stage], strict=False)
        scores |= {f"task/{name}": score for name, score in by_task}
        scores = {name: float(score) for name, score in scores.items() if np.isfinite(score)}
        if self.callback:
            self.callback(Event("scores", stage, stage, dict(scores)))
        return scores

    def test_midway(
        self, step: int, predict: Predict, predict_scores: Predict | None = None
    ) -> float:
        """Within a lesson, the score on all tasks so far. The metric `anytime` is their mean."""
        if self.taught_since is None:
            raise InputError("test_midway is for the time between a lesson and its test.")
        so_far = self.task_of <= self.stage
        members, tasks = self.members[so_far], self.task_of[so_far]
        if not len(members):
            return np.nan
        with self.paused():
            board = self._new_board()
            truth = self.stream.truth(self.test_rows, self.stage)
            predictions = self._predictions(predict, predict_scores, members)
            self._record(board, truth, predictions, members, tasks)
            self.anytime.append([int(step), score := board.so_far(self.stage)])
            if self.callback:
                self.callback(Event("midway", self.stage, step, {"score": score}))
        return score

    @contextmanager
    def paused(self) -> Iterator[None]:
        """What happens in here is not counted as training time."""
        was_paused, self.is_paused = self.is_paused, True
        if self.taught_since is not None and not was_paused:
            self.seconds += time.perf_counter() - self.taught_since
        try:
            yield
        finally:
            self.is_paused = was_paused
            if self.taught_since is not None:
                self.taught_since = time.perf_counter()

    def result(
        self,
        *,
        steps: int | None = None,
        stored_rows: int | None = None,
        state_bytes: int | None = None,
        diagnostics: dict[str, Any] | None = None,
    ) -> Result:
        """The costs that are left out are unknown. `diagnostics` are as a Learner's."""
        if self.stage < len(self.stream):
            raise InputError(
                f"Only {max(self.stage, 0)} of {len(self.stream)} tasks have been tested, so "
                "there is no result yet."
            )
        if self.predictions_file:
            from unfading.evaluation.prediction_writing import write_predictions

            write_predictions(
                self.predictions_file,
                self.stream,
                self.test_rows,
                self.predictions,
                self.saved_scores,
            )
        scores = self.board.fields()
        warnings = [*self.stream.warnings, *scores.pop("warnings"), *self.warnings]
        more = dict(self.from_scores)
        if self.anytime:
            more["anytime"] = float(np.mean([score for _, score in self.anytime]))
        for name, curve in self.metric_curves.items():
            more |= {name: curve[-1], f"mean_{name}": curve.mean()}
            ahead = self.next_curves.get(name, curve[:0])
            if np.isfinite(ahead).any():
                more[f"next_{name}"] = float(np.nanmean(ahead))
        if undefined := [name for name, value in more.items() if not np.isfinite(value)]:
            warnings.append(f"Undefined on these test rows: {', '.join(undefined)}.")
        cost = {
            "train_seconds": self.seconds,
            "steps": steps,
            "stored_rows": None if stored_rows is None else stored_rows + self.granted_rows,
            "state_bytes": None if state_bytes is None else state_bytes + self.granted_bytes,
        }
        return replace(
            self.header,
            **scores | {"metrics": scores["metrics"] | plain(more)},
            cost=plain(cost),
            diagnostics=plain(self._with_scored_parents(dict(diagnostics or {}), warnings)),
            warnings=warnings,
            metric_curves=plain(self.metric_curves),
            anytime=plain(self.anytime),
        )

    def _log(self, step: int, **values: float) -> None:
        if self.callback:
            with self.paused():
                numbers = {name: float(value) for name, value in values.items()}
                self.callback(Event("training", self.stage, step, numbers))

    def _new_board(self) -> Scoreboard:
        stream = self.stream
        labels = (stream.labels.parents, stream.labels.classes) if stream.labels else ()
        return stream.kind.scoreboard(self.header.tasks, stream.outputs, *labels)

    def _ask(self, function: Predict, title: str, members: Array) -> Array:
        """A row for each of `test_rows`, of which only the `members` are asked for."""
        stream, asked = self.stream, mixed(np.unique(members), self.stage)
        outputs, name = stream.outputs[self.stage], f"{self.header.method}.{title}"
        are_labels = bool(stream.labels) and title == "predict"
        in_order = np.zeros((len(self.test_rows), outputs), bool if are_labels else float)
        pieces = len(asked) // ROWS_MADE_AT_ONCE + 1 if isinstance(stream.x, Rearranged) else 1
        for rows in np.array_split(asked, pieces):
            x = rows_of(stream.x, self.test_rows[rows])
            if title == "predict":
                in_order[rows] = predictions_from(function, x, outputs, stream.kind, name)
            else:
                in_order[rows] = scores_from(function, x, outputs, name)
        return in_order

    def _predictions(self, predict: Predict, scores: Predict | None, members: Array) -> Array:
        if self.floors is not None and self.stage >= 0:
            return self._ask(predict, "predict", members).clip(min=self.floors[self.stage])
        if not self.stream.tells_tasks:
            return self._ask(predict, "predict", members)
        if scores is None:
            raise InputError(f"scenario=task needs {self.header.method} to have a predict_scores.")
        return self._within_tasks(self._ask(scores, "predict_scores", members))

    def _within_tasks(self, scores: Array) -> Array:
        """Each test row's best class among its task's. No learner is told which task that is."""
        numbers, allowed = np.arange(scores.shape[1]), np.zeros(scores.shape, dtype=bool)
        for number, task in enumerate(self.stream.tasks[: self.stage + 1]):
            allowed[self.members[self.task_of == number]] |= np.isin(numbers, task.classes)
        return best_among(scores, allowed)

    def _record(self, board: Scoreboard, *arrays: Array) -> None:
        try:
            board.record(self.stage, *arrays)
        except OverflowError as error:
            raise LearnerError(f"{self.header.method} diverged: {error}.") from None

    def _final_scores(self, answers: Answers) -> dict[str, float]:
        if self.stream.tells_tasks or answers.scores is None:
            return {}
        found = {"auc": BUILT_IN["auc"](answers)}
        taught = [task.classes for task in self.stream]
        if len(taught) > 1 and sum(map(len, taught)) == len(answers.classes):
            is_right = self._within_tasks(answers.scores) & answers.truth
            found["task_accuracy"] = is_right.any(axis=1).mean()
        return found

    def _known_rows_of_next_task(self) -> Array:
        """Positions in `test_rows`. A row with a label that is still to come cannot be right."""
        stream, members = self.stream, self.members[self.task_of == self.stage + 1]
        if not stream.labels:
            return np.asarray(members)
        if stream.tells_tasks or not self._looks_ahead:
            return no_rows()
        now, later = np.split(stream.labels.sets, [stream.outputs[self.stage]], axis=1)
        known = members[np.asarray(now.any(1) & ~later.any(1))[stream.y[self.test_rows[members]]]]
        if 0 < len(known) < len(members) and NEXT_WARNING not in self.warnings:
            self.warnings.append(NEXT_WARNING)
        return np.asarray(known)

    def _score(
        self, predict: Predict, predict_scores: Predict | None, predict_proba: Predict | None
    ) -> None:
        stream, stage = self.stream, self.stage
        wanted = self.task_of <= (stage if stream.labels else len(stream))
        members = self.members[wanted]
        if not len(members):
            return
        ahead = self._known_rows_of_next_task()
        asked = np.append(members, ahead)
        truth = stream.truth(self.test_rows, stage)
        predictions = self._predictions(predict, predict_scores, asked)
        self._record(self.board, truth, predictions, members, self.task_of[wanted])
        if isinstance(self.board, LabelScoreboard):
            self.board.record_next(stage, truth[ahead], predictions[ahead])
        if self.predictions_file:
            self.predictions[stage] = np.packbits(predictions, 1) if stream.labels else predictions
        if stage < 0:
            return

        classes = stream.labels.classes[: stream.outputs[stage]] if stream.labels else ()
        scores = self._scores(predict_scores, asked)
        answers = Answers(
            truth, predictions, classes, scores, self._probabilities(predict_proba, asked)
        )
        if self.saves_scores and scores is not None:
            self.saved_scores[stage] = scores.astype(np.float32)
        if scores is not None and stream.kind is CLASS and stage == len(stream) - 1:
            self.from_scores = self._final_scores(answers)
        for name, metric in self.metrics.items():
            so_far = np.unique(self.members[self.task_of <= stage])
            self.metric_curves[name][stage] = metric(answers[so_far])
            if len(ahead) and name in self.next_curves:
                self.next_curves[name][stage + 1] = metric(answers[ahead])

    def _scores(self, predict_scores: Predict | None, members: Array) -> Array | None:
        needed_by = [f"The metric '{m.name}'" for m in self.metrics.values() if m.needs == "scores"]
        if self.saves_scores:
            needed_by.append("save_scores")
        if needed_by and predict_scores is None:
            raise InputError(f"{needed_by[0]} takes scores, so it needs a predict_scores.")
        is_final = self.stream.kind is CLASS and self.stage == len(self.stream) - 1
        if predict_scores is None or not (needed_by or is_final):
            return None
        try:
            return self._ask(predict_scores, "predict_scores", members)
        except Exception as error:  # a whole run must not be lost for its AUC
            if needed_by:
                raise
            self.from_scores = {"auc": np.nan}
            self.warnings.append(f"predict_scores failed: {type(error).__name__}: {error}")
            return None

    def _probabilities(self, predict_proba: Predict | None, members: Array) -> Array | None:
        needed_by = [name for name, each in self.metrics.items() if each.needs == "probabilities"]
        if not needed_by:
            return None
        if predict_proba is None:
            raise InputError(
                f"The metric '{needed_by[0]}' takes probabilities, so it needs a predict_proba."
            )
        return self._ask(predict_proba, "predict_proba", members)

    def _with_scored_parents(self, diagnostics: dict[str, Any], warnings: list[str]) -> Any:
        if (labels := self.stream.labels) and "parents" in diagnostics:
            found = np.asarray(diagnostics["parents"])
            is_list = found.shape == labels.parents.shape and found.dtype.kind == "i"
            if is_list and np.isin(found, np.arange(-1, len(found))).all():
                del diagnostics["parents"]
                diagnostics["hierarchy"] = score_hierarchy(found, labels.parents, labels.classes)
            else:
                warnings.append("`parents` is not scored: it needs an output or -1 for each class.")
        return diagnostics


def _floors(stream: Stream) -> Array | None:
    """After each task, 0 for each target that no training row so far has had below 0."""
    if stream.labels or not (stream.table or isinstance(stream.x, TableRows)):
        return None
    least = np.minimum.accumulate([stream.y[task.train].min(axis=0) for task in stream])
    return np.where(least >= 0, 0.0, -np.inf)


def check_stream(stream: object) -> None:
    if not isinstance(stream, Stream):
        raise InputError(f"A run needs a stream from unfading.streams, not {stream!r:.60}.")


def metrics_for(stream: Stream, metrics: Metrics | None) -> dict[str, Metric]:
    """The chosen metrics, checked against the stream, each with its direction."""
    classes = stream.labels.classes[: stream.outputs[-1]] if stream.labels else ()
    found = {}
    for name, metric in load_metrics(metrics).items():
        rows = np.concatenate([task.train for task in stream])
        truth = stream.truth(rows[:: len(rows) // 500 + 1], len(stream) - 1)
        metric = for_problem(metric, stream.kind, classes)
        found[name] = with_direction(metric, Answers(truth, truth, classes))
    return found


def label_of(name: str, settings: dict[str, Any]) -> str:
    return f"{name}:{spell(settings)}" if settings else name


def run_header(
    stream: Stream, name: str, seed: int, settings: dict[str, Any], upper_bound: bool
) -> Result:
    """What is known of a run before it has any scores."""
    return Result(
        stream=stream.name,
        method=name,
        seed=seed,
        stream_seed=stream.seed,
        label=label_of(name, settings),
        upper_bound=upper_bound,
        pretrained=stream.pretrained,
        stream_label=stream.name,
        stream_settings=stream.settings,
        method_settings=plain(settings),
        tasks=[task.name for task in stream],
        score=stream.kind.scoreboard.score,
        kind=stream.kind.name,
        provenance={
            "version": library_versions()["unfading"],
            "results_version": RESULTS_VERSION,
            "unfading_code": own_code(),
            "data": stream.fingerprint,
            "libraries": dict(library_versions()),
            "origin": stream.origin,
        },
    )


@cache
def library_versions() -> dict[str, str]:
    names = ("unfading", "numpy", "scipy", "torch", "numba", "scikit-learn")
    return {name: metadata.version(name) for name in names}
