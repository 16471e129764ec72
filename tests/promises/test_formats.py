"""Files that a release wrote must open in every later one. Never write these samples again."""

import json
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

import format_cases
import unfading
from helpers import ROOT
from unfading import Checkpoint, evaluate, learners, streams
from unfading.learners.registry import METHODS

SAMPLES = ROOT / "tests/formats/1"
SMALL = {
    "ridge": "features=50,lean=false",
    "ranpac": "features=8,ridge=300",
    "ncm": "",
    "lineage": "",
}


def sample_run(method, on_progress):
    """Whole numbers, so that the data's fingerprint is the same on every machine."""
    learner = learners.make(f"{method}:{SMALL.get(method, 'hidden=[3],epochs=2')}")
    rows = np.arange(90)
    x, task = np.c_[rows // 15 * 4 + rows % 2, rows % 5], rows // 30
    y = x[:, 0] + 3 * x[:, 1] if "values" in learner.targets else (rows // 15).astype(str)
    stream = streams.from_arrays(x, y, task, test=(x[::2], y[::2], task[::2]))
    return evaluate(
        learner, stream, device="cpu", checkpoint=Checkpoint("checkpoints"), on_progress=on_progress
    )


def sample_table(first):
    rows = np.arange(first, first + 40)
    size = np.where(rows % 10 < 5, "small", "large").tolist()
    return {
        "a": rows % 10,
        "shop": ["x", "y"] * 20,
        "note": rows,
        "units": 2 * (rows % 10) + rows % 2,
        "size": size,
    }


@pytest.fixture
def samples():
    shutil.copytree(SAMPLES, ".", dirs_exist_ok=True)
    return json.loads(Path("expected.json").read_text())


def test_results_open_whole(samples, cli):
    stored = json.loads(Path("results.json").read_text())["runs"]
    for run, original in zip(unfading.load_results("results.json").runs, stored, strict=True):
        assert run.to_dict().items() >= original.items()
    assert cli("report results.json scores.json --out report").status == 0


@pytest.mark.parametrize("method", json.loads((SAMPLES / "expected.json").read_text())["curves"])
def test_checkpoints_resume(samples, method):
    tasks = []
    result = sample_run(method, lambda task, done: tasks.append(task))
    assert tasks[0] >= 1 and result.curve == approx(samples["curves"][method], abs=1e-3)


@pytest.mark.parametrize("model", ["ridge", "lineage", "replay"])
def test_models_predict_and_go_on_learning(samples, model):
    predicted = unfading.predict(model, sample_table(0))["prediction"].to_list()
    assert predicted == approx(samples["predictions"][model], abs=1e-3)
    update = unfading.learn(model, sample_table(3) | {"a": np.arange(3, 43) % 10 + 0.01})
    assert update.status == "updated" and update.batches[0]["after"] > 0.9
    assert unfading.learn(model, sample_table(0)).status == "unchanged"


RELEASES = {1: SAMPLES / "every-method"} | {n: ROOT / f"tests/formats/{n}" for n in (2, 3, 4)}


def samples_of(release):
    shutil.copytree(RELEASES[release], ".", dirs_exist_ok=True)
    return json.loads(Path("expected.json").read_text())


def test_the_newest_samples_hold_a_model_of_every_method():
    stored = {unfading.history(RELEASES[4] / case)["method"] for case in format_cases.FORMAT_4}
    assert stored >= METHODS.keys()


EVERY_SAMPLE = [(RELEASES[1], case) for case in format_cases.FORMAT_1]
EVERY_SAMPLE += [(RELEASES[2], case) for case in format_cases.FORMAT_2]
EVERY_SAMPLE += [(RELEASES[3], case) for case in format_cases.FORMAT_3]
EVERY_SAMPLE += [(RELEASES[4], case) for case in format_cases.FORMAT_4]
EVERY_SAMPLE += [(ROOT / f"tests/formats/{n}-wide", "icarl-norm-wide-labels") for n in (1, 2)]
EVERY_SAMPLE += [(ROOT / "tests/formats/2-combined", "combined-numbers")]


@pytest.mark.filterwarnings("ignore:Far from all")
@pytest.mark.parametrize(
    ("folder", "case"), EVERY_SAMPLE, ids=lambda value: getattr(value, "name", value)
)
def test_every_methods_model_and_checkpoint_go_on_as_in_the_release(folder, case):
    shutil.copytree(folder, ".", dirs_exist_ok=True)
    expected = json.loads(Path("expected.json").read_text())[case]
    near = partial(approx, rel=1e-2) if "numbers" in case else list
    assert format_cases.predicted(case) == near(expected["predicted"])
    scores = format_cases.learn_more(case)
    if (folder.name, case) == ("2", "unmix-labels"):  # it now learns with the given hierarchy
        assert (np.array(scores) >= expected["scores"]).all()
    elif (folder.name, case) == ("3", "joint-numbers"):  # its forecasts now stop at 0
        assert (np.array(scores) >= np.array(expected["scores"]) - 1e-3).all()
        assert format_cases.predicted(case) == near(np.maximum(expected["predicted_later"], 0))
    else:
        assert scores == approx(expected["scores"], rel=1e-2, abs=1e-3)
        assert format_cases.predicted(case) == near(expected["predicted_later"])
    if "curve" in expected:
        tasks = []
        curve = format_cases.run(case, lambda task, done: tasks.append(task)).curve
        points = 2 if case == "icarl-norm-labels" else 3  # format_cases.py says why
        assert tasks[0] == 1 and len(curve) == 3
        assert curve[:points] == approx(expected["curve"][:points], rel=1e-2, abs=1e-3)


@pytest.mark.filterwarnings("ignore:Column 'code' has categories")
@pytest.mark.parametrize("release", RELEASES)
def test_a_model_keeps_its_encoding_of_categories(release):
    samples_of(release)
    expected = json.loads(Path("codes/expected.json").read_text())
    assert format_cases.predicted_for_codes() == approx(expected, rel=1e-4)


@pytest.mark.parametrize("release", [3, 4])
def test_a_fine_tuned_model_goes_on_beside_its_moved_encoder(release):
    samples_of(release)
    expected = json.loads(Path("lora/expected.json").read_text())
    assert format_cases.predicted_for_sentences() == approx(expected, abs=1e-4)
    with pytest.raises(unfading.InputError, match=r"folder .* does not exist"):
        unfading.load_model("lora")
    batch = format_cases.sentences(["blue", "grey"])
    assert unfading.learn("lora", batch, format_cases.LORA).status == "updated"
    assert unfading.load_model("lora").classes == ["green", "red", "blue", "grey"]


@pytest.mark.parametrize("release", [2, 3, 4])
def test_a_study_a_saved_learner_and_an_undo(cli, release):
    samples_of(release)
    (stored,) = json.loads(Path("study/results.json").read_text())["runs"]
    assert unfading.load_results("study").runs[0].to_dict().items() >= stored.items()
    assert "0.500 ± 0.100" in cli("report study").out
    learner = unfading.load_learner(next(Path("study/models").iterdir()))
    expected = json.loads(Path("study/predicted.json").read_text())
    assert learner.predict(np.eye(6, dtype=np.float32)).ravel() == approx(expected, abs=1e-5)
    assert unfading.undo("ridge-class") == ["batch 2"]
    assert unfading.load_model("ridge-class").classes == ["high", "low"]


def test_a_model_of_format_1_has_a_history_and_can_undo_its_next_batch(samples):
    before = Path("ridge/model.safetensors").read_bytes()
    assert unfading.history("ridge")["undo_steps"] == 0
    unfading.learn("ridge", sample_table(3) | {"a": np.arange(3, 43) % 10 + 0.01})
    assert unfading.undo("ridge") and Path("ridge/model.safetensors").read_bytes() == before


def test_a_newer_format_is_refused_by_name(cli):
    Path("results.json").write_text('{"format": 99, "runs": []}')
    assert cli("report .").is_refusal("format 99", "Upgrade")
