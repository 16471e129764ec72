"""Unfading against Avalanche on ten-part, seed 0. The argument is a Python with avalanche-lib."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import UNFADING, show

SCRIPT = Path(__file__).resolve().with_name("with_avalanche.py")


def timed(folder: str, *command: object) -> tuple[dict, float]:
    started = time.perf_counter()
    output = subprocess.check_output(
        [str(word) for word in command], cwd=folder, text=True, stderr=subprocess.DEVNULL
    )
    return json.loads(output.splitlines()[-1]), time.perf_counter() - started


with tempfile.TemporaryDirectory() as scratch:
    subprocess.run(
        [*UNFADING, "generate", "ten-part", "--seeds=0", "--out=."], cwd=scratch, check=True
    )
    for method in ("naive", "ewc", "replay"):
        theirs, their_whole = timed(
            scratch, Path(sys.argv[1]).absolute(), SCRIPT, "data/seed_0", method
        )
        results, whole = timed(
            scratch, *UNFADING, "run", "data/seed_0", "-m", method, "--seeds=0", "--json"
        )
        ours = results["runs"][0]["metrics"] | results["runs"][0]["cost"]
        times = f"{theirs['seconds']:.1f} s / {ours['train_seconds']:.2f} s"
        show(
            f"{method}: training, Avalanche / Unfading ({times})",
            theirs["seconds"] / ours["train_seconds"],
            least=30,
        )
        show(
            f"{method}: whole command ({their_whole:.1f} s / {whole:.1f} s)",
            their_whole / whole,
            least=10,
        )
        print(
            *(f"{key} {theirs[key]:.3f} and {ours[key]:.3f}" for key in ("acc", "la", "steps")),
            sep=", ",
        )
lines = [line for line in SCRIPT.read_text().splitlines()[1:] if line.strip()]
print(f"Lines of user code: {len(lines)}, against one command")
