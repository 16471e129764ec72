"""Split CIFAR-10, folders cut into tasks, and streams that are shrunk or stop early."""

import io
import pickle
import tarfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from PIL import Image

from helpers import small_labels, small_values, write_images
from unfading import InputError, streams
from unfading.features.backbone import Backbone
from unfading.readers.images.cifar import CIFAR10
from unfading.streams import image_inputs
from unfading.streams.class_splits import task_sizes

PIXELS = np.random.default_rng(0).integers(0, 256, (70, 32, 32, 3), dtype=np.uint8)
NAMES = CIFAR10.classes()


@pytest.fixture
def cifar10(tmp_path):
    """Row i is of class i % 10. The last 20 rows are the test set."""
    parts = {"batches.meta": {"label_names": NAMES}}
    for name, pixels in zip(CIFAR10.parts, np.split(PIXELS, range(10, 60, 10)), strict=False):
        data = pixels.transpose(0, 3, 1, 2).reshape(len(pixels), -1)
        parts[name] = {"data": data, "labels": [i % 10 for i in range(len(pixels))]}
    with tarfile.open(tmp_path / CIFAR10.archive, "w:gz") as packed:
        for name, content in parts.items():
            member = tarfile.TarInfo(f"cifar-10-batches-py/{name}")
            member.size = len(content := pickle.dumps(content, 2))
            packed.addfile(member, io.BytesIO(content))
    return tmp_path


@pytest.fixture
def computed(monkeypatch):
    """How many images each call gave to a backbone whose features are the first pixel."""
    counts = []

    class FirstPixel(Backbone):
        name, identity, precision = "first pixel", "first-float32", "float32"

        def compute(self, images):
            counts.append(len(images))
            if isinstance(images, np.ndarray):
                return images[:, 0, 0].astype(np.float32)
            return np.float32([images.open(row).getpixel((0, 0)) for row in range(len(images))])

    monkeypatch.setattr(image_inputs.ImageSettings, "loaded_backbone", lambda self: FirstPixel())
    return counts


def classes_by_task(stream):
    return [task["classes"] for task in stream.describe()["tasks"]]


def test_split_cifar10_has_five_tasks_in_the_official_order(cifar10):
    stream = streams.load("split-cifar10", data=cifar10)
    assert classes_by_task(stream) == np.reshape(NAMES, (5, 2)).tolist()
    np.testing.assert_array_equal(stream.x, PIXELS)
    assert sorted(stream[1].test) == [52, 53, 62, 63] and "not CIFAR-10's" in stream.warnings[0]

    Path("hub").mkdir()
    for split, pixels in (("train", PIXELS[:50]), ("test", PIXELS[50:])):
        buffers = [io.BytesIO() for _ in pixels]
        for each, buffer in zip(pixels, buffers, strict=True):
            Image.fromarray(each).save(buffer, format="PNG")
        images = [{"bytes": buffer.getvalue()} for buffer in buffers]
        table = pl.DataFrame({"img": images, "label": np.arange(len(pixels)) % 10})
        table.write_parquet(f"hub/{split}.parquet")
    assert streams.load("split-cifar10", data=cifar10 / "hub").fingerprint == stream.fingerprint
    with pytest.raises(InputError, match="not CIFAR-100's Python archive"):
        streams.load("split-cifar100", data=cifar10 / CIFAR10.archive)


@pytest.mark.parametrize(
    ("tasks", "first", "later", "sizes"),
    [
        (5, None, None, [2] * 5),
        (1, None, None, [10]),
        (3, 6, None, [6, 2, 2]),
        (None, None, 4, [4, 4, 2]),
        (None, 5, 1, [5, 1, 1, 1, 1, 1]),
        (2, None, 3, [3, 3]),
        (3, None, None, "split evenly with tasks=3"),
        (9, None, None, "split evenly"),
        (4, None, None, "split evenly"),
        (11, None, None, "split evenly"),
        (2, 10, None, "split evenly with tasks=2,first_classes=10"),
        (1, 5, None, "split evenly"),
        (None, 11, 1, "too few for first_classes=11"),
        (4, None, 5, "too few for tasks=4,classes_per_task=5"),
    ],
)
def test_ten_classes_are_shared_out_as_asked_or_refused(tasks, first, later, sizes):
    if isinstance(sizes, str):
        with pytest.raises(InputError, match=sizes):
            task_sizes(10, tasks, first, later)
    else:
        assert task_sizes(10, tasks, first, later) == sizes


