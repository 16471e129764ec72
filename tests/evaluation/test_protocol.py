"""The contract, and what `evaluate` guarantees."""

import json
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from pytest import approx
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, SGDClassifier, SGDRegressor
from sklearn.naive_bayes import GaussianNB
from torch import nn

from helpers import (
    EVERY_CASE,
    ROOT,
    small_classes,
    small_labels,
    small_values,
    timeless,
)
from unfading import (
    Checkpoint,
    InputError,
    Learner,
    LearnerError,
    check_learner,
    evaluate,
    learners,
    streams,
)
from unfading.learners.registry import METHODS, method_class
from unfading.networks.recipes import Recipe


class Mean(Learner):
    targets = ("values",)

    def __init__(self, shift=0.0):
        self.shift, self.seen = shift, [0.0]

    def learn(self, lesson):
        self.seen.append(float(lesson.y.mean()))

    def predict(self, x):
        return np.full(len(x), np.mean(self.seen) + self.shift)


def test_the_cases_cover_every_method():
    assert {text.partition(":")[0] for text, _ in EVERY_CASE} >= set(METHODS)


@pytest.mark.parametrize(("method", "stream"), EVERY_CASE)
def test_every_method_keeps_the_contract(method, stream):
    learner = learners.make(method)
    held = [rule for rule in check_learner(learner, stream()) if "not tested" not in rule]
    assert len(held) == (5 if isinstance(learner.settings, Recipe) else 4)


@pytest.mark.parametrize(
    "estimator",
    [SGDRegressor(), LinearRegression(), SGDClassifier(), GaussianNB(), RandomForestClassifier(3)],
)
def test_estimators_keep_the_contract(estimator):
    assert len(check_learner(estimator)) == 5


def test_a_refitted_estimator_scores_as_scikit_learn_does():
    stream = small_values()
    rows = np.concatenate([task.train for task in stream])
    fitted = LinearRegression().fit(stream.x[rows], stream.y[rows, 0])
    result = evaluate(LinearRegression(), stream)
    assert result.matrix[-1] == approx(
        [fitted.score(stream.x[t.test], stream.y[t.test, 0]) for t in stream]
    )
    assert result.upper_bound and result.cost["stored_rows"] == len(rows)


class Unseeded(Mean):
    def learn(self, lesson):
        self.seen.append(np.random.default_rng().random())


class Counting(Mean):
    def predict(self, x):
        self.seen.append(0.0)
        return np.zeros(len(x))


class Centring(Mean):
    def predict(self, x):
        return x[:, 0] - x[:, 0].mean()


class Forgetful(Mean):
    transient = ("seen",)


@pytest.mark.parametrize(
    ("learner", "rule"),
    [
        (Unseeded, "seed repeats"),
        (Counting, "changes nothing"),
        (Centring, "grouping"),
        (Forgetful, "saved state"),
    ],
)
def test_check_learner_names_the_broken_rule(learner, rule):
    with pytest.raises(LearnerError, match=rule):
        check_learner(learner())


class CountsItsPlans(learners.Naive):
    """Its `plan` changes its state, so it goes wrong only when resumed within a task."""

    plans = 0

    def plan(self, lesson):
        self.plans += 1
        return self.amended(
            super().plan(lesson), rows=learners.Rows(lesson.x, lesson.y * self.plans)
        )


@pytest.mark.parametrize("length", [{"steps": 3}, {"epochs": 1}])
def test_check_learner_resumes_within_a_task_that_is_too_short_to_pause(length):
    with pytest.raises(LearnerError, match="within a task"):
        check_learner(CountsItsPlans(**length), small_values())


def test_a_rule_that_could_not_be_tried_is_not_reported_as_holding():
    assert check_learner(Mean())[-1].startswith("not tested: state saved within a task")


def test_an_own_learner_starts_afresh_and_is_recorded():
    learner = Mean(0.5)
    first, second = (evaluate(learner, small_values()) for _ in range(2))
    assert timeless(first) == timeless(second)
    assert (first.label, first.method_settings) == ("Mean:shift=0.5", {"shift": 0.5})
    assert first.cost["stored_rows"] is None and "unknown" in first.warnings[0]
    assert check_learner(Mean())


@pytest.mark.parametrize(
    "method", ["naive", "ewc", "si", "mas", "lwf", "replay", "der", "agem", "joint"]
)
def test_an_own_module_works_with_every_gradient_method(method):
    network = nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.Dropout(0.2), nn.Linear(8, 1))
    before = network[0].weight.clone()
    assert check_learner(learners.make(method, network=network, steps=4), small_values(tasks=2))
    assert network[0].weight.equal(before)
    body = learners.make(method, network=lambda spec: nn.Linear(spec.input_shape[0], 5), epochs=1)
    assert evaluate(body, small_labels()).provenance["trainer"] == "torch"


