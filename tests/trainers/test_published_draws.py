"""`draws=published` against a plain loop that draws as the ten-part author does."""

import pytest
import torch
from pytest import approx
from torch import nn
from torch.nn.functional import mse_loss

from helpers import small_values
from unfading import evaluate, learners, streams

SEED, STEPS = 3, 4


def as_the_author(method, stream):
    weights, batches, fisher = (torch.Generator().manual_seed(SEED + n) for n in (0, 10007, 20011))
    net = nn.Sequential(nn.Linear(6, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 1))
    for layer in net[::2]:
        uniform = torch.rand(layer.weight.shape, generator=weights)
        layer.weight.data = (2 * uniform - 1) / layer.in_features**0.5
        layer.bias.data.zero_()
    adam, store, terms = torch.optim.Adam(net.parameters(), 1e-3), torch.zeros(0, 7), []

    def draw(rows, count, source=batches):
        return rows[torch.randint(len(rows), (count,), generator=source)]

    def loss(rows):
        return mse_loss(net(rows[:, :6]), rows[:, 6:])

    for lesson in map(stream.lesson, range(len(stream))):
        rows = torch.cat([torch.tensor(lesson.x), torch.tensor(lesson.y).float()], dim=1)
        if method == "joint":
            rows = store = torch.cat([store, rows])
        for _ in range(STEPS):
            mixes = method == "replay" and len(store)
            batch = torch.cat([draw(rows, 64), draw(store, 64)]) if mixes else draw(rows, 128)
            adam.zero_grad()
            (loss(batch) + sum(50 * (f * (w - old) ** 2).sum() for w, f, old in terms)).backward()
            adam.step()
        if method == "replay":
            store = torch.cat([store, rows[torch.randperm(len(rows), generator=batches)[:32]]])
        if method == "ewc:fisher=batch":
            each = [
                torch.autograd.grad(loss(draw(rows, 64, fisher)), list(net.parameters()))
                for _ in range(16)
            ]
            for weight, *gradients in zip(net.parameters(), *each, strict=True):
                terms.append(
                    (weight, torch.stack(gradients).square().mean(0), weight.detach().clone())
                )
    return net


@pytest.mark.parametrize("trainer", ["fused", "torch"])
@pytest.mark.parametrize("method", ["naive", "replay", "joint", "ewc:fisher=batch"])
def test_it_repeats_the_authors_draws(method, trainer):
    stream = small_values(SEED)
    learner = learners.make(method, draws="published", steps=STEPS, lr=1e-3, trainer=trainer)
    evaluate(learner, stream)
    expected = as_the_author(method, stream).parameters()
    torch.testing.assert_close(list(learner.model.parameters()), list(expected), atol=3e-5, rtol=0)


def test_replay_on_seed_0_has_the_published_figures():
    metrics = evaluate(learners.Replay(draws="published"), streams.load("ten-part", 0)).metrics
    # Another processor's rounding moves these by some thousandths.
    assert metrics["acc"] == approx(0.861, abs=0.02) and metrics["la"] == approx(0.893, abs=0.01)
