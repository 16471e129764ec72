"""The ten-part experiment as one would write it in plain PyTorch: the yardstick for speed."""

import time

import torch
from torch import nn
from torch.nn.functional import mse_loss

from unfading import Stream

STRENGTH = {"ewc": 100.0, "si": 1.0}


def plain_loop(stream: Stream, method: str = "naive") -> float:
    """Seconds of training. The penalty is kept as one quadratic, as in Unfading."""
    torch.set_num_threads(1)
    torch.manual_seed(0)
    network = nn.Sequential(
        nn.Linear(6, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 1)
    )
    weights = list(network.parameters())
    adam = torch.optim.Adam(weights, lr=1e-3)
    lessons = [stream.lesson(stage) for stage in range(len(stream))]
    kept_x, kept_y = torch.zeros(0, 6), torch.zeros(0, 1)
    stiffness, anchor = ([torch.zeros_like(w) for w in weights] for _ in range(2))

    started = time.perf_counter()
    for part, lesson in enumerate(lessons):
        x, y = torch.tensor(lesson.x), torch.tensor(lesson.y, dtype=torch.float32)
        origin, path = [w.detach().clone() for w in weights], [torch.zeros_like(w) for w in weights]
        for _ in range(300):
            rows = torch.randint(len(x), (64 if len(kept_x) else 128,))
            inputs, targets = x[rows], y[rows]
            if len(kept_x):
                rows = torch.randint(len(kept_x), (64,))
                inputs, targets = (
                    torch.cat([inputs, kept_x[rows]]),
                    torch.cat([targets, kept_y[rows]]),
                )
            loss = mse_loss(network(inputs), targets)
            if part and method in STRENGTH:
                terms = zip(weights, stiffness, anchor, strict=True)
                loss = loss + STRENGTH[method] / 2 * sum(
                    (s * (w - a) ** 2).sum() for w, s, a in terms
                )
            adam.zero_grad()
            loss.backward()
            before = [w.detach().clone() for w in weights] if method == "si" else []
            adam.step()
            for total, w, old in zip(path, weights, before, strict=False):
                total -= w.grad * (w.detach() - old)
        if method == "replay":
            rows = torch.randperm(len(x))[:32]
            kept_x, kept_y = torch.cat([kept_x, x[rows]]), torch.cat([kept_y, y[rows]])
        if method in STRENGTH:
            moves = (w.detach() - old for w, old in zip(weights, origin, strict=True))
            added = [p.clamp(min=0) / (move**2 + 0.1) for p, move in zip(path, moves, strict=True)]
            added = batch_fisher(network, x, y) if method == "ewc" else added
            for w, s, a, more in zip(weights, stiffness, anchor, added, strict=True):
                s += more
                a.lerp_(w.detach(), (more / s).nan_to_num())
    return time.perf_counter() - started


def batch_fisher(network: nn.Module, x: torch.Tensor, y: torch.Tensor) -> list[torch.Tensor]:
    weights = list(network.parameters())
    batches = torch.randint(len(x), (16, 64))
    each = [torch.autograd.grad(mse_loss(network(x[rows]), y[rows]), weights) for rows in batches]
    return [torch.stack(gradients).square().mean(dim=0) for gradients in zip(*each, strict=True)]