REFUSED = dict.fromkeys(
    ("icarl-cnn", "icarl-norm", "lucir", "ncm", "ranpac", "fecam", "unmix", "lineage"),
    (small_values,),
) | {"ridge": (small_labels,), "boosting": (small_labels,)}
REFUSED |= dict.fromkeys(("er-ace", "icarl", "bic", "wa"), (small_values, small_labels))


@pytest.mark.parametrize("stream", [small_values, small_classes, small_labels])
@pytest.mark.parametrize("method", sorted(METHODS))
def test_each_method_learns_each_kind_or_refuses_it_by_name(method, stream):
    quick = {"steps": 40, "lr": 0.01, "features": 200, "trees": 30}
    known = method_class(method).Settings.model_fields
    if method == "boosting":
        del quick["lr"]
    learner = learners.make(method, **{key: quick[key] for key in quick.keys() & known})
    if stream in REFUSED.get(method, ()):
        with pytest.raises(InputError, match=method):
            evaluate(learner, stream())
    else:  # an untrained model scores about 0 on numbers, and by chance on labels
        assert evaluate(learner, replace(stream(), tasks=stream().tasks[:2])).curve[0] > (
            0.1 if stream is small_values else 0.7
        )


def test_flat_and_column_targets_agree():
    x, task = np.linspace(0, 1, 60), np.arange(60) // 30
    flat, column = (
        evaluate(learners.Naive(steps=9), streams.from_arrays(x, y, task))
        for y in (x**2, np.c_[x**2])
    )
    assert flat.matrix == column.matrix


@pytest.mark.parametrize(
    ("stream", "answer", "message"),
    [
        (small_values, lambda n: np.zeros((1, n)), "shape"),
        (small_values, lambda n: np.full(n, np.nan), "diverged"),
        (small_labels, lambda n: np.full((n, 1), 0.7), "True or False"),
    ],
)
def test_bad_predictions_are_never_scored(stream, answer, message):
    class Bad(Learner):
        def learn(self, lesson):
            pass

        def predict(self, x):
            return answer(len(x))

    with pytest.raises(LearnerError, match=message):
        evaluate(Bad(), stream())


@pytest.mark.parametrize("method", ["replay:steps=9", "ridge:features=100"])
def test_test_rows_and_later_tasks_do_not_reach_the_state(method):
    def state_after_two_tasks(stream):
        learner, states = learners.make(method), {}
        evaluate(
            learner, stream, on_progress=lambda task, _: states.update({task: learner.state()})
        )
        return states[1].fingerprint()

    stream = small_values()
    x = stream.x + 1
    for task in stream.tasks[:2]:
        x[task.train] = stream.x[task.train]
    assert state_after_two_tasks(stream) == state_after_two_tasks(
        replace(stream, x=x, tasks=stream.tasks[:3])
    )


def test_a_learner_cannot_change_the_stream_or_tell_tasks_by_order():
    class Vandal(Mean):
        def learn(self, lesson):
            lesson.x[:] = lesson.y[:] = 0

        def predict(self, x):
            self.order = x[:, 0].copy()
            return super().predict(x)

    task = np.arange(200) // 50
    stream, learner = streams.from_arrays(task, np.arange(200), task), Vandal()
    evaluate(learner, stream)
    np.testing.assert_array_equal(stream.x[:, 0], task)
    assert np.count_nonzero(np.diff(learner.order)) > 15


def test_a_growing_truth_is_not_forgetting():
    class OnlyTheFirstClass(Learner):
        def learn(self, lesson):
            self.outputs = lesson.y.shape[1]

        def predict(self, x):
            return np.tile(np.arange(self.outputs) == 0, (len(x), 1))

    result = evaluate(OnlyTheFirstClass(), small_labels())
    assert (result.matrix[0][0], result.matrix[-1][0], result.matrix[0][1]) == (1, 0.5, None)
    assert result.metrics["bwt"] == result.metrics["forgetting"] == 0
    assert result.metrics["acc"] == approx(2 * 0.5 / 5)
    assert result.baseline is result.metrics["fwt"] is None


def test_a_constant_target_is_null_with_a_warning():
    stream = streams.from_arrays(
        np.arange(40), np.r_[np.ones(20), np.arange(20)], ["flat"] * 20 + ["b"] * 20
    )
    result = evaluate(Mean(), stream)
    assert result.matrix[1][0] is result.metrics["bwt"] is None
    assert any("flat" in warning and "constant" in warning for warning in result.warnings)
    assert json.dumps(result.to_dict(), allow_nan=False)


def stop_at(task, share=0.0):
    def on_progress(now, done):
        if (now, done) >= (task, share):
            raise KeyboardInterrupt

    return on_progress


