"""Our streams against the loader of IIRC's authors."""

import pickle
import re
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

from unfading import InputError, evaluate, learners, streams
from unfading.data.hierarchy import Hierarchy
from unfading.data.inputs import ImageFiles
from unfading.networks.feeds import make_feed
from unfading.networks.recipes import Recipe
from unfading.state.stateful import pack, unpack
from unfading.streams.benchmarks.iirc import metadata
from unfading.streams.refinement import draw_order

TRAIN_ROWS = "8160 1840 2160 1760 1600 1680 1760 1680 1760 1760 2080 1600 2320 1840 1600 1680 1760 2080 1680 2080 1680 1600"  # noqa: E501
TEST_ROWS = "5100 5400 6000 6200 6200 6300 6500 6600 6800 7000 7500 7500 8200 8500 8500 8600 8800 9300 9400 9900 10000 10000"  # noqa: E501


@pytest.fixture
def reference(monkeypatch):
    transforms = SimpleNamespace(ToTensor=lambda: None)
    monkeypatch.setitem(sys.modules, "torchvision", SimpleNamespace(transforms=transforms))
    monkeypatch.setitem(sys.modules, "torchvision.transforms", transforms)
    from iirc import datasets_loader

    return datasets_loader


@pytest.fixture(scope="module")
def cifar(tmp_path_factory):
    """CIFAR's sizes in a shuffled order. Each image's first three red pixels spell its number."""
    folder = tmp_path_factory.mktemp("cifar") / "cifar-100-python"
    folder.mkdir()
    rng, start = np.random.default_rng(0), 0
    for split, each in (("train", 500), ("test", 100)):
        labels = rng.permutation(np.repeat(np.arange(100), each))
        pixels = np.zeros((len(labels), 3072), np.uint8)
        pixels[:, :3] = (start + np.arange(len(labels)))[:, None] >> [0, 8, 16] & 255
        start += len(labels)
        content = {b"data": pixels, b"fine_labels": labels.tolist()}
        (folder / split).write_bytes(pickle.dumps(content, protocol=4))
    names = [name.encode() for name in sorted(metadata("cil-cifar").layout)]
    (folder / "meta").write_bytes(pickle.dumps({b"fine_label_names": names}))
    return folder.parent


@pytest.fixture(scope="module")
def imagenet(tmp_path_factory):
    """The real class ids, with folders of unequal size. Neither loader opens a file."""
    root, rng = tmp_path_factory.mktemp("imagenet"), np.random.default_rng(0)
    for name in metadata("cil-imagenet-full").layout:
        for split, count in (("train", rng.choice([50, 50, 50, 53, 76])), ("val", 2)):
            (root / split / name).mkdir(parents=True)
            for i in range(count):
                (root / split / name / f"{name}_{i}.JPEG").touch()
    return root


def assert_same_as_reference(stream, loaded, ours, theirs):
    datasets, tasks, _ = loaded
    names = np.array(stream.labels.classes)
    assert [names[list(task.classes)].tolist() for task in stream] == tasks
    parts = {"train": "train", "intask": "validation", "posttask": "tuning", "test": "test"}
    number = {name: i for i, name in enumerate(stream.labels.classes)}
    for stage, task in enumerate(stream):
        lesson = stream.lesson(stage)
        for split, dataset in datasets.items():
            dataset.choose_task(stage)
            part, ids = parts[split.partition("_")[0]], dataset.cur_task_data_ids
            rows = getattr(task, part)
            labels = {"train": lesson.y, "validation": lesson.y_val}.get(
                part, stream.truth(rows, stage)
            )
            assert [theirs(dataset.dataset[i][0]) for i in ids] == ours(rows), (split, stage)
            expected = np.zeros((len(ids), labels.shape[1]), dtype=bool)
            for i in range(len(ids)):
                for name in set(dataset.get_labels(i)) - {"None"}:
                    expected[i, number[name]] = True
            assert np.array_equal(labels, expected), (split, stage)


@pytest.mark.parametrize(("name", "orders"), [("iirc-cifar", range(10)), ("cil-cifar", [4])])
def test_cifar_has_the_references_images_and_labels(reference, cifar, monkeypatch, name, orders):
    # The reference would wrap each row in a Pillow image, which takes most of its time.
    monkeypatch.setattr(Image, "fromarray", lambda pixels, *_, **__: pixels)
    for order in orders:
        stream = streams.load(name, order, data=cifar)
        kind, setup = ("iirc", "IIRC") if name == "iirc-cifar" else ("incremental", "CIL")
        loaded = reference.get_lifelong_datasets(
            f"{kind}_cifar100", str(cifar), setup, tasks_configuration_id=order
        )
        numbers = stream.x[:, 0, :3, 0]
        assert_same_as_reference(
            stream,
            loaded,
            lambda rows, numbers=numbers: numbers[rows].tolist(),
            lambda image: np.asarray(image)[0, :3, 0].tolist(),
        )


