"""Reading CIFAR in each form, downloading it, image folders and backbones."""

import hashlib
import io
import json
import os
import pickle
import socket
import tarfile
import threading
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from PIL import Image

import unfading
from helpers import write_images
from unfading import InputError, evaluate, learners, streams
from unfading.features import backbone
from unfading.features.pretrained import Pretrained
from unfading.features.registry import load_backbone
from unfading.readers.images import cifar
from unfading.runtime.progress import listening
from unfading.streams.benchmarks import iirc
from unfading.streams.benchmarks.iirc import metadata

CLASSES = tuple(sorted(metadata("cil-cifar").layout))
PIXELS = np.random.default_rng(0).integers(0, 256, (200, 32, 32, 3), dtype=np.uint8)
SPLITS = {"train": PIXELS[:100], "test": PIXELS[100:]}
COLOURS = {
    "red": (220, 30, 30),
    "pink": (240, 150, 170),
    "blue": (20, 30, 220),
    "sky": (120, 200, 250),
}


@pytest.fixture(autouse=True)
def _nothing_remembered():
    cifar.read_cifar.cache_clear()
    load_backbone.cache_clear()


def archive(path, labels=range(100), protocol=2, **replaced):
    parts = {"meta": {"fine_label_names": list(CLASSES)}}
    for split, pixels in SPLITS.items():
        parts[split] = {
            "data": pixels.transpose(0, 3, 1, 2).reshape(100, -1),
            "fine_labels": list(labels),
        }
    with tarfile.open(path, "w:gz") as packed:
        for name, content in (parts | replaced).items():
            member, content = (
                tarfile.TarInfo(f"cifar-100-python/{name}"),
                pickle.dumps(content, protocol),
            )
            member.size = len(content)
            packed.addfile(member, io.BytesIO(content))
    return Path(path)


def as_png(pixels):
    Image.fromarray(pixels).save(buffer := io.BytesIO(), format="PNG")
    return buffer.getvalue()


@pytest.mark.parametrize("form", ["archive", "protocol 5", "unpacked", "parquet", "folders"])
def test_every_form_gives_the_same_images(form, tmp_path):
    source = archive(tmp_path / "any.tar.gz", protocol=5 if form == "protocol 5" else 2)
    if form == "unpacked":
        with tarfile.open(source) as packed:
            packed.extractall(tmp_path, filter="data")
    for split, pixels in SPLITS.items():
        if form == "parquet":
            images = [{"bytes": as_png(each)} for each in pixels]
            pl.DataFrame({"img": images, "fine_label": range(100)}).write_parquet(
                f"{split}.parquet"
            )
        for name, each in zip(CLASSES, pixels, strict=True) if form == "folders" else ():
            (tmp_path / split / name).mkdir(parents=True)
            (tmp_path / split / name / "0.png").write_bytes(as_png(each))
    images = cifar.read_cifar(
        cifar.CIFAR100, tmp_path if form in ("unpacked", "parquet", "folders") else source
    )
    rows = [split[name][0] for split in (images.train, images.test) for name in CLASSES]
    np.testing.assert_array_equal(images.x[rows], PIXELS)
    assert "not comparable" in images.warnings[0]


def test_an_archive_runs_no_code_and_unpacks_nothing(cli, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    archive("bad.tar.gz", meta=Trap(), **{"../../outside": 1})
    assert cli("describe iirc-cifar --data bad.tar.gz").is_refusal("mkdir", "refused")
    assert [path.name for path in tmp_path.iterdir()] == ["bad.tar.gz"]


def test_faulty_data_is_named(cli):
    Path("cut.tar.gz").write_bytes(archive("whole.tar.gz").read_bytes()[:300_000])
    archive("few.tar.gz", labels=[1, *range(1, 100)])
    assert cli("run iirc-cifar --data cut.tar.gz").is_refusal("cut.tar.gz", "truncated")
    assert cli("run iirc-cifar --data few.tar.gz").is_refusal("apple")
    assert cli("run iirc-cifar --data .").is_refusal("does not hold CIFAR-100")
    assert cli("run iirc-imagenet-lite --data .").is_refusal("not an ImageNet folder")
    assert cli("run iirc-imagenet-lite").is_refusal("--data")


@pytest.fixture
def served(tmp_path, monkeypatch):
    (tmp_path / "site").mkdir()
    content = archive(tmp_path / "site" / cifar.CIFAR100.archive).read_bytes()
    server = ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
    )
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    url = f"http://127.0.0.1:{server.server_port}/{cifar.CIFAR100.archive}"
    checksum = f"md5:{hashlib.md5(content).hexdigest()}"
    monkeypatch.setattr(iirc, "CIFAR100", replace(cifar.CIFAR100, url=url, checksum=checksum))
    yield tmp_path / "site" / cifar.CIFAR100.archive
    server.shutdown()


