"""The backbone that has seen no data, and the benchmark on Tiny-ImageNet."""

import shutil
from importlib import resources
from pathlib import Path

import numpy as np
import pytest
import torch
from pytest import approx
from safetensors.numpy import load

import unfading
from helpers import write_images
from unfading import InputError, evaluate, learners, streams
from unfading.data.large_arrays import rows_of
from unfading.features.registry import load_backbone
from unfading.readers.images.tiny_imagenet import read_tiny_imagenet
from unfading.state.hashing import fingerprint

PIXELS = np.random.default_rng(0).integers(0, 256, (7, 32, 32, 3), dtype=np.uint8)
FILTERS = (resources.files("unfading.features") / "patches.safetensors").read_bytes()
COLOURS = {"red": (220, 30, 30), "green": (30, 200, 30), "blue": (20, 30, 220)}


def plain_features(image):
    """One view, from the description, in float64 and one patch at a time."""
    weights = {name: part.astype(float) for name, part in load(FILTERS).items()}

    def pooled(maps, outputs, blur):
        places = (np.arange(len(maps)) + 0.5) / len(maps) * outputs - 0.5
        bell = np.exp(-0.5 * ((places - np.arange(outputs)[:, None]) / blur) ** 2)
        bell /= bell.sum(axis=1, keepdims=True)
        return np.einsum("ai,bj,ijc->abc", bell, bell, maps, optimize=True)

    z = np.zeros((28, 28, 96))
    for i, j in np.ndindex(28, 28):
        patch = image[i : i + 5, j : j + 5].ravel().astype(float)
        z[i, j] = (patch - patch.mean()) / np.sqrt(patch.var() + 100) @ weights["first"]
    cells = pooled(np.maximum(np.dstack([z, -z]) - 0.5, 0), 9, 0.57)
    second, total = 0, 0
    for i, j in np.ndindex(9, 9):
        point = (np.sqrt(cells[i, j]) - weights["centre"]) @ weights["reduce"]
        place = (np.array([i, j]) + 0.5) / 9 * 2 - 1
        inputs = np.r_[point / np.sqrt(np.mean(point**2) + 0.1), place, 2 * abs(place) - 1]
        responses, weight = weights["second"] @ inputs, np.exp(-place @ place)
        second += weight * np.maximum(np.r_[responses, -responses], 0) ** 2
        total += weight
    return np.sqrt(np.r_[pooled(cells, 3, 0.37).ravel() * weights["gain"] ** 2, second / total])


def test_the_features_are_as_described_and_a_flip_changes_nothing():
    image = PIXELS[0].repeat(2, axis=0).repeat(2, axis=1)[:32, :32]
    views = [plain_features(each) for each in (image, image[:, ::-1])]
    both = np.stack([image, image[:, ::-1]])
    assert load_backbone("patches:mirror=false").compute(both) == approx(np.array(views), abs=2e-3)
    mirrored = np.sqrt(np.mean(np.square(views), axis=0))
    assert load_backbone("patches").compute(both) == approx(np.array([mirrored] * 2), abs=2e-3)
    assert np.abs(views[0] - views[1]).max() > 0.1


def test_the_filters_are_those_that_stored_models_were_made_with():
    assert fingerprint(FILTERS) == "67dbd5389566e5d6f9b9e195"


def test_features_depend_on_neither_the_batch_nor_the_cores():
    threads, backbone = torch.get_num_threads(), load_backbone("patches")
    together = backbone.compute(PIXELS)
    assert torch.get_num_threads() == threads
    apart = np.vstack([backbone.compute(image[None]) for image in PIXELS])
    np.testing.assert_allclose(together, apart, atol=1e-3)


