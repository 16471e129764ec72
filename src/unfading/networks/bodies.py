"""The bodies that turn inputs into features."""

import copy
import inspect
import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from unfading.contract import Spec
from unfading.errors import InputError, unknown_name
from unfading.networks.fine_tuning import fine_tuned_body
from unfading.networks.recipes import Recipe, is_image
from unfading.usercode.loading import load_object

_WIDTHS_OF_18 = [64] * 2 + [128] * 2 + [256] * 2 + [512] * 2
_WIDTHS_OF_32 = [16] * 5 + [32] * 5 + [64] * 5


def build_body(recipe: Recipe, spec: Spec) -> nn.Module:
    """Draws from PyTorch's global generator, which the caller has seeded."""
    network = recipe.network
    if not isinstance(network, str):
        return _own_network(network, spec)
    if recipe.is_fine_tuned:
        return fine_tuned_body(recipe, spec)
    if "::" in network:
        return _own_network(load_object(network), spec)
    if network == "mlp":
        return MLP(math.prod(spec.input_shape), recipe.hidden, recipe.init)
    if network == "mlp-bn":
        return normalised_mlp(math.prod(spec.input_shape), recipe.hidden)
    if network not in IMAGE_NETWORKS:
        raise unknown_name(
            "network", network, ["mlp", "mlp-bn", *IMAGE_NETWORKS, "hf:NAME", "file.py::Class"]
        )
    if not is_image(spec.input_shape):
        raise InputError(f"{network} needs images, but the inputs have shape {spec.input_shape}.")
    return IMAGE_NETWORKS[network]()


def _own_network(network: Any, spec: Spec) -> nn.Module:
    """A module is copied; a class or function is called, with the Spec if it takes one."""
    if isinstance(network, nn.Module):
        return copy.deepcopy(network)
    if callable(network):
        wants_spec = "spec" in inspect.signature(network).parameters
        try:
            network = network(spec=spec) if wants_spec else network()
        except TypeError as error:
            raise InputError(f"A network is built with no argument but `spec`: {error}.") from None
    if not isinstance(network, nn.Module):
        raise InputError(f"The network must be a torch.nn.Module, not {type(network).__name__}.")
    return network


def dense(inputs: int, outputs: int, init: str) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)  # its weights and biases start uniform in ±1/√inputs
    if init == "xavier":
        nn.init.xavier_uniform_(layer.weight)
    if init == "lecun":
        nn.init.kaiming_uniform_(layer.weight, nonlinearity="linear")
    if init != "pytorch":
        nn.init.zeros_(layer.bias)
    return layer


class MLP(nn.Sequential):
    def __init__(self, inputs: int, hidden: tuple[int, ...], init: str) -> None:
        super().__init__(nn.Flatten())
        for widths in pairwise((inputs, *hidden)):
            self.extend([dense(*widths, init), nn.ReLU()])


def normalised_mlp(inputs: int, hidden: tuple[int, ...]) -> nn.Module:
    """GDumb's. The model normalises its outputs too."""
    body = nn.Sequential(nn.Flatten())
    for widths in pairwise((inputs, *hidden)):
        body.extend([nn.Linear(*widths, bias=False), nn.BatchNorm1d(widths[1], 1e-6), nn.ReLU()])
    return body


class Residual(nn.Module):
    def __init__(self, branch: list[nn.Module], shortcut: nn.Module, final_relu: bool = True):
        super().__init__()
        self.branch, self.shortcut, self.final_relu = nn.Sequential(*branch), shortcut, final_relu

    def forward(self, x: Tensor) -> Tensor:
        total: Tensor = self.branch(x) + self.shortcut(x)
        return total.relu_() if self.final_relu else total


def _convolve(inputs: int, outputs: int, size: int, stride: int = 1) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return [convolution, nn.BatchNorm2d(outputs)]


def _shortcut(inputs: int, outputs: int, stride: int) -> nn.Module:
    keeps_shape = inputs == outputs and stride == 1
    return nn.Identity() if keeps_shape else nn.Sequential(*_convolve(inputs, outputs, 1, stride))


class PaddedShortcut(nn.Module):
    """Has no weights: it takes every `stride`-th pixel, and appends channels of zeros."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.added, self.stride = outputs - inputs, stride

    def forward(self, x: Tensor) -> Tensor:
        if not self.added:
            return x
        return functional.pad(x[:, :, :: self.stride, :: self.stride], (0, 0, 0, 0, 0, self.added))


def _pooled(layers: list[nn.Module], fan: Any) -> nn.Module:
    """Convolutions start as Kaiming's normal by that `fan`, or with None as PyTorch has them."""
    body = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())
    for layer in body.modules():
        if fan and isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight, mode=fan, nonlinearity="relu")
    return body


def resnet18() -> nn.Module:
    """The form for small images: a 3×3 stem, and no pooling after it."""
    return _basic_blocks(_WIDTHS_OF_18, "fan_out")


def mammoths_resnet18() -> nn.Module:
    """The same network, with PyTorch's initial weights."""
    return _basic_blocks(_WIDTHS_OF_18, None)


def resnet32() -> nn.Module:
    """IIRC's CIFAR network: projection shortcuts, and no ReLU after the last block."""
    return _basic_blocks(_WIDTHS_OF_32, "fan_in", ends_in_relu=False)


def pycils_resnet32() -> nn.Module:
    """The CIFAR network of He et al. (2016), whose shortcuts have no weights."""
    return _basic_blocks(_WIDTHS_OF_32, "fan_out", shortcut=PaddedShortcut)


def _basic_blocks(
    widths: list[int],
    fan: str | None,
    ends_in_relu: bool = True,
    shortcut: Callable[[int, int, int], nn.Module] = _shortcut,
) -> nn.Module:
    layers, inputs = [*_convolve(3, widths[0], 3), nn.ReLU(inplace=True)], widths[0]
    for block, width in enumerate(widths, start=1):
        stride = 1 if width == inputs else 2
        branch = [*_convolve(inputs, width, 3, stride), nn.ReLU(inplace=True)]
        branch += _convolve(width, width, 3)
        rectifies = ends_in_relu or block < len(widths)
        layers.append(Residual(branch, shortcut(inputs, width, stride), rectifies))
        inputs = width
    return _pooled(layers, fan)


def resnet50() -> nn.Module:
    """He et al. (2016), with the stride on each block's 3×3 convolution."""
    layers, inputs = [*_convolve(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)], 64
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            stride = 2 if block == 0 and width > 64 else 1
            branch = [*_convolve(inputs, width, 1), nn.ReLU(inplace=True)]
            branch += [*_convolve(width, width, 3, stride), nn.ReLU(inplace=True)]
            branch += _convolve(width, 4 * width, 1)
            layers.append(Residual(branch, _shortcut(inputs, 4 * width, stride)))
            inputs = 4 * width
    return _pooled(layers, "fan_out")


IMAGE_NETWORKS = {
    "resnet18": resnet18,
    "resnet18-mammoth": mammoths_resnet18,
    "resnet32": resnet32,
    "resnet32-pycil": pycils_resnet32,
    "resnet50": resnet50,
}
