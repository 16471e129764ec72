"""What a user can cause ends in one message, and damage is noticed."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import unfading
from helpers import shell, small_values, write_images
from unfading import Checkpoint, InputError, evaluate, learners
from unfading.data import limits
from unfading.features.registry import load_backbone
from unfading.runtime.files import write_text

OWN = """
import os, sys, numpy as np, unfading
class Zero(unfading.Learner):
    def learn(self, lesson): os.write(1, b"noise")
    def predict(self, x):
        os.write(1, b"noise")
        x *= 2
        return x[:, 0]
class Raises(Zero):
    def learn(self, lesson): raise KeyError("mine")
class Exits(Zero):
    def learn(self, lesson): sys.exit(0)
"""


@pytest.fixture(autouse=True)
def _files():
    Path("own.py").write_text(OWN)
    for number in (0, 1):
        rows = np.arange(50) + 50 * number
        pl.DataFrame({"a": rows, "y": rows / 7}).write_csv(f"{number}.csv")


def said(command):
    return shell(*command.split()).stdout


def learned(*more, **settings):
    return unfading.learn("m", "0.csv", *more or ["ridge:features=50"], target="y", **settings)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("learn m 0.csv --target y --set max_drop=0.1", ["max_drop", "flag"]),
        ("predict m 0.csv --set std=true", ["std", "flag"]),
        ("learn m 0.csv --target y --set data=x", ["second argument"]),
        ("score 0.csv --set source=x", ["source"]),
        ("learn m 0.csv --target y --backbone patches", ["backbone", "a table"]),
        ("learn m 0.csv --target y -m own.py::Raises", ["KeyError", "own.py, line 10"]),
        ("learn m 0.csv --target y -m own.py::Exits", ["SystemExit"]),
    ],
)
def test_a_mistake_gets_one_message(cli, command, words):
    assert cli(command).is_refusal(*words) and not Path("m/model.safetensors").exists()


def test_learn_uses_or_refuses_the_settings_of_images(cli, tmp_path):
    write_images(tmp_path / "d", {"a": (0, 0, 0), "b": (200, 0, 0)}, count=3)
    assert cli("learn m d --backbone patches --set backbone_device=nothing").is_refusal("device")
    assert cli("learn m d --backbone patches --set backbone_precision=bfloat16").is_refusal(
        "float32"
    )
    assert cli("learn m d --backbone patches --target y").is_refusal("target", "images")


def test_a_learner_spoils_neither_the_output_nor_the_held_out_rows():
    first = json.loads(said("learn m 0.csv --target y --json -m own.py::Zero"))
    second = unfading.learn("m", "1.csv", "own.py::Zero").batches[0]
    assert first["batches"][0]["after"] == second["before"] == second["after"]
    assert said("predict m 0.csv -m own.py::Zero").startswith("a,y,prediction\n")


@pytest.mark.parametrize(("settings", "held"), [({"holdout": "last"}, 10), ({"test_share": 0}, 0)])
def test_how_rows_are_held_out_is_remembered(settings, held):
    from unfading.updating.model_file import SavedModel

    learned(**settings)
    unfading.learn("m", "1.csv")
    assert np.ravel(SavedModel.load(Path("m")).batches[1].y) * 7 == pytest.approx(
        range(100 - held, 100)
    )


@pytest.mark.parametrize("key", [b'"about"', b'"state.learner.arrays.state.weights":'])
def test_a_model_with_a_damaged_key_is_named(cli, key):
    learned()
    file = Path("m/model.safetensors")
    assert key in file.read_bytes()
    file.write_bytes(
        file.read_bytes().replace(key, key.replace(b't"', b'u"').replace(b's"', b't"'), 1)
    )
    assert cli("predict m 0.csv").is_refusal("damaged")


def test_a_damaged_run_or_cached_feature_is_made_again(cli):
    command = "run iirc-toy -m ncm --seeds 0 --json --out r"
    right = cli(command).json["runs"][0]["metrics"]
    (file,) = Path("r/runs").iterdir()
    file.write_text(file.read_text().replace('"acc": 0.', '"acc": 1.'))
    assert cli("report r --all").is_refusal("damaged")
    assert cli(command).json["runs"][0]["metrics"] == right

    pixels = np.random.default_rng(0).integers(0, 256, (1, 9, 9, 3), dtype=np.uint8)
    features = load_backbone("patches").features(pixels)
    (file,) = Path("cache").rglob("*.safetensors")
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 64
    file.write_bytes(content)
    np.testing.assert_array_equal(load_backbone("patches").features(pixels), features)


def test_a_checkpoints_folder_that_is_a_file_is_named():
    with pytest.raises(InputError, match="it is a file"):
        evaluate(learners.Naive(steps=1), small_values(), checkpoint=Checkpoint("0.csv"))


def test_a_containers_memory_limit_counts(cli, monkeypatch):
    Path("memory.max").write_text("1000\n")
    monkeypatch.setattr(limits, "CONTAINER_FILES", [Path("memory.max")])
    monkeypatch.setattr(limits, "_container_limits", limits._container_limits.__wrapped__)
    assert cli("describe 0.csv --target y").is_refusal("0.csv", "memory")


def test_a_full_disk_names_the_file(monkeypatch):
    def full(file):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*results\.json"):
        write_text(Path("results.json"), "{}")


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL and a umask")
def test_what_a_kill_leaves_is_cleared_and_a_model_is_private():
    code = (
        "import os, pathlib; from unfading.runtime.files import write_text;"
        "os.fsync = lambda file: os.kill(os.getpid(), 9); write_text(pathlib.Path('m/x'), '')"
    )
    Path("m").mkdir()
    subprocess.run([sys.executable, "-c", code])
    assert len(list(Path("m").glob(".*.tmp"))) == 1
    learned()
    assert not list(Path("m").glob(".*.tmp"))
    assert Path("m/model.safetensors").stat().st_mode & 0o777 == 0o600


def test_a_second_update_says_that_it_waits():
    from filelock import FileLock

    learned()
    with FileLock("m/.lock"):
        words = [sys.executable, "-m", "unfading", "learn", "m", "1.csv"]
        second = subprocess.Popen(words, stderr=subprocess.PIPE, text=True)
        assert "Waiting for another update" in second.stderr.readline()
    assert second.wait() == 0
