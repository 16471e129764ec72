"""The public loop, class scores, users' own metrics, and watching a run."""

import runpy
import time
from dataclasses import replace

import numpy as np
import pytest
import torch
from pytest import approx
from sklearn import metrics as oracle
from sklearn.linear_model import LogisticRegression, SGDClassifier
from threadpoolctl import threadpool_limits
from torch.utils.data import DataLoader

import unfading
from helpers import ON_LABELS, ROOT, small_labels, small_values, timeless, write_images
from unfading import Checkpoint, Evaluator, InputError, evaluate, learners, streams
from unfading.streams.presets import preset_named


def overlapping_classes():
    y = np.repeat(np.arange(4), [90, 30, 60, 40])
    x = np.eye(4)[y] + np.random.default_rng(0).normal(0, 0.6, (len(y), 4))
    return streams.from_arrays(x, np.array(list("abcd"))[y], y // 2, test_share=0.4)


@pytest.mark.parametrize(
    ("method", "stream"),
    [
        ("replay:steps=9", small_values),
        ("unmix:features=9", small_labels),
        ("joint:steps=9,at_once=true", small_labels),
        ("ncm", overlapping_classes),
    ],
)
def test_an_own_loop_gives_the_result_of_evaluate(method, stream):
    expected, learner = evaluate(learners.make(method), stream()), learners.make(method)
    learner.start(stream().spec(), 0)
    bench = Evaluator(stream(), learner.name, settings=learner.given, privilege=learner.privilege)
    if not stream().labels:
        bench.test(learner.predict)
    with threadpool_limits(1):  # as in evaluate: the threads decide the order of sums
        for lesson in bench.lessons():
            learner.learn(lesson)
            scores = bench.test(learner.predict, learner.predict_scores)
    result = bench.result(
        steps=learner.steps,
        stored_rows=learner.stored_rows,
        state_bytes=learner.state().nbytes,
        diagnostics=learner.diagnostics(),
    )
    # Only evaluate knows a learner's default settings, and its hardware.
    known = ("method_settings", "setting_sources", "provenance")
    own = replace(result, **{name: getattr(expected, name) for name in known})
    assert timeless(own) == timeless(expected) and scores["score"] == expected.curve[-1]
    assert result.provenance.items() <= expected.provenance.items()


def test_the_example_learns_and_writes_a_report(tmp_path):
    result = runpy.run_path(str(ROOT / "examples/own_loop.py"))["result"]
    assert result.curve[0] > 0.9 and result.metrics["bwt"] < -0.3
    assert "my loop" in (tmp_path / "results/own-loop/report.html").read_text()


def test_testing_twice_or_never_is_an_error():
    def nothing(x):
        return np.zeros((len(x), lesson.y.shape[1]), dtype=bool)

    bench = Evaluator(small_labels())
    with pytest.raises(InputError, match="no lesson to test"):
        bench.test(nothing)
    lessons = bench.lessons()
    lesson = next(lessons)
    bench.test(nothing)
    with pytest.raises(InputError, match="no lesson to test"):
        bench.test(nothing)
    with pytest.raises(InputError, match="Only 1 of 4"):
        bench.result()
    next(lessons)
    with pytest.raises(InputError, match="Task 1 was not tested"):
        next(lessons)


def test_only_the_time_between_a_lesson_and_its_test_is_training(monkeypatch):
    clock = [1.0]
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])

    def slow(x):
        clock[0] += 100
        return np.zeros(len(x))

    bench = Evaluator(small_values())
    for _ in bench.lessons():
        clock[0] += 2
        with bench.paused():
            clock[0] += 50
            bench.test(slow)
        clock[0] += 10
    assert bench.result().cost["train_seconds"] == 8


def test_a_data_set_gives_images_as_the_recipe_has_them(tmp_path):
    x = np.random.default_rng(0).integers(1, 256, (20, 8, 8, 3), dtype=np.uint8)
    stream = streams.from_arrays(x, list("ab" * 10), [0] * 20)
    lesson = replace(stream, preset=preset_named("cifar")).lesson(0)
    scaled = (lesson.x / 255 - [0.5071, 0.4866, 0.4409]) / [0.2009, 0.1984, 0.2023]
    (plain,) = lesson.batches(lesson.x)
    np.testing.assert_allclose(plain.permute(0, 2, 3, 1), scaled, atol=1e-5)

    def epoch(seed):
        torch.manual_seed(seed)
        ((inputs, targets),) = DataLoader(lesson.dataset(), batch_size=16)
        assert inputs.shape == plain.shape and targets.equal(torch.tensor(lesson.y).float())
        return inputs

    assert epoch(0).equal(epoch(0)) and not epoch(0).equal(epoch(1))
    assert epoch(0)[:, 0].min().item() == approx(-0.5071 / 0.2009)  # the padding is black
    write_images(tmp_path / "photos", {"red": (200, 0, 0), "blue": (0, 0, 200)})
    assert streams.from_images("photos").lesson(0).dataset()[3][0].shape == (3, 32, 32)


@pytest.mark.parametrize("method", ON_LABELS)
def test_every_label_learners_scores_explain_its_predictions(method):
    stream, learner = small_labels(), learners.make(method)
    evaluate(learner, stream)
    scores, predicted = learner.predict_scores(stream.x), learner.predict(stream.x)
    assert scores.shape == predicted.shape and np.isfinite(scores).all()
    if "hcv" not in method or method.startswith("ncm"):  # HCV repairs the sets afterwards
        np.testing.assert_array_equal(scores > 0, predicted)


