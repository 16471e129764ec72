"""ResNet-32's residual block, computed by layers.c."""

import ctypes
import subprocess
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from unfading.networks.bodies import Residual

# Lavin and Gray's G, which takes a filter's three values to six points.
TO_POINTS = torch.tensor([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]])
FILTER_TRANSFORM = torch.kron(TO_POINTS, TO_POINTS) / 24**2


@cache
def library(channels: int) -> ctypes.CDLL:
    source = Path(__file__).with_suffix(".c")
    with tempfile.TemporaryDirectory() as folder:
        built = f"{folder}/layers.so"
        options = ["-O2", "-march=native", "-fopenmp", "-shared", "-fPIC", f"-DCHANNELS={channels}"]
        subprocess.run(["gcc", *options, source, "-o", built], check=True)
        return ctypes.CDLL(built)


def call(function: str, maps: Tensor, *others: Tensor | int | None) -> None:
    arguments = [
        ctypes.c_void_p(each.data_ptr()) if isinstance(each, Tensor) else each
        for each in (maps, *others)
    ]
    getattr(library(maps.shape[1]), function)(*arguments)


def channels_last(maps: Tensor) -> Tensor:
    """Also refuses what the C code would misread."""
    _, channels, height, width = maps.shape
    if maps.dtype != torch.float32 or maps.device.type != "cpu":
        raise ValueError("The Winograd layers need device=cpu and precision=float32.")
    if channels % 16 or height != width or height % 8:
        raise ValueError(f"The Winograd layers cannot take maps of shape {tuple(maps.shape)}.")
    return maps.contiguous(memory_format=torch.channels_last)


def pixel_count(maps: Tensor) -> int:
    return maps.numel() // maps.shape[1]


def convolve(inputs: Tensor, weight: Tensor) -> Tensor:
    filters = FILTER_TRANSFORM @ weight.permute(2, 3, 1, 0).reshape(9, -1)
    outputs = torch.empty_like(inputs)
    call("convolve", inputs, filters, outputs, len(inputs), inputs.shape[2])
    return outputs


class Convolution(torch.autograd.Function):
    """3×3, with stride 1 and as many outputs as inputs."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor) -> Tensor:
        inputs = channels_last(inputs)
        context.save_for_backward(inputs, weight)
        return convolve(inputs, weight)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        inputs, weight = context.saved_tensors
        gradient, channels = channels_last(gradient), len(weight)
        total = torch.zeros(36, channels * channels)
        call("add_filter_gradient", inputs, gradient, total, len(inputs), inputs.shape[2])
        of_weight = (FILTER_TRANSFORM.T @ total).reshape(3, 3, channels, channels)
        of_inputs = convolve(gradient, weight.transpose(0, 1).flip(2, 3))
        return of_inputs, of_weight.permute(3, 2, 0, 1)


def combine(first: Tensor, second: Tensor | None, factors: list[Tensor], relu: bool) -> Tensor:
    outputs = torch.empty_like(first)
    call("combine", first, second, torch.stack(factors).float(), outputs, pixel_count(first), relu)
    return outputs


def batch_statistics(inputs: Tensor, layer: nn.BatchNorm2d) -> tuple[Tensor, Tensor]:
    """The mean and the variance. Also moves the layer's running ones toward them."""
    count = pixel_count(inputs)
    sums = torch.zeros(2, inputs.shape[1], dtype=torch.float64)
    call("add_sums", inputs, inputs, None, None, sums, count)
    mean = sums[0] / count
    variance = (sums[1] / count - mean**2).clamp(min=0)
    layer.running_mean.lerp_(mean.float(), layer.momentum)
    layer.running_var.lerp_(variance.float() * count / (count - 1), layer.momentum)
    layer.num_batches_tracked += 1
    return mean, variance


class Normalisation(torch.autograd.Function):
    """Batch normalisation, then the shortcut if there is one, then ReLU if asked for."""

    @staticmethod
    def forward(
        context: Any,
        inputs: Tensor,
        shortcut: Tensor | None,
        weight: Tensor,
        bias: Tensor,
        layer: nn.BatchNorm2d,
        relu: bool,
    ) -> Tensor:
        inputs = channels_last(inputs)
        shortcut = None if shortcut is None else channels_last(shortcut)
        if layer.training:
            mean, variance = batch_statistics(inputs, layer)
        else:
            mean, variance = layer.running_mean.double(), layer.running_var.double()
        deviation = (variance + layer.eps).sqrt()
        scale = weight / deviation
        factors = [scale, torch.ones_like(scale), bias - scale * mean]
        outputs = combine(inputs, shortcut, factors, relu)
        context.save_for_backward(inputs, outputs if relu else None, mean, deviation, scale)
        context.has_shortcut, context.was_training = shortcut is not None, layer.training
        return outputs

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, gate, mean, deviation, scale = context.saved_tensors
        gradient, count = channels_last(gradient), pixel_count(inputs)
        gated = gradient if gate is None else torch.empty_like(gradient)
        sums = torch.zeros(2, inputs.shape[1], dtype=torch.float64)
        call("add_sums", gradient, inputs, gate, gated, sums, count)
        of_bias = sums[0]
        of_weight = (sums[1] - mean * of_bias) / deviation
        slope = offset = torch.zeros_like(scale)
        if context.was_training:  # the statistics then depend on the inputs too
            slope = -scale * of_weight / deviation / count
            offset = -scale * of_bias / count - slope * mean
        of_inputs = combine(gated, inputs, [scale, slope, offset], relu=False)
        of_shortcut = gated if context.has_shortcut else None
        return of_inputs, of_shortcut, of_weight.float(), of_bias.float(), None, None


def convolved(inputs: Tensor, layer: nn.Conv2d) -> Tensor:
    if layer.stride != (1, 1):
        return layer(inputs)
    return Convolution.apply(inputs, layer.weight)


def normalised(
    inputs: Tensor, layer: nn.BatchNorm2d, shortcut: Tensor | None, relu: bool
) -> Tensor:
    return Normalisation.apply(inputs, shortcut, layer.weight, layer.bias, layer, relu)


def residual_forward(block: Residual, inputs: Tensor) -> Tensor:
    """Stands in for `Residual.forward`."""
    first, first_norm, _, second, second_norm = block.branch
    hidden = normalised(convolved(inputs, first), first_norm, None, relu=True)
    shortcut = block.shortcut(inputs)
    return normalised(convolved(hidden, second), second_norm, shortcut, block.final_relu)