@pytest.mark.parametrize(("shape", "size"), [((28, 28), None), ((9, 50, 1), 8), ((40, 40, 3), 48)])
def test_arrays_may_be_grey_and_of_any_size(shape, size):
    x = np.random.default_rng(0).integers(0, 60, (24, *shape), dtype=np.uint8)
    x[:12, : shape[0] // 2] += 180
    x[12:, shape[0] // 2 :] += 180
    y, task = np.repeat(["top", "bottom"], 12), np.arange(24) % 2
    stream = streams.from_arrays(x, y, task, backbone="patches", image_size=size)
    result = evaluate(learners.NCM(), stream)
    assert stream.x.shape == (24, 6336) and result.metrics["acc"] == 1 and not result.pretrained


@pytest.mark.parametrize(
    ("x", "settings", "words"),
    [
        (PIXELS / 255, {}, "uint8 pixels.*float64"),
        (PIXELS.transpose(0, 3, 1, 2), {}, r"shape \(7, 3, 32, 32\)"),
        (PIXELS, {"backbone": None, "image_size": 16}, "needs a backbone"),
        (PIXELS, {"backbone": "patches:miror=false"}, "Did you mean 'mirror'"),
        (PIXELS, {"backbone_precision": "bfloat16"}, "float32 only"),
        (PIXELS, {"image_size": 512}, "256 at most"),
    ],
)
def test_what_a_backbone_cannot_take_is_named(x, settings, words):
    with pytest.raises(InputError, match=words):
        streams.from_arrays(x, list("abababa"), [0] * 7, **{"backbone": "patches"} | settings)


def test_image_folders_and_a_saved_model(tmp_path, cli):
    write_images(tmp_path / "patches", COLOURS)  # a folder of that name is not the backbone
    (run,) = cli("run patches --backbone patches -m ncm --json").json["runs"]
    assert run["metrics"]["acc"] == 1 and not run["pretrained"]
    assert unfading.learn("model", "patches", "ncm", backbone="patches").batches[0]["after"] == 1
    rows = unfading.predict("model", "patches")
    assert [Path(file).parent.name for file in rows["file"]] == rows["prediction"].to_list()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_gives_the_features_of_the_cpu():
    on_gpu, on_cpu = (load_backbone("patches", device=d).features(PIXELS) for d in ("cuda", "cpu"))
    np.testing.assert_allclose(on_gpu, on_cpu, atol=2e-3)


# Two dogs, the only bear, and a volcano, which has no superclass in IIRC.
TINY = ["n02085620", "n02094433", "n02132136", "n09472597"]


@pytest.fixture
def tiny(tmp_path):
    root = tmp_path / "tiny-imagenet-200"
    (root / "val/images").mkdir(parents=True)
    lines = []
    for i, name in enumerate(TINY):
        (root / "train" / name / "images").mkdir(parents=True)
        (root / "train" / name / f"{name}_boxes.txt").touch()
        for number in range(50):
            (root / "train" / name / "images" / f"{name}_{number}.JPEG").touch()
        for number in (i, i + 4):
            (root / f"val/images/val_{number}.JPEG").touch()
            lines.append(f"val_{number}.JPEG\t{name}\t0\t32\t44\t62")
    (root / "val/val_annotations.txt").write_text("\r\n".join(lines))
    yield root
    read_tiny_imagenet.cache_clear()


def test_tiny_imagenet_goes_through_iircs_rule(tiny):
    stream = streams.load("iirc-tiny-imagenet", 3, data=tiny.parent)
    first, second = stream.describe()["tasks"]
    assert (first["classes"], first["train_rows"], first["test_rows"]) == (["dog"], 32, 4)
    assert (sorted(second["classes"]), second["train_rows"]) == (TINY, 32 + 32 + 40 + 40)
    row = [Path(path).name for path in stream.x.paths].index("val_5.JPEG")
    assert list(np.array(stream.labels.classes)[stream.truth([row], 1)[0]]) == ["dog", TINY[1]]
    assert "4 classes" in stream.warnings[0] and stream.x.shape[1] == 64


def test_a_faulty_tiny_imagenet_is_named(tiny, cli):
    command, listing = "describe iirc-tiny-imagenet --data .", tiny / "val/val_annotations.txt"
    assert cli("describe iirc-tiny-imagenet").is_refusal("--data")
    shutil.rmtree(tiny / "train" / TINY[0])
    assert cli(command).is_refusal("train has no images of", TINY[0])
    listing.write_text(listing.read_text() + "\nval_0.JPEG\tn1")
    assert cli(command).is_refusal("two classes for val_0.JPEG")
    listing.write_text("")
    assert cli(command).is_refusal("no class for", "val_0.JPEG")
    listing.unlink()
    assert cli(command).is_refusal("needs", "val_annotations.txt")


def test_features_too_large_for_memory_are_read_from_disk(monkeypatch):
    images = np.random.default_rng(0).integers(0, 256, (5, 32, 32, 3), dtype=np.uint8)
    patches = load_backbone("patches")
    in_memory = patches.features(images)
    monkeypatch.setattr("unfading.features.backbone.LARGEST_IN_MEMORY", 1000)
    on_disk, rows = patches.features(images), np.arange(600) % 5
    assert not on_disk.flags.owndata and (rows_of(on_disk, rows) == in_memory[rows]).all()
