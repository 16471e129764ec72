import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path

import numpy as np
import polars as pl
import psutil
import pytest

import unfading
from helpers import COMMAND, shell, small_labels, timeless, wait_until
from unfading.readers.tables import sources
from unfading.study.config import read_study

SLOW = """
import time
import numpy as np, unfading
from beside import PAUSE

class Slow(unfading.Learner):
    def __init__(self, shift=0.0):
        self.mean = shift
    def learn(self, lesson):
        time.sleep(PAUSE)
        self.mean += float(lesson.y.mean() + np.random.normal())
    def predict(self, x):
        return np.full(len(x), self.mean)
"""
# Five workers die, where Dask gives up on a run after four. A sixth is left.
DYING = """
    def start(self, spec, seed):
        import os, pathlib
        super().start(spec, seed)
        if seed and not (mark := pathlib.Path({folder!r}, f"{{seed}}.died")).exists():
            mark.touch()
            os._exit(1)
"""
STUDY = """
seeds = "0-5"
streams = [{ name = "t.csv", set = { target = "y", task = "t" } }]
methods = [{ name = "slow.py::Slow", sweep = { shift = [0, 1] } }]
"""


@pytest.fixture
def study():
    folder = Path("study")
    folder.mkdir()
    (folder / "slow.py").write_text(SLOW)
    (folder / "beside.py").write_text("PAUSE = 0")
    (folder / "t.csv").write_text(
        "t,a,y\n" + "".join(f"{i % 2},{i % 7},{i % 5}\n" for i in range(40))
    )
    (folder / "s.toml").write_text(STUDY)
    return (folder / "s.toml").absolute()


def outcomes(results):
    return [timeless(run) for run in results.runs]


def in_this_process(study, out=None):
    with ThreadPoolExecutor(2) as executor:
        return unfading.run_study(study, out, executor=executor)


def stored(folder):
    return list(Path(folder).glob("runs/[!.]*.json"))


def test_an_extended_study_runs_only_what_is_missing_on_any_executor(study, cli):
    first = in_this_process(study, "out")
    assert [run.error for run in first.runs] == [None] * 12
    assert [run.label for run in first.runs[:2]] == ["Slow:shift=0", "Slow:shift=1"]
    study.write_text(STUDY.replace("0-5", "0-6"))
    extended = cli("study", study, "--out out --json --jobs 1")
    assert "Reusing 12 stored runs; 2 to go" in extended.err
    assert extended.json["runs"][:12] == [run.to_dict() for run in first.runs]


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_study_killed_at_several_points_ends_the_same(study):
    (study.parent / "beside.py").write_text("PAUSE = 0.05")
    for finished in (1, 5, 9):
        process = subprocess.Popen([*COMMAND, "study", study, "--out=killed", "--json", "--jobs=2"])
        wait_until(lambda finished=finished: len(stored("killed")) >= finished)
        workers = psutil.Process(process.pid).children()
        process.kill()
        assert process.wait() == -signal.SIGKILL
    wait_until(lambda: not any(is_alive(worker) for worker in workers), 30)
    assert outcomes(in_this_process(study, "killed")) == outcomes(in_this_process(study))


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.fixture
def quick_dask_workers():
    """They are forked from one process that has done their imports."""
    import dask

    method = "spawn" if sys.platform == "win32" else "forkserver"
    if method == "forkserver":
        from multiprocessing import forkserver

        loaded = [
            "distributed",
            "scipy.linalg",
            "unfading.study.cluster",
            "unfading.streams.tables",
        ]
        forkserver.set_forkserver_preload(loaded)
        forkserver.ensure_running()
    with dask.config.set({"distributed.worker.multiprocessing-method": method}):
        yield


def test_a_cluster_that_loses_worker_after_worker_gives_the_local_results(
    study, monkeypatch, tmp_path, quick_dask_workers
):
    from distributed import LocalCluster

    # The workers start elsewhere, so the learner's relative path means nothing to them.
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    options = {"host": "127.0.0.1", "dashboard_address": None, "resources": {"GPU": 1}}
    with LocalCluster(n_workers=6, threads_per_worker=1, processes=True, **options) as cluster:
        monkeypatch.chdir(study.parent)
        study.write_text("gpus_per_run = 1\n" + study.read_text())
        (study.parent / "slow.py").write_text(SLOW + DYING.format(folder=str(tmp_path)))
        far = unfading.run_study("s.toml", "far", cluster=cluster.scheduler_address)
    assert {run.status for run in far.runs} == {"ok"} and len(list(tmp_path.glob("*.died"))) == 5
    assert outcomes(far) == outcomes(unfading.run_study("s.toml", jobs=1))


TUNED = """
seeds = 0
streams = [{ name = "train.csv", set = { target = "y", task = "t", test = "test.csv" } }]
methods = [
    { name = "naive:steps=20", tune = { lr = { low = 1e-5, high = 1.0, log = true } } },
    { name = "replay:steps=20", tune = { keep = [0, 8], hidden = [[4], [16, 16]] } },
]
[tuning]
trials = 10
seeds = [100]
"""


