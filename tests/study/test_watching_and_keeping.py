"""Logs, saved learners, the progress bar, and a study's own streams and metrics."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from pytest import approx
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import unfading
from helpers import small_labels
from unfading import InputError, evaluate, learners, streams
from unfading.cli.watching import ProgressWatcher
from unfading.settings.run_options import RunOptions
from unfading.study.jobs import JobMaker, MethodChoice, StreamChoice

OWN = """
import numpy as np, unfading

def line(seed, slope=1.0):
    x = np.linspace(0, 1, 80)
    return unfading.streams.from_arrays(x, slope * x, x > 0.5, split_seed=0)

def error(truth, predictions):
    return np.abs(truth - predictions).mean()
"""
STUDY = """
seeds = "0-1"
streams = [{ name = "own.py::line", set = { slope = 3 } }]
methods = [{ name = "replay:steps=30", tune = { lr = [1e-6, 0.01] } }]
metrics = { error = "own.py::error" }
tuning = { trials = 2, seeds = [100], metric = "error:low" }
"""


def test_a_stored_run_is_made_again_for_its_log_and_its_model(cli):
    command = "run iirc-toy -m ewc+replay:epochs=1 --seeds 2 --json --out r"
    cli(command)
    (run,) = cli(command, "--save-models --log tensorboard").json["runs"]
    (log,), (file,) = Path("r/logs").iterdir(), Path("r/models").iterdir()
    events = EventAccumulator(str(log)).Reload()
    assert [each.value for each in events.Scalars("scores/score")] == approx(run["curve"])
    assert [each.step for each in events.Scalars("training/loss")] == [*range(run["cost"]["steps"])]

    stream, learner = streams.load("iirc-toy", 2), unfading.load_learner(file)
    rows = np.unique(np.concatenate([task.test for task in stream]))
    sides = {"truth": stream.truth(rows, -1), "predictions": learner.predict(stream.x[rows])}
    assert unfading.metrics.pw_js(**sides) == approx(run["curve"][-1])
    assert "Reusing 1" in cli(command, "--save-models").err
    assert cli(command, "--log wandb").is_refusal("tensorboard")


def test_an_own_learner_loads_only_with_its_code():
    class Own(learners.NCM):
        pass

    stream, learner = small_labels(), Own()
    with pytest.raises(InputError, match="trained"):
        unfading.save_learner(learner, "own.safetensors")
    evaluate(learner, stream)
    path = unfading.save_learner(learner, "own.safetensors")
    with pytest.raises(InputError, match="method="):
        unfading.load_learner(path)
    loaded = unfading.load_learner(path, Own())
    np.testing.assert_array_equal(loaded.predict_scores(stream.x), learner.predict_scores(stream.x))


def test_a_study_takes_an_own_stream_and_tunes_on_an_own_metric(cli):
    Path("study").mkdir()
    Path("study/own.py").write_text(OWN)
    Path("study/s.toml").write_text(STUDY)
    with ThreadPoolExecutor(1) as executor:
        results = unfading.run_study("study/s.toml", "out", executor=executor)
    assert results.about["tuning"][0]["chosen"] == {"lr": 0.01}
    assert [run.stream_label for run in results.runs] == ["line:slope=3"] * 2
    Path("study/own.py").write_text(OWN.replace("return np.abs", "return 2 * np.abs"))
    again = cli("study study/s.toml --out out --jobs 1 --no-report")
    doubled = unfading.load_results("out").runs[0].metrics["error"]
    assert " error " in again.out and doubled == approx(2 * results.runs[0].metrics["error"])
    Path("study/own.py").write_text(OWN.replace("split_seed=0", "seed=seed"))
    assert cli("study study/s.toml").is_refusal("split_seed")
    command = "run study/own.py::line -m naive:steps=1 --seeds 0 --json"
    assert "error" in cli(command, "--metric study/own.py::error").json["runs"][0]["metrics"]
    assert cli(command, "--set slop=2").is_refusal("slop")


def test_the_bar_weighs_tasks_by_their_work():
    x = np.arange(125)
    stream = streams.from_arrays(x, x, x >= 100)  # 80 and 20 rows to learn
    method = MethodChoice.of("replay:epochs=1,first_task_factor=4,keep=60")
    job, shown = JobMaker(RunOptions(), None, "cpu").make(StreamChoice(stream), method, 0), []
    watcher = ProgressWatcher(None, is_local=False)
    watcher.show = lambda what, done, total: shown.append(done)
    watcher.planned("Running", [job], 0, 1)
    watcher.progress(job.key, 0, 0.5)
    watcher.progress(job.key, 1, 0.0)
    assert job.work == (320, 80) and shown == approx([0.4, 0.8])
