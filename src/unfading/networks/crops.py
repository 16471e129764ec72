"""ImageNet's crops of one image.

Pillow can cut and scale in one step. IIRC's reference takes two, which gives slightly other pixels.
"""

import math

import numpy as np
from PIL.Image import Image, Resampling

from unfading.contract import Array

CENTRAL_SHARE = 224 / 256
Box = tuple[float, float, float, float]


def central_crop(image: Image, size: int, as_reference: bool) -> Array:
    if not as_reference:
        side = min(image.size) * CENTRAL_SHARE
        box = _centred(image.width, image.height, side, side)
        return np.asarray(image.resize((size, size), Resampling.BILINEAR, box))
    short = round(size / CENTRAL_SHARE)
    width, height = (short * side // min(image.size) for side in image.size)
    scaled = image.resize((width, height), Resampling.BILINEAR)
    left, top = round((width - size) / 2), round((height - size) / 2)
    return np.asarray(scaled.crop((left, top, left + size, top + size)))


def random_crop(image: Image, size: int, as_reference: bool, seed: int) -> Array:
    rng = np.random.default_rng(seed)
    box = random_box(image.width, image.height, rng)
    if as_reference:
        pixels = np.asarray(image.crop(box).resize((size, size), Resampling.BILINEAR))
    else:
        pixels = np.asarray(image.resize((size, size), Resampling.BILINEAR, box))
    return pixels[:, ::-1] if rng.random() < 0.5 else pixels


def random_box(width: int, height: int, rng: np.random.Generator) -> Box:
    """8% to 100% of the area, with sides in a ratio from 3:4 to 4:3 (Szegedy et al., 2015)."""
    for _ in range(10):
        area, ratio = width * height * rng.uniform(0.08, 1), (4 / 3) ** rng.uniform(-1, 1)
        across, down = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if 0 < across <= width and 0 < down <= height:
            left, top = int(rng.integers(width - across + 1)), int(rng.integers(height - down + 1))
            return left, top, left + across, top + down
    return _centred(width, height, min(width, height * 4 / 3), min(height, width * 4 / 3))


def _centred(width: int, height: int, across: float, down: float) -> Box:
    return (width - across) / 2, (height - down) / 2, (width + across) / 2, (height + down) / 2
