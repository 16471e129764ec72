"""Whole commands: start-up, the cost of one more run, workers, and the ten-part study."""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

from common import UNFADING, command_seconds, in_turns, show
from plain_loop import plain_loop
from unfading import streams


def naive_runs(count: int, jobs: int = 1, *more: str) -> float:
    return command_seconds(
        *UNFADING,
        "run",
        "ten-part",
        f"--seeds=0-{count - 1}",
        f"--jobs={jobs}",
        *(more or ["-mnaive"]),
    )


def largest_worker_megabytes(folder: str) -> float:
    command = [*UNFADING, "run", "ten-part", "--seeds=0", "--jobs=2", "--json"]
    parent, largest = psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL), 0
    while parent.poll() is None:
        with suppress(psutil.Error):
            largest = max([largest, *(child.memory_info().rss for child in parent.children())])
        time.sleep(0.05)
    return largest / 1e6


with tempfile.TemporaryDirectory() as scratch:
    predictions = Path(scratch, "p.csv")
    predictions.write_text("y_true,y_pred\n1,1\n2,3\n")
    commands = (
        [sys.executable, "-c", "import torch"],
        [*UNFADING, "--help"],
        [*UNFADING, "score", predictions],
    )
    torch, usage, score = in_turns(5, *(partial(command_seconds, *each) for each in commands))
    show(f"--help / import torch ({torch:.2f} s)", usage / torch, most=0.5)
    show("a small score / import torch", score / torch, most=0.5)
    show("the largest worker of `run ten-part`, in MB", largest_worker_megabytes(scratch), most=600)

(plain,) = in_turns(3, partial(plain_loop, streams.load("ten-part")))
few, many, shared = naive_runs(2), naive_runs(102), naive_runs(102, 2)
show(f"plain loop ({plain:.2f} s) / each further naive run", plain / ((many - few) / 100), least=7)
show("102 runs, start-up and report included: one worker / two", many / shared, least=1.7)
shared_few = naive_runs(2, 2)
show("the same, for the 100 further runs alone", (many - few) / (shared - shared_few), least=1.7)

# Short runs, so that any growth in the bookkeeping shows.
hundred, thousand = (
    naive_runs(count, 1, "-mnaive:steps=1", "--set=tasks=2", "--json") for count in (100, 1000)
)
start = naive_runs(1, 1, "-mnaive:steps=1", "--set=tasks=2", "--json")
show(
    "the cost of a run among 1,000 / among 100",
    ((thousand - start) / 999) / ((hundred - start) / 99),
)

study = command_seconds(*UNFADING, "study", "ten-part-sweeps", "--jobs=2")
show(f"ten-part-sweeps on two workers ({study:.0f} s) / plain loop", study / plain, most=40)