WHOLE_AND_RESUMED = """
import json, sys
sys.path.insert(0, sys.argv[1])
from helpers import *
from unfading import Checkpoint, evaluate, learners
out = {}
for number, (method, stream) in enumerate(EVERY_CASE):
    loaded, tasks = [], []
    whole = evaluate(learners.make(method), stream(),
                     on_progress=lambda *_: loaded.append({*sys.modules}))
    resumed = evaluate(learners.make(method), stream(), checkpoint=Checkpoint(sys.argv[2]),
                       on_progress=lambda task, done: tasks.append(task))
    out[f"{number} {method}"] = {
        "whole": timeless(whole), "resumed": timeless(resumed), "first_task": tasks[0],
        "late_imports": sorted(loaded[-1] - loaded[0]),
    }
print(json.dumps(out))
"""


def test_in_a_new_process_every_method_resumes_and_no_training_time_includes_an_import(tmp_path):
    for method, stream in EVERY_CASE:
        with pytest.raises(KeyboardInterrupt):
            evaluate(
                learners.make(method),
                stream(),
                checkpoint=Checkpoint("saved", every=0),
                on_progress=stop_at(2, 0.4),
            )
    command = [sys.executable, "-c", WHOLE_AND_RESUMED, ROOT / "tests", "saved"]
    runs = json.loads(subprocess.check_output(command))
    assert len(runs) == len(EVERY_CASE)
    for case, run in runs.items():
        assert run["first_task"] >= 2 and run["resumed"] == run["whole"], case
        assert run["late_imports"] == [], case
    assert not list((tmp_path / "saved").iterdir())


@pytest.mark.parametrize("change", [{"lr": 0.01}, {"noise": 0.2}, {"seed": 1}])
def test_other_data_or_settings_never_resume(change):
    def run(on_progress, lr=0.001, noise=0.1, seed=0):
        learner, stream = learners.Naive(steps=3, lr=lr), small_values(noise=noise)
        evaluate(
            learner, stream, seed=seed, checkpoint=Checkpoint("saved"), on_progress=on_progress
        )

    with pytest.raises(KeyboardInterrupt):
        run(stop_at(2))
    tasks = []
    run(lambda task, done: tasks.append(task), **change)
    assert tasks[0] == 0


def test_a_failed_write_leaves_the_last_checkpoint_whole(monkeypatch):
    def run(on_progress):
        return evaluate(
            learners.SI(steps=3),
            small_values(),
            checkpoint=Checkpoint("saved", every=0),
            on_progress=on_progress,
        )

    def fill_the_disk(path, content):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    with pytest.raises(KeyboardInterrupt):
        run(stop_at(1))
    with (
        monkeypatch.context() as patch,
        pytest.warns(UserWarning, match="No space"),
        pytest.raises(KeyboardInterrupt),
    ):
        patch.setattr("pathlib.Path.write_bytes", fill_the_disk)
        run(stop_at(3))
    tasks = []
    assert (
        run(lambda task, done: tasks.append(task)).matrix
        == evaluate(learners.SI(steps=3), small_values()).matrix
    )
    assert tasks[0] == 1


def test_a_run_uses_one_thread_and_hands_back_the_process():
    import torch
    from threadpoolctl import threadpool_info

    np.random.seed(5)
    before, seen = torch.get_num_threads(), set()
    evaluate(
        learners.Naive(steps=1),
        small_values(),
        on_progress=lambda *_: seen.update(p["num_threads"] for p in threadpool_info()),
    )
    assert seen == {1} and torch.get_num_threads() == before
    assert np.random.random() == np.random.RandomState(5).random()


class SlowToCopy(Mean):
    """On a clock of its own, a copy takes a second, and an epoch takes `epoch` seconds."""

    def __init__(self, clock, epoch):
        super().__init__()
        self.tick = lambda seconds: clock.append(clock[-1] + seconds)
        self.epoch, self.copies = epoch, 0

    transient = ("tick",)

    def learn(self, lesson):
        for done in range(1, 11):
            self.tick(self.epoch)
            lesson.checkpoint(done / 11)

    def state(self):
        self.tick(1)
        self.copies += 1
        return super().state()


# Two tasks of 10 epochs. The first epoch, the first task and the cost take one copy each.
@pytest.mark.parametrize(
    ("epoch", "every", "copies"), [(1, 1e9, 3), (25, 1e9, 7), (100, 1e9, 22), (1, 0, 22)]
)
def test_the_state_is_copied_when_a_write_is_due_or_copying_is_cheap(
    epoch, every, copies, monkeypatch
):
    clock = [0.0]
    for module in ("unfading.evaluation.evaluate", "unfading.store.checkpoint"):
        monkeypatch.setattr(
            sys.modules[module], "time", SimpleNamespace(monotonic=lambda: clock[-1])
        )
    learner = SlowToCopy(clock, epoch)
    evaluate(learner, small_values(tasks=2), checkpoint=Checkpoint("saved", every))
    assert learner.copies == copies