@pytest.mark.parametrize(
    "name", [f"{kind}-imagenet-{size}" for kind in ("iirc", "cil") for size in ("lite", "full")]
)
def test_imagenet_has_the_references_images_and_labels(reference, imagenet, name):
    stream = streams.load(name, 2, data=imagenet)
    theirs, setup = (
        name.replace("cil", "incremental").replace("-", "_"),
        name.partition("-")[0].upper(),
    )
    loaded = reference.get_lifelong_datasets(theirs, str(imagenet), setup, tasks_configuration_id=2)
    assert_same_as_reference(stream, loaded, lambda rows: stream.x.paths[rows].tolist(), str)


def test_joint_gets_each_image_once_with_complete_labels(cifar):
    stream = streams.load("iirc-cifar", 13, data=cifar)
    assert stream.fingerprint == streams.load("iirc-cifar", 3, data=cifar).fingerprint
    lesson = stream.lesson(21, "all_rows")
    assert (len(lesson.y), len(lesson.y_val)) == (40_000, 5_000)
    assert np.bincount(lesson.y.sum(axis=1)).tolist() == [0, 23 * 400, 77 * 400]


@pytest.mark.parametrize(
    ("name", "first", "later"), [("iirc-cifar", 10, 5), ("iirc-imagenet-full", 63, 30)]
)
def test_drawn_orders_obey_the_rule(name, first, later):
    hierarchy = metadata(name).hierarchy
    orders = [draw_order(hierarchy, first, later, seed) for seed in range(5)]
    assert len({str(order) for order in orders}) == 5
    for order in orders:
        task_of = {each: i for i, task in enumerate(order) for each in task}
        assert len(task_of) == sum(map(len, order)) == len(hierarchy.parents)
        assert len(order[0]) == first and set(order[0]) <= set(hierarchy.superclasses)
        assert all(task_of[c] > task_of[p] for c, p in hierarchy.parents.items() if p)


def test_hierarchy_faults_are_named():
    with pytest.raises(InputError, match=r"cycle: .*a -> b"):
        Hierarchy.from_links([("a", "b"), ("b", "a")])
    with pytest.raises(InputError, match="'a' has two parents, 'b' and 'c'"):
        Hierarchy.from_links([("a", "b"), ("a", "c")])
    with pytest.raises(InputError, match="limit of 32 levels"):
        Hierarchy.from_links([(str(i), str(i + 1)) for i in range(40)])


def test_the_published_recipes_are_the_defaults(cifar, imagenet):
    def settings(method, name, data):
        learner = learners.make(method)
        learner.bind(streams.load(name, data=data).spec("cpu"), 0)
        chosen = learner.settings
        return (
            chosen.network,
            chosen.lr,
            chosen.epochs * chosen.first_task_factor,
            chosen.keep_epoch,
        )

    assert settings("er", "iirc-cifar", cifar) == ("resnet32", 1.0, 280, "best")
    assert settings("lucir", "iirc-cifar", cifar) == ("resnet32", 1.0, 280, "last")
    assert settings("joint:at_once=true", "iirc-cifar", cifar) == ("resnet32", 1.0, 400, "best")
    assert settings("icarl-cnn", "iirc-imagenet-lite", imagenet) == ("resnet50", 0.5, 200, "last")


def test_flat_validation_images_get_their_classes(imagenet, tmp_path, cli):
    (tmp_path / "train").symlink_to(imagenet / "train")
    (tmp_path / "val").mkdir()
    classes = metadata("cil-imagenet-full").layout
    for i in range(len(classes)):
        (tmp_path / "val" / f"val_{i}.JPEG").touch()
    assert cli("describe cil-imagenet-lite --data .").is_refusal("LOC_val_solution.csv")
    rows = [f"val_{i},{name} 1 2 3 4 " for i, name in enumerate(classes)]
    (tmp_path / "LOC_val_solution.csv").write_text("\n".join(["ImageId,PredictionString", *rows]))
    stream = streams.load("cil-imagenet-lite", data=tmp_path)
    row = stream[0].test[7]
    name = stream.labels.classes[stream.truth([row], 0).argmax()]
    assert stream.x.paths[row].endswith(f"val_{classes.index(name)}.JPEG")


