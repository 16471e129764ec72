"""Unfading against Avalanche on ten-part, with equal settings, in seconds of the processor.

The argument is a Python with avalanche-lib.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from common import UNFADING, show
from unfading import evaluate, learners, streams

SCRIPT = Path(__file__).resolve().with_name("with_avalanche.py")
SEEDS = range(3)
# Avalanche's network starts as PyTorch's do, and its buffer is full from the first task.
EQUAL = {"naive": "naive:init=pytorch", "replay": "replay:init=pytorch,total=320"}


def output_and_seconds(folder: str, *command: object) -> tuple[str, float]:
    words, before = [str(word) for word in command], os.times()
    output = subprocess.check_output(words, cwd=folder, text=True, stderr=subprocess.DEVNULL)
    after = os.times()
    user = after.children_user - before.children_user
    return output, user + after.children_system - before.children_system


def theirs(folder: str, method: str, seed: int) -> tuple[float, float, float]:
    """The seconds of training, those of the whole command, and ACC."""
    python = Path(sys.argv[1]).absolute()
    output, whole = output_and_seconds(folder, python, SCRIPT, f"data/seed_{seed}", method, seed)
    found = json.loads(output.splitlines()[-1])
    return found["seconds"], whole, found["acc"]


def ours(folder: str, method: str, seed: int) -> tuple[float, float, float]:
    """Likewise, but our seconds of training include the scoring."""
    stream, started = streams.load("ten-part", seed), time.process_time()
    result = evaluate(learners.make(EQUAL[method]), stream, device="cpu")
    training = time.process_time() - started
    command = "run", f"data/seed_{seed}", "-m", EQUAL[method], f"--seeds={seed}", "--json"
    return training, output_and_seconds(folder, *UNFADING, *command)[1], result.metrics["acc"]


with tempfile.TemporaryDirectory() as scratch:
    output_and_seconds(scratch, *UNFADING, "generate", "ten-part", "--seeds=0-2", "--out=.")
    for method, settings in EQUAL.items():
        evaluate(learners.make(settings), streams.load("ten-part"), device="cpu")  # compiles
        runs = np.array([[side(scratch, method, n) for side in (theirs, ours)] for n in SEEDS])
        training, whole, _ = runs.mean(axis=0).T
        for what, (slow, fast), least in (("training", training, 30), ("whole command", whole, 10)):
            times = f"Avalanche / Unfading ({slow:.1f} s / {fast:.2f} s)"
            show(f"{method}: {what}, {times}", slow / fast, least=least)
        for side, scores in zip(("Avalanche", "Unfading"), runs[:, :, 2].T, strict=True):
            print(f"{method}: ACC of {side} {scores.mean():.2f} ± {scores.std(ddof=1):.2f}")
