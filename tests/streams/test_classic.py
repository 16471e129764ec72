"""The standard benchmarks, the three scenarios, and arrays from a file."""

import gzip
import shutil
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from pytest import approx

import unfading
from helpers import small_classes, small_labels, timeless, write_images
from unfading import InputError, evaluate, learners, streams
from unfading.networks.bodies import resnet18
from unfading.readers import download
from unfading.readers.images import mnist
from unfading.streams.benchmarks.mnist import rotation


def idx(values):
    shape = np.array(values.shape, ">u4").tobytes()
    return bytes([0, 0, 8, values.ndim]) + shape + values.astype(np.uint8).tobytes()


@pytest.fixture
def digits(tmp_path):
    """Digit d is a bright row 2d, in noise."""
    rng, folder = np.random.default_rng(0), tmp_path / "MNIST/raw"
    folder.mkdir(parents=True)
    for split, rows in (("train", 200), ("t10k", 50)):
        x, y = rng.integers(0, 60, (rows, 28, 28)), np.arange(rows) % 10
        x[np.arange(rows), 2 * y] = 255
        (folder / f"{split}-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(x)))
        (folder / f"{split}-labels.idx1-ubyte").write_bytes(idx(y))
    return tmp_path


def classes_by_task(stream):
    return [task["classes"] for task in stream.describe()["tasks"]]


def test_split_mnist_has_the_published_tasks_and_pixels(digits):
    stream = streams.load("split-mnist", data=digits)
    assert classes_by_task(stream) == [[str(d), str(d + 1)] for d in range(0, 10, 2)]
    assert (
        stream.x.shape == (250, 784)
        and stream.x.max() == 1
        and "200 training" in stream.warnings[0]
    )
    padded = streams.load("split-mnist", data=digits, padding=2, normalize=[0.1, 0.5], train_rows=7)
    inner = padded.x.reshape(-1, 32, 32)[:, 2:-2, 2:-2].reshape(250, -1)
    assert inner == approx((stream.x - 0.1) / 0.5, abs=1e-6) and padded.x[0, 0] == approx(-0.2)
    assert [len(task.train) for task in padded] == [7] * 5
    uneven = streams.load("split-mnist", data=digits, tasks=3, first_classes=6, order=7)
    assert list(uneven.labels.classes) == list(map(str, np.random.RandomState(7).permutation(10)))
    assert [len(each) for each in classes_by_task(uneven)] == [6, 2, 2]


def test_each_method_takes_its_published_settings_for_its_store(digits):
    def settings(method, stream="split-mnist"):
        learner = learners.make(method)
        learner.bind(streams.load(stream, data=digits).spec(), 0)
        return learner.settings

    er, der = settings("replay:total=500"), settings("der:total=200")
    assert (er.lr, er.batch_size, er.reservoir, er.outputs) == (0.1, 10, True, "all")
    assert (der.lr, der.alpha, der.beta, der.replay_batch) == (0.03, 0.2, 1, 128)
    assert settings("replay:total=200").lr == 0.01 and not settings("replay:keep=5").reservoir
    assert settings("der", "rotated-mnist").beta == 1 and settings("ewc+replay").online


@pytest.mark.parametrize("name", ["permuted-mnist", "rotated-mnist"])
def test_rearranged_streams_hold_the_images_once(digits, name):
    plain = streams.load("split-mnist", data=digits).x
    streams.load(name, data=digits)
    tracemalloc.start()
    stream = streams.load(name, data=digits)
    assert tracemalloc.get_traced_memory()[1] < 2 * plain.nbytes and len(stream) == 20
    tracemalloc.stop()
    first, second = (stream.lesson(stage) for stage in (0, 7))
    assert (first.y == second.y).all() and first.y.argmax(axis=1).tolist() == [*range(10)] * 20
    sources = stream.x.sources[7]
    assert (second.x == np.where(sources < 0, 0, plain[:200, sources])).all()
    assert (first.x != second.x).any() and stream.fingerprint != streams.load(
        name, 1, data=digits
    ).fingerprint
    cut = stream.for_tuning()
    assert not {*cut[0].train % 250} & {*cut[7].test % 250} and len(cut[7].test) == 40
    apart = streams.load(name, data=digits, tasks=3, scenario="class")
    assert apart.outputs == [10, 20, 30] and evaluate(learners.NCM(), apart).metrics["la"] > 0.9


def test_a_saved_learner_keeps_a_setting_that_the_stream_would_change(digits):
    stream, learner = streams.load("split-mnist", data=digits), learners.Replay(reservoir=False)
    evaluate(learner, stream)
    loaded = unfading.load_learner(unfading.save_learner(learner, "saved"))
    assert (
        not loaded.settings.reservoir
        and (loaded.predict(stream.x) == learner.predict(stream.x)).all()
    )


def test_a_quarter_turn_is_anticlockwise_and_corners_are_black():
    assert (rotation(4, 90) == np.rot90(np.arange(16).reshape(4, 4)).ravel()).all()
    assert rotation(28, 45)[[0, 27, -1]].tolist() == [-1] * 3


def test_the_task_scenario_masks_in_the_evaluator_and_equals_the_class_runs_metric():
    naive = learners.Naive(steps=30, loss="cross_entropy")
    by_class, stream = evaluate(naive, small_classes()), small_classes(scenario="task")
    by_task, rows = evaluate(naive, stream), np.concatenate([task.test for task in stream])
    pairs = naive.predict_scores(stream.x[rows]).reshape(-1, 3, 2)
    expected = np.mean(
        pairs[np.arange(len(rows)), stream.y[rows] // 2].argmax(1) == stream.y[rows] % 2
    )
    assert by_task.metrics["acc"] == approx(expected) == by_class.metrics["task_accuracy"]
    assert expected > by_class.metrics["acc"] + 0.1
    assert by_task.provenance["data"] != by_class.provenance["data"]
    bench = unfading.Evaluator(stream)
    with pytest.raises(InputError, match="predict_scores"):
        bench.test(naive.predict) if next(bench.lessons()) else None


def test_the_domain_scenario_merges_classes_by_their_place():
    stream = small_classes(scenario="domain")
    assert stream.labels.classes == ("0/2/4", "1/3/5") and stream.outputs == [2, 2, 2]
    assert (stream.lesson(2).y == small_classes().lesson(2).y[:, 4:]).all()
    with pytest.raises(InputError, match="equally many"):
        streams.from_arrays(range(30), list("abc") * 10, [0, 0, 1] * 10, scenario="domain")
    with pytest.raises(InputError, match="one class a row"):
        streams.from_arrays(range(30), ["a|b", "a"] * 15, [0] * 30, scenario="task")


def test_scenarios_reach_tables_and_image_folders():
    table = {"x": np.arange(80.0), "y": np.arange(80) % 4}
    assert streams.from_table(table, target="y", classes_per_task=2, scenario="task").tells_tasks
    write_images(Path("photos"), {str(i): (60 * i, 0, 0) for i in range(4)})
    assert streams.load("photos", classes_per_task=2, scenario="domain").outputs == [2, 2]


@pytest.mark.parametrize("trainer", ["fused", "torch"])
def test_scoring_every_n_steps_sees_the_model_of_that_step_and_changes_nothing(trainer):
    def run(steps, **options):
        learner = learners.Replay(
            steps=steps, loss="cross_entropy", trainer=trainer, reservoir=True
        )
        return evaluate(learner, small_classes(), **options)

    result = run(10, score_every=4)
    steps, scores = zip(*result.anytime, strict=True)
    assert steps == (4, 8, 12, 16, 20, 24, 28) and scores[4] == result.curve[1]
    assert scores[0] == run(4).curve[0] and result.metrics.pop("anytime") == approx(np.mean(scores))
    assert timeless(replace(result, anytime=[])) == timeless(run(10))
    assert "no anytime score" in evaluate(learners.NCM(), small_labels(), score_every=4).warnings[0]


def test_arrays_come_from_a_file(cli):
    x, y = np.random.default_rng(0).normal(size=(60, 3)), np.arange(60) % 4
    np.savez("keras.npz", x_train=x[:40], y_train=y[:40], x_test=x[40:], y_test=y[40:])
    expected = streams.from_arrays(x[:40], y[:40], test=(x[40:], y[40:]), classes_per_task=2)
    assert (
        cli("describe keras.npz --set classes_per_task=2 --json").json["fingerprint"]
        == expected.fingerprint
    )
    np.savez("odd.npz", x=x, y=y, tasks=y)
    assert cli("describe odd.npz").is_refusal("holds x, y, tasks", "may hold")
    np.savez("objects.npz", x=x, y=y.astype(object))
    assert cli("describe objects.npz").is_refusal("astype(str)")
    Path("cut.npz").write_bytes(Path("keras.npz").read_bytes()[:900])
    assert cli("describe cut.npz").is_refusal("cut.npz")


def test_damaged_or_mistaken_files_are_named(cli, digits):
    assert cli("describe split-mnist --set tasks=3 --data", digits).is_refusal("split evenly")
    labels = digits / "MNIST/raw/train-labels.idx1-ubyte"
    labels.write_bytes(idx(np.r_[mnist.FASHION.first_labels, np.arange(192) % 10]))
    assert cli("describe split-mnist --data", labels.parent).is_refusal("holds Fashion-MNIST")
    labels.write_bytes(labels.read_bytes()[:-1])
    assert cli("describe split-mnist --data", labels.parent).is_refusal(labels.name, "cut short")
    assert cli("describe split-mnist --data nowhere").is_refusal("train-images-idx3-ubyte")


def test_a_downloaded_archive_is_unpacked_once(monkeypatch):
    write_images(Path("source/train"), {"a": (0, 0, 0)}, count=1)
    archives = [Path(shutil.make_archive("tiny", "zip", "source"))]
    download.writable_folder(download.cache_folder("tiny"))
    monkeypatch.setattr(download, "download", lambda *arguments: archives.pop())
    for _ in range(2):
        assert (download.download_unzipped("url", "sum", "tiny") / "train/a/0.png").is_file()


def test_resnet18_has_the_usual_weights_for_32_pixels():
    body = resnet18()
    assert sum(each.numel() for each in body.parameters()) + 512 * 10 + 10 == 11_173_962
    assert body[:-2](torch.zeros(2, 3, 32, 32)).shape == (2, 512, 4, 4)


def test_real_split_mnist_gives_the_published_er(data):
    stream = streams.load("split-mnist", data=data / "mnist")
    metrics = evaluate(learners.make("replay:total=500"), stream).metrics
    assert metrics["acc"] == approx(0.8612, abs=0.05) and metrics["task_accuracy"] > 0.98
    assert not stream.warnings and len(stream[0].train) == 12_665
