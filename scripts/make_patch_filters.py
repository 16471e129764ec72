"""Makes the filters of `--backbone patches` from generated images. No data set is read.

k-means does not repeat to the last digit on every processor, and stored models need the very same
filters, so the result is shipped in the package. Other filters need a new backbone name.

    python scripts/make_patch_filters.py filters.safetensors
"""

import sys

import numpy as np
import torch
from PIL import Image, ImageDraw
from safetensors.torch import save_file
from torch import Tensor
from torch.nn import functional

from unfading.features.patch_network import CONTRAST_FLOOR, PatchNetwork, patches_of

IMAGES, SAMPLES, DRAWN_SIZE, SIZE = 1500, 60_000, 128, 32
FIRST_FILTERS, REDUCED, SECOND_FILTERS = 96, 96, 2304
FIRST_WHITENING_FLOOR, SECOND_WHITENING_POWER, PLACE_WEIGHTS = 0.05, 0.85, (0.7, 0.3, 0.35, 0.5)
BRIGHTNESS_AND_HUES = np.array([[1, 1, 1], [1, 0, -1], [0.4, -0.8, 0.4]])


def dead_leaves(rng: np.random.Generator) -> np.ndarray:
    """Opaque shapes dropped on each other, with radii of density ∝ r⁻³, as in natural scenes."""
    count = rng.integers(60, 1500)
    radii = (6**-2 - rng.random(count) * (6**-2 - 150**-2)) ** -0.5
    contrast, saturation = rng.uniform(0.3, 1.2), rng.random()
    tones = rng.normal(0, (25, 14, 14)) + contrast * rng.normal(0, (55, 18, 12), (count, 3))
    colours = 120 + tones * (1, saturation, saturation) @ BRIGHTNESS_AND_HUES
    colours = [tuple(colour) for colour in colours.clip(0, 255).astype(int)]
    image = Image.new("RGB", (DRAWN_SIZE, DRAWN_SIZE), colours[0])
    for radius, colour in zip(radii, colours, strict=True):
        corners = rng.choice([3, 4, 4, 5, 20, 20])
        outline = np.exp(1j * np.pi * (2 * np.arange(corners) + 1) / corners)
        stretch = rng.lognormal(0, 0.4)
        turn = rng.uniform(0, 2 * np.pi) if rng.random() < 0.7 else 0
        outline = (outline.real * stretch + 1j * outline.imag / stretch) * np.exp(1j * turn)
        points = radius * np.c_[outline.real, outline.imag] + rng.uniform(-16, DRAWN_SIZE + 16, 2)
        ImageDraw.Draw(image).polygon(points.ravel().tolist(), fill=colour)
    return np.asarray(image.resize((SIZE, SIZE), Image.Resampling.LANCZOS))


def sample(points: Tensor) -> Tensor:
    points = points.flatten(0, -2)
    return points[torch.randperm(len(points))[:SAMPLES]]


def directions(points: Tensor, count: int, rounds: int) -> Tensor:
    """Spherical k-means, blind to sign. One direction a column."""
    found = functional.normalize(points[:count])
    for _ in range(rounds):
        responses = points @ found.T
        nearest = responses.abs().argmax(dim=1)
        pulls = points * responses.gather(1, nearest[:, None])
        found = functional.normalize(found.index_add(0, nearest, pulls))
    return found.T


def with_unit_responses(filters: Tensor, points: Tensor) -> Tensor:
    return filters / (points @ filters).std()


def make_filters() -> dict[str, Tensor]:
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    pixels = torch.tensor(np.array([dead_leaves(rng) for _ in range(IMAGES)]))

    patches = sample(patches_of(pixels).flatten(3)).float()
    patches = functional.layer_norm(patches, patches.shape[1:], eps=CONTRAST_FLOOR)
    variances, axes = torch.linalg.eigh(patches.T @ patches / len(patches))
    whitener = axes * (variances + FIRST_WHITENING_FLOOR).rsqrt() @ axes.T
    first = whitener @ directions(patches @ whitener, FIRST_FILTERS, rounds=6)
    weights = {"first": with_unit_responses(first, patches), "gain": torch.ones(())}

    network = PatchNetwork(weights, SIZE)
    cells = torch.cat([network.first_layer(batch) for batch in pixels.split(50)])
    points = cells.flatten(0, 2).sqrt()
    variances, axes = (part[..., -REDUCED:] for part in torch.linalg.eigh(points.T.cov()))
    weights["centre"] = points.mean(dim=0)
    weights["reduce"] = with_unit_responses(
        axes * variances ** (-SECOND_WHITENING_POWER / 2), points - weights["centre"]
    )

    points = sample(network.reduced(cells))
    second = with_unit_responses(directions(points, SECOND_FILTERS, rounds=2), points)
    places = torch.tensor(PLACE_WEIGHTS)[:, None] * torch.randn(4, SECOND_FILTERS)
    weights["second"] = torch.cat([second, places]).T

    spreads = torch.cat([network(batch, mirror=True) for batch in pixels.split(10)]).std(dim=0)
    of_first, of_second = spreads.tensor_split([-2 * SECOND_FILTERS])
    weights["gain"] = of_second.mean() / of_first.mean()
    return weights


if __name__ == "__main__":
    save_file(
        {name: part.half().contiguous() for name, part in make_filters().items()}, sys.argv[1]
    )