def test_test_rows_cannot_change_the_tuned_choice():
    x = np.linspace(-1, 1, 120)
    table = pl.DataFrame({"t": np.arange(120) // 60, "x": x, "y": x**2})
    table[::2].write_csv("train.csv")
    Path("s.toml").write_text(TUNED)
    results = []
    for sign in (1, -1):
        table[1::2].with_columns(pl.col("y") * sign).write_csv("test.csv")
        results.append(unfading.run_study("s.toml", jobs=1))
    searches = results[0].about["tuning"]
    assert searches == results[1].about["tuning"]
    assert results[0].runs[0].matrix != results[1].runs[0].matrix
    assert searches[0]["optuna"] == version("optuna")
    assert [len(search["trials"]) for search in searches] == [10, 10]
    best = max(searches[0]["trials"], key=lambda trial: trial["score"])
    assert results[0].runs[0].method_settings["lr"] == best["settings"]["lr"]


def test_tuning_rows_are_neither_test_rows_nor_trained_on():
    table = {"a": np.sin(range(300)), "y": ["b", "c", "d"] * 100}
    own = unfading.streams.from_table(table, target="y", hierarchy={"top": ["b", "c", "d"]})
    for stream in (small_labels(), own):
        tuning = stream.for_tuning()
        scored = {row for task in tuning for row in task.test}
        assert scored and not scored & {row for task in stream for row in task.test}
        assert not scored & {row for task in tuning for row in (*task.train, *task.validation)}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('methods = ["naive"', ["not valid TOML"]),
        ('method = ["naive"]', ["Did you mean 'methods'"]),
        ('methods = [{ name = "replay", keep = 3 }]', ["set = { keep"]),
        ('methods = ["naive", { name = "replay", sweep = { keep = [1, -1] } }]', ["keep=-1"]),
        ('methods = [{ name = "si", tune = { strenght = [1] } }]', ["'strength'"]),
        (
            'methods = [{ name = "si", tune = { lr = { low = 0, high = 1, log = true } } }]',
            ["above 0"],
        ),
        ('seeds = 100\nmethods = [{ name = "si", tune = { lr = [1] } }]', ["Seed 100"]),
        (
            'methods = [{ name = "si", label = "a" }, { name = "ewc", label = "a" }]',
            ["both called a"],
        ),
    ],
)
def test_a_study_is_checked_whole_before_anything_runs(cli, text, words):
    Path("s.toml").write_text('streams = ["ten-part"]\n' + text)
    assert cli("study s.toml --out out").is_refusal(*words)
    assert not stored("out")


def test_the_shipped_studies_are_valid(cli):
    assert cli("study ten-part --check --json").json["runs"] == 30
    assert cli("study ten-part-sweeps --check --json").json["runs"] == 84
    assert cli("study regularisers --check --json").json == {
        "runs": 400,
        "tuning_runs": 480,
    }
    for path in ("iirc-cifar", "iirc-features", "iirc-patches", "split-cifar100"):
        for method in (method for each in read_study(path).experiments for method in each.methods):
            assert "labels" in method.build().targets


def test_the_papers_experiment_is_valid_on_real_cifar(cli, data):
    checked = cli("study iirc-cifar --check --json --data", data / "cifar100")
    assert checked.json["runs"] == 12 * 10 + 5


def test_a_script_needs_no_main_guard():
    Path("script.py").write_text(
        SLOW.replace("from beside import PAUSE", "PAUSE = 0")
        + "stream = unfading.streams.from_arrays(range(40), range(40), [0, 1] * 20)\n"
        + "print([run.status for run in unfading.run(stream, [Slow()], [0, 1], jobs=2).runs])"
    )
    assert subprocess.check_output([sys.executable, "script.py"], text=True) == "['ok', 'ok']\n"
    assert shell("--version").stdout == f"unfading {unfading.__version__}\n"


def test_a_tuned_table_has_one_split_for_all_seeds_and_real_settings_stay_real():
    x = np.linspace(-1, 1, 120)
    pl.DataFrame({"t": np.arange(120) // 60, "x": x, "y": x**2}).write_csv("t.csv")
    Path("s.toml").write_text(
        'seeds = "0-1"\nstreams = [{ name = "t.csv", set = { target = "y", task = "t" } }]\n'
        'methods = [{ name = "si:steps=5", tune = { strength = { low = 0, high = 1 } } }]\n'
        "[tuning]\ntrials = 2\nseeds = [100]"
    )
    results = unfading.run_study("s.toml", "out", jobs=1)
    assert len({run.provenance["data"] for run in results.runs}) == 1
    assert {
        run.stream_settings["split_seed"] for run in unfading.load_results("out", True).runs
    } == {0}
    assert 0 < results.about["tuning"][0]["chosen"]["strength"] < 1


def test_five_seeds_on_one_table_parse_it_once(study, cli, monkeypatch):
    parsed, read = [], sources.read_sheet
    monkeypatch.setattr(sources, "read_sheet", lambda *given: parsed.append(1) or read(*given))
    command = "run study/t.csv --target y --task t -m naive:steps=2 --jobs 1 --json"
    first = cli(command).json["runs"]
    assert len({run["provenance"]["data"] for run in first}) == 5 and len(parsed) == 1
    Path("study/t.csv").write_text(Path("study/t.csv").read_text().replace(",4\n", ",9\n"))
    assert cli(command).json["runs"][-1]["matrix"] != first[-1]["matrix"] and len(parsed) == 2


def test_a_worker_that_grows_is_not_called_a_leak(recwarn):
    Path("big.py").write_text(
        "import time, numpy as np, unfading\nKEPT = []\n"
        "class Big(unfading.Learner):\n"
        "    def learn(self, lesson):\n"
        "        KEPT.append(np.ones(45_000_000 * (self.seed == 1))), time.sleep(self.seed == 1)\n"
        "    def predict(self, x): return np.full(len(x), len(KEPT))\n"
    )
    stream = unfading.streams.from_arrays(range(40), range(40), [0] * 40)
    runs = unfading.run(stream, ["big.py::Big"], "0-2").runs
    assert [run.status for run in runs] == ["ok"] * 3
    assert not [each for each in recwarn if "leak" in str(each.message)]
