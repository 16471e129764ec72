"""What ridge's accuracy costs in state, and what a Gaussian process gets from all the rows."""

import sys

import numpy as np
import torch

from unfading import Stream, evaluate, learners, metrics, streams

SEEDS = range(5)


def gaussian_process(stream: Stream) -> float:
    """A squared-exponential kernel with a length for each input, tuned by its evidence.

    The tuning uses 1,000 training rows; the fit uses all of them.
    """
    rows = np.concatenate([task.train for task in stream])
    x, y = torch.tensor(stream.x).double(), torch.tensor(stream.y)
    logs = torch.tensor([0.0] * x.shape[1] + [0.0, -5.0], dtype=torch.float64, requires_grad=True)

    def kernel(a: np.ndarray, b: np.ndarray) -> torch.Tensor:
        left, right = x[a.copy()] / logs[:-2].exp(), x[b.copy()] / logs[:-2].exp()
        squares = left.square().sum(1)[:, None] + right.square().sum(1) - 2 * left @ right.T
        return (logs[-2] - squares / 2).exp()

    def factor(used: np.ndarray) -> torch.Tensor:
        return torch.linalg.cholesky(
            kernel(used, used) + (logs[-1].exp() + 1e-6) * torch.eye(len(used))
        )

    def surprise() -> torch.Tensor:
        search.zero_grad()
        lower = factor(some)
        loss = (y[some] * y[some].cholesky_solve(lower)).sum() / 2 + lower.diagonal().log().sum()
        (loss / len(some)).backward()
        return loss / len(some)

    some = np.random.default_rng(0).choice(rows, 1000, replace=False)
    search = torch.optim.LBFGS([logs], max_iter=15, line_search_fn="strong_wolfe")
    search.step(surprise)
    with torch.no_grad():
        weights = y[rows].cholesky_solve(factor(rows))
        pairs = [(stream.y[task.test], kernel(task.test, rows) @ weights) for task in stream]
    return np.mean(
        [metrics.r2(truth=truth, predictions=predicted.numpy()) for truth, predicted in pairs]
    )


torch.set_num_threads(1)
for features in map(int, sys.argv[1:] or (200, 700, 1400, 2800)):
    runs = [
        evaluate(learners.Ridge(features=features), streams.load("ten-part", seed))
        for seed in SEEDS
    ]
    accuracy, size = np.mean([run.metrics["acc"] for run in runs]), runs[0].cost["state_bytes"]
    print(
        f"features={features}: ACC {accuracy:.3f}, {size / 1e6:.2f} MB, as much as "
        f"{size // 28:,} rows"
    )
accuracy = np.mean([gaussian_process(streams.load("ten-part", seed)) for seed in SEEDS])
print(f"Gaussian process: ACC {accuracy:.3f}")
