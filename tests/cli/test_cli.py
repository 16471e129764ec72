import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from helpers import COMMAND, shell, timeless, wait_until
from unfading import evaluate, learners, streams
from unfading.learners.registry import METHODS, split_method
from unfading.settings.base import parse_seeds, parse_settings, spell

OWN = """
import os, time
from pathlib import Path
import numpy as np, unfading

class Mean(unfading.Learner):
    def __init__(self, shift=0.0, crash_on=-1, wait=False):
        self.shift, self.crash_on, self.wait, self.means = shift, crash_on, wait, [0.0]
    def learn(self, lesson):
        print("chatter")
        if self.seed == self.crash_on:
            os._exit(7)
        while self.wait and len(self.means) == 3 and not Path("go").exists():
            Path("waiting").touch()
            time.sleep(0.05)
        assert not (self.wait and Path("go").exists() and len(self.means) < 3), "not resumed"
        self.means.append(float(lesson.y.mean() + np.random.normal()))
    def predict(self, x):
        return np.full(len(x), np.mean(self.means) + self.shift)
"""


def test_settings_and_seeds_are_parsed():
    settings = {
        "keep": 64,
        "hidden": [32, 32],
        "lr": 1e-3,
        "on": True,
        "name": "a,b",
        "text": "7",
        "no": None,
    }
    assert parse_settings(spell(settings)) == settings
    assert split_method("er:keep=64,hidden=[32, 32]") == (
        "replay",
        {"keep": 64, "hidden": [32, 32]},
    )
    assert split_method(r"C:\my.py::Own:network=n.py::Net") == (
        r"C:\my.py::Own",
        {"network": "n.py::Net"},
    )
    assert (parse_seeds("7"), parse_seeds("0-2,5,1")) == ([7], [0, 1, 2, 5])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("ten-part -m naive -m replai", ["'replai'", "Did you mean 'replay'"]),
        ("ten-part -m replay:kep=3", ["'kep'", "Did you mean 'keep'"]),
        ("ten-part -m replay:keep=-1", ["keep=-1"]),
        ("ten-part -m replay:keep=1,total=1", ["either keep or total"]),
        ("ten-part -m naive:lr=inf", ["lr"]),
        ("ten-part -m naive:network=resnet32", ["needs images"]),
        ("ten-part -m der:trainer=fused", ["trainer=fused"]),
        ("ten-part -m naive -m lucir", ["lucir learns labels"]),
        ("ten-part -m nowhere.py::Own", ["nowhere.py"]),
        ("ten-part --set radios=2", ["Did you mean 'radius'"]),
        ("ten-part --seeds 4-0", ["seeds"]),
        ("ten-part --device abacus", ["abacus"]),
        ("ten-part --jobs 0", ["jobs"]),
        ("ten-part --out file/below", ["Cannot write"]),
        ("ten-part -m naive --baseline si", ["baseline"]),
        ("tenpart", ["Did you mean 'ten-part'"]),
    ],
)
def test_bad_usage_is_refused_before_any_training(cli, monkeypatch, arguments, words):
    Path("file").touch()
    monkeypatch.setattr("unfading.study.runner.Runner._outcomes", lambda *_: pytest.fail("trained"))
    assert cli("run", arguments).is_refusal(*words)


def test_a_diverged_run_fails_alone_and_json_equals_the_file(cli):
    done = cli(
        "run ten-part --set tasks=2 -m naive:lr=1e30 -m naive --seeds 0 --jobs 1 --json --out r"
    )
    failed, fine = json.loads(done.out)["runs"]
    assert done.status == 1 and "diverged" in failed["error"] and "diverged" in done.err
    assert (failed["status"], fine["status"], fine["provenance"]["trainer"]) == (
        "failed",
        "ok",
        "fused",
    )
    assert json.loads(done.out) == json.loads(Path("r/results.json").read_text())
    assert fine["method_settings"]["steps"] == 300 and not Path("r/report.html").exists()


def test_stored_runs_are_reused_until_the_data_changes(cli):
    def run(rows, flags=""):
        Path("t.csv").write_text(
            "t,a,y\n" + "".join(f"{i % 2},{i % 7},{i % 5}\n" for i in range(rows))
        )
        return cli("run t.csv --target y --task t -m naive:steps=5 --seeds 0 --json", flags)

    first, again = run(40), run(40)
    assert again.json == first.json and "Reusing 1" in again.err
    assert "Reusing" not in run(40, "--fresh").err + run(41).err