def test_a_folder_takes_an_order_and_a_number_of_tasks(cli):
    names = [f"n{i:02}" for i in range(6)]
    write_images(Path("photos"), {name: (40 * i, 0, 0) for i, name in enumerate(names)}, count=5)
    stream = streams.load("photos", tasks=3, first_classes=4, order=1993)
    order = [names[i] for i in np.random.RandomState(1993).permutation(6)]
    assert classes_by_task(stream) == [order[:4], order[4:5], order[5:]]
    assert [(len(task.train), len(task.test)) for task in stream] == [(12, 8), (3, 2), (3, 2)]
    taught = {Path(path).parent.name for path in stream.lesson(2).x.paths}
    assert taught == {order[5]}
    natural = streams.load("photos", 7, classes_per_task=4, order="natural")
    assert classes_by_task(natural) == [names[:4], names[4:]]
    assert len({streams.load("photos", seed, tasks=2).labels.classes for seed in range(3)}) > 1
    assert cli("describe photos --set order=1993").is_refusal("order needs tasks")
    assert cli("describe photos --set tasks=2,order=random").is_refusal("drawn, a seed, or a list")
    assert cli("describe photos --task folder --set tasks=2").is_refusal("task=folder")


@pytest.mark.parametrize(
    "bad", [{"order": [2, 0, 1]}, {"tasks": 3}, {"tasks": 10, "scenario": "domain"}]
)
def test_a_bad_setting_is_refused_before_any_feature_is_computed(cifar10, computed, bad):
    write_images(Path("photos"), dict.fromkeys(NAMES, (9, 9, 9)), count=3)
    for source, settings in (("split-cifar10", {"data": cifar10}), ("photos", {"tasks": 5})):
        with pytest.raises(InputError, match=list(bad)[-1]):
            streams.load(source, backbone="first", **settings | bad)
    assert not computed


def test_a_stream_that_stops_early_computes_only_its_own_features(cifar10, computed):
    settings = {"data": cifar10, "backbone": "first", "order": 3, "classes_per_task": 2}
    early = streams.load("split-cifar10", tasks=2, **settings)
    whole = streams.load("split-cifar10", **settings)
    assert computed == [28, 70] and (len(early), len(whole)) == (2, 5)
    for stage in range(2):
        np.testing.assert_array_equal(early.lesson(stage).x, whole.lesson(stage).x)
        np.testing.assert_array_equal(early.lesson(stage).y, whole.lesson(stage).y)
        ours, theirs = (np.array(s.row_names())[s[stage].test] for s in (early, whole))
        assert ours.tolist() == theirs.tolist()


def test_a_shrunken_stream_of_images_has_the_same_rows_with_and_without_a_backbone(
    cifar10, computed
):
    pixels = streams.load("split-cifar10", data=cifar10, rows_per_class=1)
    features = streams.load("split-cifar10", data=cifar10, rows_per_class=1, backbone="first")
    assert computed == [20] and [(len(t.train), len(t.test)) for t in pixels] == [(2, 2)] * 5
    np.testing.assert_array_equal(features.lesson(3).x, pixels.lesson(3).x[:, 0, 0])
    assert pixels.settings["rows_per_class"] == features.settings["rows_per_class"] == 1


def test_any_stream_shrinks_and_says_so(cli):
    whole, small = small_labels(), small_labels(rows_per_class=3)
    for stage, (before, after) in enumerate(zip(whole, small, strict=True)):
        assert set(after.train) < set(before.train) and set(after.test) < set(before.test)
        counts = small.truth(after.train, len(small) - 1).sum(axis=0)
        is_leaf = ~np.isin(range(len(counts)), small.labels.parents)
        assert set(counts[is_leaf]) <= {0, 3}
        assert small.lesson(stage).y[:, after.classes].any(axis=0).all()
    assert {(len(t.train), len(t.test)) for t in small_values(rows_per_class=30)} == {(30, 24)}

    table = {"x": np.arange(80.0), "y": list("abcd") * 20}
    pl.DataFrame(table).write_csv("rows.csv")
    about = cli(
        "describe rows.csv --target y --set classes_per_task=2,rows_per_class=3 --json"
    ).json
    assert about["settings"]["rows_per_class"] == 3
    assert [(task["train_rows"], task["test_rows"]) for task in about["tasks"]] == [(6, 6)] * 2
    assert cli("describe ten-part --set rows_per_class=0").is_refusal("rows_per_class=0")


def test_the_first_task_has_as_many_classes_as_asked_for_or_is_refused():
    tree = {"cat": "animal", "dog": "animal", "oak": None, "fern": None}
    x, y = np.random.default_rng(0).normal(size=(80, 2)), np.repeat(list(tree), 20)
    first = classes_by_task(streams.from_arrays(x, y, hierarchy=tree, first_classes=3))[0]
    assert sorted(first) == ["animal", "fern", "oak"]
    with pytest.raises(InputError, match=r"only 3 can be taught first.*first_classes"):
        streams.from_arrays(x, y, hierarchy=tree, first_classes=4)
    with pytest.raises(InputError, match="only 4 can be taught first"):
        streams.from_arrays(x, y, first_classes=5, classes_per_task=1)
