"""The shipped CIFAR studies' methods, step by step, against what PyCIL and Mammoth computed.

The figures come from github.com/G-U-N/PyCIL at 87cc411 and github.com/aimagelab/mammoth at its tag
neurips2020 (both MIT licence), in float64, on the images that `stream` generates. Those programs
were given our first weights, batches, held-out rows and draws from the reservoir. Only the network,
the lengths and the buffer are smaller than in the studies, and nothing is augmented.
"""

import json
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from torch import nn

from helpers import ROOT
from unfading import learners, streams
from unfading.learners.gradient import bic
from unfading.networks.bodies import IMAGE_NETWORKS
from unfading.streams.benchmarks.split import IMAGES_SOFTMAX, MAMMOTH_CIFAR10
from unfading.study.config import read_study

AGREEMENT = 2e-5
SHORT = {"total": 48, "epochs": 8, "milestones": [4, 6]}
SHORT_FIRST = SHORT | {"first_task_epochs": 10, "first_task_milestones": [7, 9]}
DRAWING = {"total": 20, "epochs": 2, "batch_size": 13, "replay_batch": 8}
CASES = {
    "Replay": ("pycil-cifar100", SHORT_FIRST),
    "iCaRL": ("pycil-cifar100", SHORT_FIRST),
    "BiC": ("pycil-cifar100", SHORT),
    "WA": ("pycil-cifar100", SHORT_FIRST),
    "ER 200": ("mammoth-cifar10", DRAWING),
    "DER++ 200": ("mammoth-cifar10", DRAWING),
    "DER++ 500": ("mammoth-cifar100", DRAWING | {"milestones": [1]}),
}


@cache
def recorded():
    return json.loads((ROOT / "tests/data/class-incremental-traces.json").read_text())


@cache
def stream():
    """Three tasks of two classes. Each class has 26 training images, and then two for testing."""
    rng, y = np.random.RandomState(0), np.repeat([*range(6), *range(6)], [26] * 6 + [2] * 6)
    x = (rng.randint(0, 100, (6, 4, 4, 3))[y] + rng.randint(0, 156, (168, 4, 4, 3))).astype(
        np.uint8
    )
    parts = [(x[rows], y[rows].astype(str), y[rows] // 2) for rows in (np.s_[:156], np.s_[156:])]
    return streams.from_arrays(*parts[0], test=parts[1])


def first_weights():
    """Of the convolution, and of the head with its biases."""
    rng = np.random.RandomState(1)
    return [torch.tensor(rng.uniform(-0.25, 0.25, shape)) for shape in ((4, 3, 3, 3), (6, 16), 6)]


def small_body():
    body = nn.Sequential(nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4), nn.Tanh(), nn.Flatten())
    body[0].weight.data.copy_(first_weights()[0])
    return body


def started(label, **changed):
    study, shorter = CASES[label]
    choice = next(m for m in read_study(study).experiments[0].methods if m.title == label)
    settings = (
        choice.recipe | choice.settings | shorter | {"network": small_body(), "augment": False}
    )
    learner = learners.make(choice.source, **settings | changed)
    preset = MAMMOTH_CIFAR10 if study == "mammoth-cifar10" else IMAGES_SOFTMAX
    learner.start(replace(stream(), preset=preset).spec("cpu"), 0)
    head, (_, weights, biases) = learner.model.head, first_weights()

    def first_values(outputs, *features):
        start = sum(map(len, head.weights if features else head.biases))
        return (weights if features else biases)[start : start + outputs].float()

    head._uniform = first_values
    return learner


def computed(label, **changed):
    learner, test_images, tasks = started(label, **changed), stream().x[156:], []
    for stage in range(3):
        losses = []
        lesson = stream().lesson(stage)
        learner.learn(replace(lesson, log=lambda step, loss, rate, to=losses: to.append(loss)))
        kept = [(image == stream().x).all(axis=(1, 2, 3)).argmax() for image in learner.memory.x]
        ours = {"loss": losses, "logits": learner.model.infer(test_images), "stored": kept}
        if label == "iCaRL":
            ours["distances"] = 2 - 2 * learner.outputs_for(test_images)
        tasks.append(ours)
    return tasks


def difference(label, keys=("loss", "logits", "distances"), **changed):
    pairs = zip(computed(label, **changed), recorded()["methods"][label], strict=True)
    return max(
        np.abs(np.asarray(ours[key]) - theirs[key]).max()
        for ours, theirs in pairs
        for key in theirs.keys() & keys
    )


@pytest.mark.parametrize("label", CASES)
def test_losses_logits_and_stored_rows_are_the_authors(label):
    assert difference(label, ("loss", "logits", "distances", "stored")) < AGREEMENT


@pytest.mark.parametrize(
    ("label", "changed"),
    [
        ("Replay", {"herding": False}),
        ("Replay", {"milestones": [4, 7]}),
        ("Replay", {"first_task_milestones": [7]}),
        ("Replay", {"first_task_weight_decay": None}),
        ("iCaRL", {"temperature": 2.02}),
        ("WA", {"temperature": 2.02}),
        ("WA", {"weight_decay": 5e-4}),
        ("BiC", {"held_out": 0.15}),
        ("BiC", {"correction_epochs": 100}),
        ("BiC", {"double_softmax": False}),
        ("ER 200", {"lr": 0.101}),
        ("DER++ 200", {"alpha": 0.11}),
        ("DER++ 200", {"beta": 0.51}),
        ("DER++ 500", {"lr_cut": 0.2}),
    ],
)
def test_a_small_change_of_a_setting_is_noticed(label, changed):
    assert difference(label, **changed) > 10 * AGREEMENT


@pytest.mark.parametrize("changed", [{"lr": 0.11}, {"weight_decay": 0.0}, {"milestones": (60,)}])
def test_a_change_of_bics_constants_is_noticed(changed, monkeypatch):
    monkeypatch.setattr(bic, "CORRECTION", bic.CORRECTION.model_copy(update=changed))
    assert difference("BiC") > 10 * AGREEMENT


def with_seeded_weights(network):
    """The network in float64, and an input for it."""
    rng = np.random.RandomState(0)
    for weight in network.double().parameters():
        scale = weight[0].numel() ** -0.5 if weight.ndim == 4 else 1.0
        weight.data.copy_(torch.tensor(rng.standard_normal(weight.shape) * scale))
    return network, torch.tensor(rng.standard_normal((2, 3, 32, 32)))


@pytest.mark.parametrize("name", ["resnet32-pycil", "resnet18-mammoth"])
def test_a_resnet_starts_and_computes_as_the_authors(name):
    torch.manual_seed(0)
    network, theirs = IMAGE_NETWORKS[name](), recorded()["networks"][name]
    deviations = [weight.std().item() for weight in network.parameters() if weight.ndim == 4]
    np.testing.assert_allclose(deviations, theirs["first_deviations"], rtol=0.15)
    network, x = with_seeded_weights(network)
    with torch.no_grad():
        np.testing.assert_allclose(network(x)[:, :32], theirs["features"], rtol=1e-6, atol=1e-7)
