"""The paper's baselines, step by step, against figures that the authors' code computed.

The figures come from github.com/chandar-lab/IIRC (Abdelsalam et al., 2021, MIT licence) at ae6ffcf,
in float64, on generated images. No random draw matters: an epoch is one batch, nothing is
augmented, and replay and A-GEM keep every row. Weight decay is 0.01, so that float32 can see it.
"""

import json
from contextlib import nullcontext
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
import torch
from torch import nn

from helpers import ROOT
from unfading import Lesson, Spec, learners, metrics
from unfading.networks.bodies import resnet32
from unfading.streams.presets import preset_named

TRACES = json.loads((ROOT / "tests/data/iirc-reference-traces.json").read_text())
IMAGES = np.array(TRACES["images"], np.uint8)
WEIGHTS = {name: torch.tensor(values) for name, values in TRACES["weights"].items()}
AGREEMENT = 2e-5


def with_the_references_weights(method, settings):
    body = nn.Sequential(nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4), nn.Tanh(), nn.Flatten())
    body[0].weight.data.copy_(WEIGHTS["conv"])
    learner = learners.make(method, **TRACES["settings"] | settings, network=body)
    learner.start(Spec((4, 4, 3), "labels", 0, preset_named("cifar"), "cpu"), 0)
    head = learner.model.head

    def first_values(outputs, *features):
        start = sum(map(len, head.weights if features else head.biases))
        return WEIGHTS["head" if features else "bias"][start : start + outputs].clone()

    head._uniform = first_values
    return learner


def record_steps(learner):
    steps, plan, model = {"loss": [], "gradient_norm": []}, learner.plan, learner.model

    def recording(lesson):
        own = plan(lesson)

        def loss(batch):
            value = own.loss(batch) if own.loss else model.loss(model(batch.inputs), batch.targets)
            steps["loss"].append(value.item())
            return value

        def transform(batch):
            if own.transform:
                own.transform(batch)
            gradients = [weight.grad.flatten() for weight in model.trainable().values()]
            steps["gradient_norm"].append(torch.cat(gradients).norm().item())

        return replace(own, loss=loss, transform=transform)

    learner.plan = recording
    return steps


def labelled(part, classes):
    return IMAGES[part["rows"]], np.array([np.isin(range(classes), row) for row in part["labels"]])


def scripted_validation(scores):
    if not scores:
        return nullcontext()
    return patch("unfading.learners.gradient.task.validation_score", side_effect=scores)


def replayed(name, **changed):
    """For each task: what we computed, and what the reference did."""
    case = TRACES["methods"][name]
    learner = with_the_references_weights(
        name.removesuffix("-scripted"), case["settings"] | changed
    )
    steps, classes = record_steps(learner), 0
    for added, task in zip(TRACES["classes_per_task"], case["tasks"], strict=False):
        classes += added
        rows = *labelled(task["train"], classes), *labelled(task["validation"], classes)
        lesson = Lesson(*rows, range(classes - added, classes), cumulative=name == "joint")
        with scripted_validation(case.get("validation_scores")):
            learner.learn(lesson)
        x, truth = labelled(task["test"], classes)
        ours = steps | {"logits": learner.model.infer(x).numpy()}
        ours["pw_js"] = metrics.pw_js(truth=truth, predictions=learner.predict(x))
        yield learner, ours, task
        steps.update(loss=[], gradient_norm=[])


def difference(ours, theirs):
    return max(np.abs(np.subtract(value, theirs[key])).max() for key, value in ours.items())


@pytest.mark.parametrize("name", TRACES["methods"])
def test_losses_gradients_logits_and_exemplars_are_the_references(name):
    for learner, ours, theirs in replayed(name):
        assert difference(ours, theirs) < AGREEMENT
        if theirs["exemplars"]:
            kept = [(image == IMAGES).all(axis=(1, 2, 3)).argmax() for image in learner.memory.x]
            assert (sorted(kept) if name in ("replay", "agem") else kept) == theirs["exemplars"]


@pytest.mark.parametrize(
    ("name", "changed"),
    [
        ("lucir", {"margin": 0.49}),
        ("lucir", {"strength": 4.9}),
        ("naive", {"weight_decay": 0.011}),
        ("naive-scripted", {"keep_epoch": "last"}),
        ("naive-scripted", {"schedule": "constant"}),
        ("agem", {"keep": 0}),
        ("icarl-norm", {"cosine_scale": 1.01}),
    ],
)
def test_a_small_change_of_method_is_noticed(name, changed):
    assert max(difference(*task[1:]) for task in replayed(name, **changed)) > 100 * AGREEMENT


def test_resnet32_computes_the_references_features_and_gradients():
    network, rng = resnet32().double(), np.random.RandomState(0)
    for weight in network.parameters():
        scale = weight[0].numel() ** -0.5 if weight.ndim == 4 else 1.0
        weight.data.copy_(torch.tensor(rng.standard_normal(weight.shape) * scale))
    features = network(torch.tensor(rng.standard_normal((4, 3, 8, 8))))
    features.square().mean().backward()
    norms = [weight.grad.norm().item() for weight in network.parameters()]
    np.testing.assert_allclose(features.detach(), TRACES["resnet32"]["features"], rtol=AGREEMENT)
    np.testing.assert_allclose(norms, TRACES["resnet32"]["gradient_norms"], rtol=AGREEMENT)