def test_odd_image_files_open_and_a_broken_one_is_named(tmp_path):
    red = Image.new("RGB", (40, 30), (200, 0, 0))
    red.convert("L").save("grey.JPEG")
    red.convert("CMYK").save("cmyk.JPEG")
    red.save("png.JPEG", format="PNG")
    (tmp_path / "cut.JPEG").write_bytes((tmp_path / "cmyk.JPEG").read_bytes()[:200])
    files = ImageFiles.of(["grey.JPEG", "cmyk.JPEG", "png.JPEG", "cut.JPEG"])
    corners = [files.open(row).getpixel((0, 0)) for row in range(3)]
    np.testing.assert_allclose(corners, [[60] * 3, [200, 0, 0], [200, 0, 0]], atol=3)
    with pytest.raises(InputError, match=r"cut\.JPEG"):
        files.open(3)


@pytest.mark.parametrize(("method", "precision"), [("lucir", "float32"), ("agem", "bfloat16")])
def test_resnet32_trains_on_pixels_and_repeats(method, precision):
    x = np.random.default_rng(0).integers(0, 256, (24, 8, 8, 3), dtype=np.uint8)
    stream = streams.from_arrays(x, np.repeat(list("abcd"), 6), np.arange(24) // 12)
    trained = [learners.make(method, epochs=1, precision=precision) for _ in range(2)]
    results = [evaluate(learner, stream, device="cpu") for learner in trained]
    assert trained[0].state().fingerprint() == trained[1].state().fingerprint()
    assert results[0].provenance["precision"] == precision and results[0].cost["steps"] == 2


def test_only_users_photos_are_turned_upright(imagenet):
    exif = Image.Exif()
    exif[0x0112] = 6  # a quarter turn
    Image.new("RGB", (40, 30)).save("turned.JPEG", exif=exif)
    users = ImageFiles.of(["turned.JPEG"])
    lesson = streams.load("iirc-imagenet-lite", data=imagenet).lesson(0)
    benchmark = unpack(pack(replace(lesson.x, paths=users.paths)))
    assert (users.open(0).size, benchmark.open(0).size) == ((30, 40), (40, 30))


def test_imagenet_is_scaled_to_whole_pixels_and_then_cropped():
    """500 by 375 becomes 341 by 256. Half of the 117 spare columns rounds to 58."""
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (375, 500, 3), np.uint8))
    image.save("photo.png")
    expected = np.asarray(image.resize((341, 256), Image.Resampling.BILINEAR))[16:240, 58:282]
    feed = make_feed(ImageFiles.of(["photo.png"], as_reference=True), Recipe(), torch.device("cpu"))
    assert next(feed.in_order(1)).equal(feed._normalized(torch.tensor(expected[None])))


def test_the_papers_recipe_on_a_cpu_says_how_long_and_names_the_quick_way(cifar, cli, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr("unfading.study.runner.run_job", interrupt)
    said = cli("run iirc-cifar --device cpu --jobs 1 --data", cifar).err
    assert re.search(r"take roughly \d+ (hours|days)", said)
    assert f"unfading run iirc-cifar --data {cifar} --backbone patches" in said
    assert "stop_lr" not in said
    said = cli("run iirc-cifar -m naive:stop_lr=0.005 --device cpu --jobs 1 --data", cifar).err
    assert "stop_lr may end tasks far sooner" in said and "This will take" not in said


# These two stand together, so that the images are read once.
def test_order_zero_of_real_cifar_gives_the_check_values(cli, data):
    tasks = cli("describe iirc-cifar --json --data", data / "cifar100").json["tasks"]
    assert " ".join(str(task["train_rows"]) for task in tasks) == TRAIN_ROWS
    assert " ".join(str(task["test_rows_so_far"]) for task in tasks) == TEST_ROWS
    assert [len(task["classes"]) for task in tasks] == [10] + [5] * 21


def test_real_split_cifar_has_the_usual_order(data):
    stream = streams.load("split-cifar100", data=data / "cifar100")
    # The order of seed 1993 starts with the official classes 68, 56 and 78.
    assert stream.labels.classes[:3] == ("road", "palm_tree", "snake")
    assert [(len(task.train), len(task.test)) for task in stream] == [(5000, 1000)] * 10