def test_a_download_shows_progress_and_is_kept(served):
    heard = []
    with listening(lambda what, done, total: heard.append(done / total)):
        np.testing.assert_array_equal(cifar.read_cifar(iirc.CIFAR100, None).x, PIXELS)
    assert heard[0] < heard[-1] == 1
    served.unlink()
    cifar.read_cifar.cache_clear()
    assert len(cifar.read_cifar(iirc.CIFAR100, None).x) == 200


def test_a_download_is_tried_again_and_a_status_is_named(served, cli, monkeypatch):
    answer, failures = SimpleHTTPRequestHandler.do_GET, [503] * 4
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    monkeypatch.setattr(
        SimpleHTTPRequestHandler,
        "do_GET",
        lambda self: self.send_error(failures.pop()) if failures else answer(self),
    )
    assert cli("describe iirc-cifar").is_refusal("HTTP status 503") and len(failures) == 1
    assert len(cifar.read_cifar(iirc.CIFAR100, None).x) == 200


def test_a_bad_or_impossible_download_leaves_nothing(served, cli, monkeypatch, tmp_path):
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    served.write_bytes(b"something else")
    assert cli("describe iirc-cifar").is_refusal("checksum")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}/{served.name}"
        monkeypatch.setattr(iirc, "CIFAR100", replace(iirc.CIFAR100, url=url))
        assert cli("describe iirc-cifar").is_refusal(url, str(tmp_path / "cache" / "cifar100"))
    assert not list((tmp_path / "cache" / "cifar100").iterdir())


@pytest.fixture
def tiny_backbone(tmp_path):
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16], depths=[1])
    transformers.ResNetModel(config).save_pretrained("tiny")
    processor = {"image_processor_type": "ConvNextImageProcessor", "size": {"shortest_edge": 24}}
    (tmp_path / "tiny" / "preprocessor_config.json").write_text(json.dumps(processor))
    return "tiny"


def test_features_are_cached_resumably_under_images_and_preprocessing(tiny_backbone, monkeypatch):
    computed, compute = [], Pretrained.compute
    monkeypatch.setattr(backbone, "CHUNK_ROWS", 4)
    monkeypatch.setattr(
        Pretrained, "compute", lambda self, x: computed.append(len(x)) or compute(self, x)
    )
    first = load_backbone(tiny_backbone).features(PIXELS[:4])
    both = load_backbone(tiny_backbone).features(PIXELS[:6])
    assert computed == [4, 2] and both.shape == (6, 16)
    np.testing.assert_array_equal(first, both[:4])
    assert not np.array_equal(load_backbone(tiny_backbone, 16).features(PIXELS[:4]), first)


def test_image_folders_with_a_hierarchy_and_a_backbone(tiny_backbone, tmp_path, cli):
    write_images(tmp_path / "pictures", COLOURS, count=70)
    Path("tree.csv").write_text("child,parent\nred,warm\npink,warm\nblue,cold\nsky,cold\n")
    run = cli("run pictures --hierarchy tree.csv --backbone tiny -m lineage --seeds 0 --json").json[
        "runs"
    ][0]
    assert run["pretrained"] and run["metrics"]["acc"] == 1
    assert run["diagnostics"]["hierarchy"]["found_links"] == 4
    assert cli("run pictures -m lineage").is_refusal("--backbone")


def test_a_model_of_images_is_updated_and_predicts(tiny_backbone, tmp_path):
    names = list(COLOURS)
    write_images(tmp_path / "first", {name: COLOURS[name] for name in names[:2]})
    write_images(tmp_path / "second", {name: COLOURS[name] for name in names[2:]})
    unfading.learn("model", "first", backbone=tiny_backbone)
    assert [batch["after"] for batch in unfading.learn("model", "second").batches] == [1, 1]
    rows = unfading.predict("model", "first")
    assert [Path(file).parent.name for file in rows["file"]] == rows["prediction"].to_list()


def test_resnet50_trains_from_files_and_names_a_broken_one(tmp_path):
    write_images(tmp_path / "pictures", COLOURS, count=4)
    learner = learners.Replay(network="resnet50", epochs=1, keep=1, lr=1e-3, first_task_factor=1)
    result = evaluate(learner, streams.from_images("pictures"))
    assert (result.cost["steps"], result.cost["stored_rows"]) == (2, 4)
    (tmp_path / "pictures/red/0.png").write_text("no image")
    with pytest.raises(InputError, match=r"0\.png"):
        evaluate(learners.Naive(epochs=1), streams.from_images("pictures"))


@pytest.mark.skipif(
    not os.environ.get("UNFADING_TEST_BACKBONES"),
    reason="UNFADING_TEST_BACKBONES=1 allows 190 MB of downloads",
)
@pytest.mark.parametrize(
    ("name", "width"), [("facebook/dinov2-small", 768), ("microsoft/resnet-50", 2048)]
)
def test_real_backbones_take_the_asked_size(name, width):
    loaded = load_backbone(name, 112)
    assert loaded.processor([Image.fromarray(PIXELS[0])], return_tensors="pt")[
        "pixel_values"
    ].shape == (1, 3, 112, 112)
    assert loaded.features(PIXELS[:2]).shape == (2, width)