def test_a_seed_repeats_alone_or_among_others_with_any_workers():
    done = shell(
        "run",
        "ten-part",
        "--set",
        "tasks=3",
        "-m",
        "si",
        "-m",
        "ridge:features=300",
        "--seeds",
        "1-2",
        "--jobs",
        2,
        "--json",
    )
    for run in json.loads(done.stdout)["runs"]:
        alone = evaluate(
            learners.make(run["label"]), streams.load("ten-part", run["seed"], tasks=3)
        )
        for only_in_a_study in ("key", "metric_code", "is_trial"):
            del run["provenance"][only_in_a_study]
        assert timeless(run) == timeless(alone) | {"stream_label": "ten-part:tasks=3"}


def test_a_crashed_worker_fails_alone_and_edited_code_runs_again():
    def run():
        done = shell(
            "run",
            "t.csv",
            "--target=y",
            "--task=t",
            "-m",
            "own.py::Mean:crash_on=1",
            "--seeds=0-2",
            "--jobs=1",
            "--json",
        )
        assert done.returncode == 1
        return json.loads(done.stdout)["runs"], done.stderr

    Path("t.csv").write_text("t,a,y\n" + "".join(f"{i % 2},{i % 7},{i % 5}\n" for i in range(40)))
    Path("helper.py").write_text("")
    Path("own.py").write_text("import helper" + OWN)
    runs, _ = run()
    assert [each["status"] for each in runs] == ["ok", "failed", "ok"] and "crashed" in runs[1][
        "error"
    ]
    assert "Reusing 2" in run()[1]
    Path("helper.py").write_text("changed = True")
    assert "Reusing" not in run()[1]


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_checkpoints_and_the_same_command_resumes(number, cli):
    Path("own.py").write_text(OWN)
    Path("t.csv").write_text("t,a,y\n" + "".join(f"{i % 4},{i % 7},{i % 5}\n" for i in range(80)))
    arguments = [
        "run",
        "t.csv",
        "--target=y",
        "--task=t",
        "--seeds=0",
        "--json",
        "-m",
        "own.py::Mean:wait=true",
    ]
    restore = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    process = subprocess.Popen(
        [*COMMAND, *arguments], stderr=subprocess.PIPE, text=True, preexec_fn=restore
    )
    wait_until(Path("waiting").exists)
    process.send_signal(number)
    assert "Traceback" not in process.communicate()[1] and process.returncode == 130
    Path("go").touch()
    resumed = json.loads(shell(*arguments).stdout)["runs"][0]
    assert (
        resumed["matrix"]
        == evaluate(
            learners.make("own.py::Mean"), streams.load("t.csv", target="y", task="t")
        ).matrix
    )


def test_a_pinned_stream_varies_only_the_learner(cli):
    done = cli(
        "run ten-part --set seed=3,tasks=2 -m naive:steps=5 --seeds 0-1 --jobs 1 --no-report "
        "--out r"
    )
    runs = json.loads(Path("r/results.json").read_text())["runs"]
    assert [(run["seed"], run["stream_seed"]) for run in runs] == [(0, 3), (1, 3)]
    assert runs[0]["matrix"] != runs[1]["matrix"] and "only the learner's randomness" in done.out


def test_list_shows_every_method_and_stream(cli):
    listing = cli("list --json").json
    assert list(listing["methods"]) == list(METHODS) and "cil-cifar" in listing["streams"]
    assert "strength=100.0" in cli("list").out


def test_light_commands_load_neither_pytorch_nor_numba_and_need_no_utf8():
    Path("p.csv").write_text("stage,task_id,y_true,y_pred\n0,0,1,1\n0,0,2,3\n")
    code = """
import sys
from unfading.cli import main
for sys.argv[1:] in (["--help"], ["score", "p.csv", "--out", "r"], ["report", "r"]):
    try: main()
    except SystemExit as exit: assert not exit.code
assert not {"torch", "numba"} & set(sys.modules)
"""
    plain = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    subprocess.run([sys.executable, "-c", code], check=True, env=os.environ | plain)
    assert "R²" in Path("r/report.html").read_text(encoding="utf-8")
