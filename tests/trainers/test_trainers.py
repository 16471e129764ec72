"""The two trainers against each other, and the methods against plain PyTorch."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from pytest import approx
from torch import nn
from torch.nn.functional import mse_loss

import unfading
from helpers import small_labels, small_values
from unfading import Lesson, Spec, evaluate, learners
from unfading.networks import feeds
from unfading.networks.bodies import resnet32, resnet50
from unfading.networks.model import Model
from unfading.networks.recipes import Recipe
from unfading.streams.presets import preset_named
from unfading.trainers import gradients
from unfading.trainers.loop import follow_validation
from unfading.trainers.plan import Plan, Rows, Session
from unfading.trainers.timetable import Timetable


def flat(module):
    return torch.cat([value.detach().flatten() for value in module.parameters()])


def taught(method, stream, tasks, **settings):
    learner = learners.make(method, **settings)
    learner.start(stream.spec("cpu"), 0)
    for stage in range(tasks):
        learner.learn(stream.lesson(stage))
    return learner


@pytest.mark.parametrize("hidden", [[], [5], [64, 64], [33, 17, 9]])
@pytest.mark.parametrize(
    "method",
    [
        "naive:steps=5",
        "ewc:steps=5",
        "si:steps=5,strength=50",
        "replay:epochs=2,batch_size=20,schedule=cosine",
    ],
)
@pytest.mark.parametrize("targets", [1, 2])
def test_the_trainers_agree(method, hidden, targets):
    stream = small_values(f=lambda x: np.sin(x[:, :targets]))
    fused, plain = (taught(method, stream, 3, hidden=hidden, trainer=t) for t in ("fused", "torch"))
    assert (fused.training.trainers, plain.training.trainers) == (["fused"], ["torch"])
    torch.testing.assert_close(flat(fused.model), flat(plain.model), atol=2e-5, rtol=0)
    assert (
        flat(fused.model) - flat(taught(method, stream, 0, hidden=hidden).model)
    ).abs().max() > 2e-3


def test_the_trainers_agree_on_acc_over_seeds():
    methods = ["replay:trainer=fused", "replay:trainer=torch"]
    runs = unfading.run("ten-part", methods, "0-2", settings={"tasks": 3}, jobs=1).runs
    fused, plain = (np.mean([run.metrics["acc"] for run in runs[i::2]]) for i in (0, 1))
    assert fused == approx(plain, abs=0.02)


def plain_version(method, stream, strength, steps):
    """One penalty term for each finished part, differentiated by autograd."""
    start = taught("naive", stream, 0, steps=steps)
    network = nn.Sequential(copy.deepcopy(start.model.body), copy.deepcopy(start.model.head))
    weights, finished = list(network.parameters()), []
    adam = torch.optim.Adam(weights, lr=1e-3)
    for part in range(3):
        lesson = stream.lesson(part)
        x, y = torch.tensor(lesson.x), torch.tensor(lesson.y, dtype=torch.float32)
        drawn = Timetable(start.settings, Plan(Rows(lesson.x, lesson.y)), 0, part).round(0).rows
        origin, path = flat(network), 0
        for batch in drawn.reshape(steps, -1):
            now = torch.cat([value.flatten() for value in weights])
            penalty = sum((importance * (now - old) ** 2).sum() for importance, old in finished)
            adam.zero_grad()
            (mse_loss(network(x[batch]), y[batch]) + strength / 2 * penalty).backward()
            adam.step()
            path = path - torch.cat([v.grad.flatten() for v in weights]) * (
                flat(network) - now.detach()
            )

        def row_gradient(loss):
            return torch.cat([g.flatten() for g in torch.autograd.grad(loss, weights)])

        outputs = [(network(x[[i]]), y[[i]]) for i in range(len(x))]
        if method == "si":
            importance = path.clamp(min=0) / ((flat(network) - origin) ** 2 + 0.1)
        elif method == "ewc":
            importance = sum(row_gradient(mse_loss(*pair)) ** 2 for pair in outputs) / len(x)
        else:
            importance = sum(row_gradient((out**2).sum()).abs() for out, _ in outputs) / len(x)
        finished.append((importance, flat(network)))
    return flat(network)


@pytest.mark.parametrize("trainer", ["fused", "torch"])
@pytest.mark.parametrize(("method", "strength"), [("ewc", 100), ("si", 100), ("mas", 10)])
def test_penalties_match_plain_pytorch(method, strength, trainer):
    stream = small_values()
    ours = flat(taught(method, stream, 3, steps=6, strength=strength, trainer=trainer).model)
    torch.testing.assert_close(ours, plain_version(method, stream, strength, 6), atol=3e-5, rtol=0)
    assert (ours - flat(taught("naive", stream, 3, steps=6).model)).abs().max() > 1e-3


@pytest.mark.parametrize("trainer", ["fused", "torch"])
@pytest.mark.parametrize("method", ["ewc", "si", "mas"])
def test_strength_zero_is_naive_and_warns(method, trainer):
    def run(text):
        return evaluate(learners.make(text, steps=20, trainer=trainer), small_values())

    naive, zero, some = run("naive"), run(f"{method}:strength=0"), run(method)
    assert zero.matrix == naive.matrix != some.matrix
    assert "zero everywhere" in zero.warnings[0] and not some.warnings


def one_weight(learner, x, y):
    """y = w·x from w = 0."""
    learner.start(Spec((1,), preset=preset_named("ten-part"), device="cpu"), 0)
    x, y = np.c_[x].astype(np.float32), np.c_[y].astype(float)
    learner.learn(Lesson(x, y, x[:0], y[:0], range(1)))
    return learner.penalty.weight["body.weight"].item()


def zero_line():
    line = nn.Linear(1, 1, bias=False)
    nn.init.zeros_(line.weight)
    return line


def test_the_path_integral_by_hand():
    # Gradients −2 and −1.6 move w by 0.2 and 0.16.
    learner = learners.SI(network=zero_line, optimizer="sgd", momentum=0, lr=0.1, steps=2)
    assert one_weight(learner, [1], [1]) == approx((0.4 + 0.256) / (0.36**2 + 0.1))


def test_row_gradients_of_opposite_sign_do_not_cancel():
    learner = learners.EWC(network=zero_line, strength=1, epochs=1)
    assert one_weight(learner, [1, 1], [0.5, -0.5]) == approx(1)


class Branching(nn.Linear):
    def forward(self, x):
        return super().forward(x if x.sum() > 0 else -x)


@pytest.mark.parametrize(
    "network", ["mlp", nn.Sequential(nn.Linear(6, 4), nn.Tanh(), nn.Linear(4, 1)), Branching(6, 1)]
)
def test_the_vectorised_fisher_equals_a_loop(network):
    lesson = small_values().lesson(0)
    model = Model(Recipe(network=network), Spec((6,), device="cpu"), 0)
    ours = gradients.mean_row_gradient(model, Rows(lesson.x, lesson.y), model.loss, torch.square)
    pairs = zip(
        torch.tensor(lesson.x).split(1), torch.tensor(lesson.y).float().split(1), strict=True
    )
    each = [torch.autograd.grad(mse_loss(model(x), y), list(model.parameters())) for x, y in pairs]
    for fisher, rows in zip(ours.values(), zip(*each, strict=True), strict=True):
        torch.testing.assert_close(fisher, torch.stack(rows).square().mean(dim=0))


def test_half_of_a_replay_batch_is_stored_rows():
    def rows(count):
        return Rows(np.zeros((count, 1)), np.zeros((count, 1)))

    drawn = Timetable(Recipe(), Plan(rows(500), replayed=rows(3)), 0, 1).round(0).rows
    assert ((drawn.reshape(300, 128) >= 500).sum(axis=1) == 64).all()


def test_the_plateau_rule_and_the_best_epoch():
    epoch, session, rates = None, Session(), []
    model = SimpleNamespace(
        recipe=Recipe(schedule="plateau", keep_epoch="best"), weights=lambda: {"epoch": epoch}
    )
    for epoch, score in enumerate([0.5, 0.5009, 0.5009] + [0.4] * 21):  # noqa: B007
        follow_validation(model, session, score, SimpleNamespace(weights=dict))
        rates.append(session.rate_factor)
    assert rates == approx([1] * 11 + [0.1] * 11 + [0.01] * 2)
    assert session.best_weights == {"epoch": 2}


def test_later_head_rows_shrink_as_unused_rows_would():
    learner = taught(
        "naive",
        small_labels(),
        1,
        optimizer="sgd",
        lr=0.1,
        weight_decay=0.1,
        steps=20,
        schedule="constant",
    )
    unused = nn.Parameter(torch.ones(()))
    sgd = torch.optim.SGD([unused], lr=0.1, momentum=0.9, weight_decay=0.1)
    for _ in range(20):
        unused.grad = torch.zeros(())
        sgd.step()
    assert learner.model.head.decay.item() == approx(unused.item(), abs=1e-6)


def test_the_networks_have_their_published_sizes():
    assert len(flat(resnet32())) == 466_256
    assert len(flat(resnet50())) == 25_557_032 - 2049 * 1000
    assert resnet32()[:-2](torch.randn(2, 3, 32, 32)).min() < 0


def test_batched_augmentation_equals_padding_cropping_and_flipping():
    pixels = np.random.default_rng(0).integers(0, 256, (3, 8, 10, 3), dtype=np.uint8)
    draws = [[0, 8, 0], [4, 4, 1], [7, 1, 1]]
    ours = feeds.crop_and_flip(torch.tensor(pixels), torch.tensor(draws))
    for image, result, (top, left, flip) in zip(pixels, ours, draws, strict=True):
        crop = np.pad(image, ((4, 4), (4, 4), (0, 0)))[top : top + 8, left : left + 10]
        np.testing.assert_array_equal(result, crop[:, ::-1] if flip else crop)


def test_pixels_are_normalised_and_channels_last():
    feed = feeds.make_feed(
        np.full((2, 4, 4, 3), 255, np.uint8), Recipe(pixels="cifar"), torch.device("cpu")
    )
    batch = next(feed.in_order(2))
    assert batch.is_contiguous(memory_format=torch.channels_last)
    assert batch[0, :, 0, 0].tolist() == approx([0.4929 / 0.2009, 0.5134 / 0.1984, 0.5591 / 0.2023])