@pytest.mark.parametrize(
    "method",
    [
        "unmix",
        "lineage",
        "replay:steps=30,loss=cross_entropy",
        LogisticRegression(),
        SGDClassifier(),
    ],
)
def test_plain_classification_is_scored_as_scikit_learn_does(method):
    stream = overlapping_classes()
    learner = learners.make(method) if isinstance(method, str) else learners.Estimator(method)
    result, rows = evaluate(learner, stream), np.concatenate([task.test for task in stream])
    truth, given = stream.truth(rows, 1).argmax(axis=1), learner.predict(stream.x[rows]).argmax(1)
    expected = {
        "acc": oracle.accuracy_score(truth, given),
        "balanced_accuracy": oracle.balanced_accuracy_score(truth, given),
        "macro_f1": oracle.f1_score(truth, given, average="macro"),
        "auc": oracle.roc_auc_score(np.eye(4)[truth], learner.predict_scores(stream.x[rows])),
    }
    assert {name: result.metrics[name] for name in expected} == approx(expected)
    recall = dict(zip("abcd", oracle.recall_score(truth, given, average=None), strict=True))
    assert result.label_scores["class_recall"] == approx(recall) and result.metrics["auc"] > 0.6
    assert (result.kind, result.score) == ("class", "pw_js")


def test_scores_that_fail_or_no_longer_explain_predict_give_no_auc():
    class Other(learners.NCM):
        def predict(self, x):
            return super().predict(-x)

    class Broken(learners.NCM):
        def predict_scores(self, x):
            return np.zeros(3)

    assert "auc" not in evaluate(Other(), overlapping_classes()).metrics
    broken = evaluate(Broken(), overlapping_classes())
    assert broken.metrics["auc"] is None and "predict_scores failed" in broken.warnings[0]


def test_only_an_accuracy_is_called_one(tmp_path):
    def page(method):
        result = evaluate(learners.make(method), overlapping_classes())
        return result, unfading.write_report([result], "out").read_text()

    _, plain = page("ncm")
    assert "final accuracy" in plain and "class's recall" in plain and "errors are" not in plain
    several, mixed = page("replay:steps=90,decision=threshold")
    assert "final pw-JS" in mixed and "decision=top" in several.warnings[0]


def test_own_metrics_get_what_scikit_learns_expect():
    stream, learner = small_values(), learners.Ridge(features=60)
    own = {"mae": oracle.mean_absolute_error, "pooled": unfading.metrics.r2}
    result = evaluate(learner, stream, metrics=own)
    rows = np.concatenate([task.test for task in stream])
    errors = learner.predict(stream.x[rows]) - stream.y[rows]
    assert result.metrics["mae"] == approx(np.abs(errors).mean())
    assert result.metrics["mean_mae"] == approx(np.mean(result.metric_curves["mae"]))
    assert result.metric_curves["pooled"][0] == approx(result.curve[0])

    def top_one(truth, predictions, scores):
        return np.mean(np.array(list("abcd"))[scores.argmax(axis=1)] == truth)

    own = {"mean_right": oracle.accuracy_score, "top": top_one}
    stream = overlapping_classes()
    stream = replace(stream, labels=replace(stream.labels, classes=tuple("badc")))
    result = evaluate(learners.NCM(), stream, metrics=own)
    assert result.metric_curves == {"mean_right": approx(result.curve), "top": approx(result.curve)}


@pytest.mark.parametrize(
    ("metrics", "words"),
    [
        ({"acc": max}, "taken"),
        ({"mine": 3}, "must be a function"),
        ({"mine": lambda truth, predictions: 1 / 0}, "'mine' failed: ZeroDivisionError"),
        ({"mine": lambda truth, predictions, scores: 0}, "needs a predict_scores"),
    ],
)
def test_a_faulty_metric_is_named(metrics, words):
    with pytest.raises(InputError, match=words):
        evaluate(learners.Naive(steps=1), small_values(), metrics=metrics)


def test_own_metrics_survive_a_resume():
    def run(**options):
        own = {"mae": oracle.mean_absolute_error}
        return evaluate(learners.Naive(steps=3), small_values(), metrics=own, **options)

    def stop(task, done):
        if task == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(checkpoint=Checkpoint("saved"), on_progress=stop)
    events = []
    resumed = run(checkpoint=Checkpoint("saved"), callback=events.append)
    assert (events[0].task, events[0].step) == (2, 6) and timeless(resumed) == timeless(run())


def test_a_callback_gets_each_steps_loss_and_rate_and_each_tasks_scores():
    stream, heard = small_values(tasks=2), {"fused": [], "torch": []}
    for trainer, events in heard.items():
        learner = learners.Naive(epochs=2, batch_size=48, schedule="cosine", trainer=trainer)
        result = evaluate(learner, stream, callback=events.append)
    assert [(e.what[0], e.task, e.step) for e in events] == [
        ("t", 0, 0), ("t", 0, 1), ("s", 0, 0), ("t", 1, 2), ("t", 1, 3), ("s", 1, 1),
    ]  # fmt: skip
    learner = learners.Naive()
    learner.start(stream.spec("cpu"), 0)
    lesson = stream.lesson(0)
    untrained = np.mean((learner.predict(lesson.x) - lesson.y) ** 2)
    assert events[0].values == approx({"loss": untrained, "rate": 1e-3}, rel=1e-5)
    assert events[1].values["rate"] == approx(5e-4)
    assert list(events[-1].values.values()) == [result.curve[1], *result.matrix[1]]
    assert [e.values for e in heard["fused"]] == [approx(e.values, rel=1e-3) for e in events]
