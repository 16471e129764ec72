"""`naive` and `replay` on split-mnist against a plain PyTorch loop, on one core.

Its arguments are MNIST's folder and, to add Avalanche, a Python that has avalanche-lib.
"""

import json
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from common import in_turns, show
from unfading import evaluate, learners, streams

STREAM = streams.load("split-mnist", data=sys.argv[1])
RATES, STORE, BATCH = {"naive": 0.03, "replay": 0.1}, 500, 10
X, Y = torch.tensor(STREAM.x), torch.tensor(STREAM.y)
accuracy = {}


def plain_loop(method: str) -> float:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    net = nn.Sequential(
        nn.Linear(784, 100), nn.ReLU(), nn.Linear(100, 100), nn.ReLU(), nn.Linear(100, 10)
    )
    for layer in net[::2]:
        nn.init.xavier_uniform_(layer.weight)
        nn.init.zeros_(layer.bias)
    sgd, rng = torch.optim.SGD(net.parameters(), RATES[method]), np.random.default_rng(0)
    store, seen, started = np.zeros(STORE, dtype=int), 0, time.perf_counter()
    for task in STREAM:
        for rows in np.split(rng.permutation(task.train), range(BATCH, len(task.train), BATCH)):
            batch, held = rows, min(seen, STORE)
            if held:
                batch = np.r_[rows, store[rng.choice(held, min(BATCH, held), replace=False)]]
            sgd.zero_grad()
            cross_entropy(net(X[batch]), Y[batch]).backward()
            sgd.step()
            for row in rows if method == "replay" else ():
                slot, seen = seen if seen < STORE else rng.integers(seen + 1), seen + 1
                if slot < STORE:
                    store[slot] = row
    seconds, test = time.perf_counter() - started, np.concatenate([t.test for t in STREAM])
    accuracy["plain"] = float((net(X[test]).argmax(dim=1) == Y[test]).float().mean())
    return seconds


def ours(method: str) -> float:
    result = evaluate(learners.make(method), STREAM, device="cpu")
    accuracy["ours"] = result.metrics["acc"]
    return result.cost["train_seconds"]


def avalanche(method: str) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        is_test = np.isin(np.arange(len(Y)), np.concatenate([task.test for task in STREAM]))
        np.savez(Path(folder, "rows.npz"), x=STREAM.x, y=STREAM.y, is_test=is_test)
        script = Path(__file__).resolve().with_name("mnist_with_avalanche.py")
        command = [Path(sys.argv[2]).absolute(), script, "rows.npz", method, str(RATES[method])]
        output = subprocess.check_output(command, cwd=folder, stderr=subprocess.DEVNULL)
    return json.loads(output.splitlines()[-1])


for method in RATES:
    fused, plain = in_turns(3, partial(ours, method), partial(plain_loop, method))
    show(f"{method}: plain loop ({plain:.2f} s) / fused ({fused:.2f} s)", plain / fused, least=3)
    if len(sys.argv) > 2:
        theirs = avalanche(method)
        show(f"{method}: Avalanche ({theirs['seconds']:.1f} s) / fused", theirs["seconds"] / fused)
        accuracy["Avalanche"] = theirs["acc"]
    print("accuracy:", *(f"{side} {score:.3f}" for side, score in accuracy.items()))
