"""The manual's IIRC curves were trained with these layers. PyTorch in float64 is the oracle."""

import copy
import runpy
import shutil
import sys
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from helpers import ROOT
from unfading.networks.bodies import Residual, resnet32

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("gcc"), reason="needs Linux and gcc"
)


@pytest.fixture(scope="module")
def layers():
    return SimpleNamespace(**runpy.run_path(str(ROOT / "scripts/winograd/layers.py")))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def outcome(compute, layer, tensors, dtype):
    """The outputs, every gradient, and the running statistics."""
    layer = copy.deepcopy(layer).to(dtype)
    direction, *inputs = (each.detach().to(dtype).requires_grad_() for each in tensors)
    outputs = compute(layer, *inputs)
    gradients = torch.autograd.grad(outputs, [*inputs, *layer.parameters()], direction)
    return [outputs, *gradients, *layer.buffers()]


def assert_agree(found, expected):
    for ours, exact in zip(found, expected, strict=True):
        assert (ours - exact).abs().max() <= 1e-4 * exact.abs().max()


@pytest.mark.parametrize(("channels", "side"), [(16, 32), (32, 16), (64, 8)])
def test_convolution_and_its_gradients_equal_pytorchs(layers, channels, side):
    layer = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
    tensors = torch.randn(2, 11, channels, side, side)  # eleven images leave a part block of tiles
    found = outcome(lambda layer, x: layers.convolved(x, layer), layer, tensors, torch.float32)
    assert_agree(found, outcome(lambda layer, x: layer(x), layer, tensors, torch.float64))


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("relu", [True, False])
def test_normalisation_and_its_gradients_equal_pytorchs(layers, training, relu):
    layer = nn.BatchNorm2d(16).train(training)
    for values in (layer.weight, layer.bias, layer.running_mean, layer.running_var):
        nn.init.uniform_(values, 0.5, 2)
    tensors = 3 * torch.randn(3, 2, 16, 8, 8) + 1

    def ours(layer, x, shortcut):
        return layers.normalised(x, layer, shortcut, relu)

    def plain(layer, x, shortcut):
        total = layer(x) + shortcut
        return total.relu() if relu else total

    found = outcome(ours, layer, tensors, torch.float32)
    assert_agree(found, outcome(plain, layer, tensors, torch.float64))


def test_resnet32_gives_the_same_features(layers, monkeypatch):
    network, images = resnet32(), torch.randn(4, 3, 32, 32)
    expected = copy.deepcopy(network).double()(images.double())
    monkeypatch.setattr(Residual, "forward", layers.residual_forward)
    assert_agree([network(images)], [expected])


def test_maps_that_the_c_code_would_misread_are_refused(layers):
    layer = nn.Conv2d(16, 16, 3, padding=1, bias=False)
    with pytest.raises(ValueError, match="precision=float32"):
        layers.convolved(torch.zeros(1, 16, 8, 8, dtype=torch.bfloat16), layer)
    with pytest.raises(ValueError, match=r"shape \(1, 16, 7, 7\)"):
        layers.convolved(torch.zeros(1, 16, 7, 7), layer)
