"""The ten-part experiment as a user of Avalanche would write it. Runs in its own environment."""

import json
import sys
import time

import numpy as np
import torch
from avalanche.benchmarks import benchmark_from_datasets
from avalanche.benchmarks.utils import AvalancheDataset, DataAttribute
from avalanche.training import Naive
from avalanche.training.plugins import EvaluationPlugin, ReplayPlugin
from torch import nn
from torch.utils.data import TensorDataset

folder, method, seed = sys.argv[1:]
torch.set_num_threads(1)
torch.manual_seed(int(seed))


def parts(split: str) -> list[tuple[torch.Tensor, torch.Tensor]]:
    table = torch.tensor(np.loadtxt(f"{folder}/{split}.csv", delimiter=",", skiprows=1)).float()
    return [(rows[:, 1:7], rows[:, 7:8]) for rows in (table[table[:, 0] == t] for t in range(10))]


def experience(x: torch.Tensor, y: torch.Tensor) -> AvalancheDataset:
    zeros = [0] * len(x)  # Avalanche wants class and task labels, even for regression
    labels = [DataAttribute(zeros, "targets"), DataAttribute(zeros, "targets_task_labels", True)]
    return AvalancheDataset([TensorDataset(x, y)], data_attributes=labels)


network = nn.Sequential(nn.Linear(6, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 1))
plugins = {"naive": [], "replay": [ReplayPlugin(320, 64, 64)]}[method]
strategy = Naive(
    model=network,
    optimizer=torch.optim.Adam(network.parameters(), lr=1e-3),
    criterion=nn.MSELoss(),
    train_mb_size=128,
    plugins=plugins,
    evaluator=EvaluationPlugin(loggers=[]),
)
tests, seconds, matrix = parts("test"), 0.0, []
stream = benchmark_from_datasets(train=[experience(*part) for part in parts("train")]).train_stream
for number, task in enumerate(stream):
    strategy.train_epochs = 38 if number and method == "replay" else 75  # about 300 steps
    started = time.process_time()
    strategy.train(task)
    seconds += time.process_time() - started
    with torch.no_grad():
        matrix.append(
            [float(1 - ((network(x) - y) ** 2).mean() / y.var(correction=0)) for x, y in tests]
        )
print(json.dumps({"seconds": seconds, "acc": np.mean(matrix[-1])}))
