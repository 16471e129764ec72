"""Batches of inputs on a device: vectors, images in memory or in files, or texts."""

import math
import os
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unfading.contract import Array
from unfading.data.inputs import ImageFiles, Inputs, TableRows
from unfading.networks.crops import central_crop, random_crop
from unfading.networks.hugging_face import image_encoder, padded_batch, text_encoder
from unfading.networks.recipes import Recipe, is_image

# The deviations of `cifar` are IIRC's own. Those of `cifar100` are the usual ones.
PIXEL_STATISTICS = {
    "cifar": ((0.5071, 0.4866, 0.4409), (0.2009, 0.1984, 0.2023)),
    "cifar10": ((0.4914, 0.4822, 0.4465), (0.2470, 0.2435, 0.2615)),
    "cifar100": ((0.5071, 0.4867, 0.4408), (0.2675, 0.2565, 0.2761)),
    "imagenet": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
}
PADDING = 4
Random = np.random.Generator | None


@dataclass(frozen=True, eq=False)
class Pick:
    """One batch's row numbers and random draws, on the device."""

    rows: Tensor
    crops: Tensor | None = None  # as `crop_and_flip` takes them
    light: Tensor | None = None  # the factor by which each image gets brighter
    inputs: Tensor | None = None  # where the CPU has to prepare them, as from files or texts


class Feed:
    def __init__(self, x: Inputs, recipe: Recipe, device: torch.device) -> None:
        self.x, self.device, self.augments = x, device, recipe.augment
        mean, deviation = torch.tensor(PIXEL_STATISTICS[recipe.pixels], device=device) * 255
        self.mean, self.deviation, self.brightness = mean, deviation, recipe.brightness

    def picks(self, rows: Array, sizes: Sequence[int], rng: Random) -> Iterator[Pick]:
        """`rows` cut into batches of `sizes`. Images are augmented when `rng` is given."""
        raise NotImplementedError

    def gather(self, pick: Pick) -> Tensor:
        """The network's inputs. This works on the device alone, and draws nothing."""
        assert pick.inputs is not None
        return pick.inputs

    def batches(self, rows: Array, sizes: Sequence[int], rng: Random) -> Iterator[Tensor]:
        return map(self.gather, self.picks(rows, sizes, rng))

    def in_order(self, size: int) -> Iterator[Tensor]:
        return self.batches(np.arange(len(self.x)), batch_sizes(len(self.x), size), None)

    def _by_batch(self, values: Array | None, sizes: Sequence[int]) -> Sequence[Any]:
        """Sent for all batches at once, so that no step waits for a transfer."""
        if values is None:
            return [None] * len(sizes)
        return tuple(torch.tensor(values, device=self.device).split(list(sizes)))

    def _sent(self, inputs: Tensor) -> Tensor:
        """One batch, without waiting for the steps before it."""
        # On MPS, a copy from a temporary that does not block can corrupt it (PyTorch 189690).
        return inputs.to(self.device, non_blocking=self.device.type != "mps")

    def _lights(self, count: int, rng: Random) -> Array | None:
        if rng is None or not (self.augments and self.brightness):
            return None
        return (1 + self.brightness * rng.uniform(-1, 1, (count, 1, 1, 1))).astype(np.float32)

    def _normalized(self, pixels: Tensor, light: Tensor | None = None) -> Tensor:
        """Rows of (height, width, colour) are already channels-last in memory."""
        if light is not None:
            pixels = (pixels * light).clamp_(max=255).floor_()
        return pixels.float().sub_(self.mean).div_(self.deviation).permute(0, 3, 1, 2)


class VectorFeed(Feed):
    def __init__(self, x: Array, recipe: Recipe, device: torch.device) -> None:
        super().__init__(x, recipe, device)
        self.values = torch.tensor(x, dtype=torch.float32, device=device)
        self.shift, self.black = recipe.shift, float(x.min()) if recipe.shift and x.size else 0
        if is_image(x.shape[1:]):
            self.values = self.values.permute(0, 3, 1, 2)

    def picks(self, rows: Array, sizes: Sequence[int], rng: Random) -> Iterator[Pick]:
        reach, crops = 2 * self.shift + 1, None
        if rng is not None and self.shift:
            crops = rng.integers(0, [reach, reach, 1], (len(rows), 3))
        return map(Pick, self._by_batch(rows, sizes), self._by_batch(crops, sizes))

    def gather(self, pick: Pick) -> Tensor:
        values = self.values[pick.rows]
        if pick.crops is None:
            return values
        side = math.isqrt(values.shape[1])
        images = values.reshape(len(values), side, side, 1) - self.black
        return crop_and_flip(images, pick.crops, self.shift).flatten(1) + self.black


class PixelFeed(Feed):
    """Images stay on the device as uint8. One gather crops and flips a whole batch."""

    def __init__(self, x: Array, recipe: Recipe, device: torch.device) -> None:
        super().__init__(x, recipe, device)
        self.pixels = torch.tensor(x, device=device)

    def picks(self, rows: Array, sizes: Sequence[int], rng: Random) -> Iterator[Pick]:
        crops = None
        if rng is not None and self.augments:
            crops = rng.integers(0, [2 * PADDING + 1, 2 * PADDING + 1, 2], (len(rows), 3))
        lights = self._lights(len(rows), rng)
        return map(Pick, *(self._by_batch(each, sizes) for each in (rows, crops, lights)))

    def gather(self, pick: Pick) -> Tensor:
        pixels = self.pixels[pick.rows]
        if pick.crops is not None:
            pixels = crop_and_flip(pixels, pick.crops)
        return self._normalized(pixels, pick.light)


def crop_and_flip(pixels: Tensor, draws: Tensor, padding: int = PADDING) -> Tensor:
    """Each row of `draws` is a top and a left offset into the padded image, and 1 to flip."""
    count, height, width, _ = pixels.shape
    padded = torch.nn.functional.pad(pixels, (0, 0, *[padding] * 4))
    image, down, across = (torch.arange(n, device=pixels.device) for n in (count, height, width))
    top, left, flip = draws[:, :1], draws[:, 1:2], draws[:, 2:]
    columns = left + torch.where(flip == 1, across.flip(0), across)
    return padded[image[:, None, None], (top + down)[:, :, None], columns[:, None, :]]


class FileFeed(Feed):
    """Threads decode a few batches ahead. Pillow releases the interpreter lock while it works."""

    x: ImageFiles

    def picks(self, rows: Array, sizes: Sequence[int], rng: Random) -> Iterator[Pick]:
        seeds = rng.integers(2**63, size=len(rows)) if rng and self.augments else None
        lights = self._by_batch(self._lights(len(rows), rng), sizes)
        decoded = self._decoded(rows, sizes, seeds)
        for batch, light, pixels in zip(self._by_batch(rows, sizes), lights, decoded, strict=True):
            yield Pick(batch, light=light, inputs=pixels)

    def gather(self, pick: Pick) -> Tensor:
        return self._normalized(super().gather(pick), pick.light)

    def _decoded(self, rows: Array, sizes: Sequence[int], seeds: Array | None) -> Iterator[Tensor]:
        waiting: deque[list[Future[Array]]] = deque()
        workers = ThreadPoolExecutor(min(os.cpu_count() or 1, 16))
        try:
            for batch in np.split(np.arange(len(rows)), np.cumsum(sizes)[:-1]):
                jobs = ((rows[i], None if seeds is None else seeds[i]) for i in batch)
                waiting.append([workers.submit(self._decode, *job) for job in jobs])
                if len(waiting) > 2:
                    yield self._collect(waiting.popleft())
            while waiting:
                yield self._collect(waiting.popleft())
        finally:
            workers.shutdown(cancel_futures=True)

    def _collect(self, decoding: list[Future[Array]]) -> Tensor:
        return self._sent(torch.from_numpy(np.stack([image.result() for image in decoding])))

    def _decode(self, row: int, seed: int | None) -> Array:
        view = self.x.open(row), self.x.size, self.x.as_reference
        return central_crop(*view) if seed is None else random_crop(*view, seed)


class TextFeed(Feed):
    """Token ids. Each batch is padded to its own longest text."""

    def __init__(self, x: TableRows, recipe: Recipe, device: torch.device) -> None:
        super().__init__(x, recipe, device)
        self.ids = text_encoder(recipe).token_ids(x, recipe.max_tokens)

    def picks(self, rows: Array, sizes: Sequence[int], rng: Random) -> Iterator[Pick]:
        batches = np.split(rows, np.cumsum(sizes)[:-1])
        for batch, numbers in zip(batches, self._by_batch(rows, sizes), strict=True):
            yield Pick(numbers, inputs=self._sent(padded_batch([self.ids[row] for row in batch])))


class ProcessorFeed(Feed):
    """Images as a Hugging Face model's own processor prepares them. To augment is to flip."""

    def __init__(self, x: Inputs, recipe: Recipe, device: torch.device) -> None:
        super().__init__(x, recipe, device)
        self.encoder = image_encoder(recipe)

    def picks(self, rows: Array, sizes: Sequence[int], rng: Random) -> Iterator[Pick]:
        batches = np.split(rows, np.cumsum(sizes)[:-1])
        for batch, numbers in zip(batches, self._by_batch(rows, sizes), strict=True):
            pixels = self.encoder.pixels(self.x[batch])
            if rng is not None and self.augments:
                flipped = torch.from_numpy(rng.random(len(batch)) < 0.5)
                pixels[flipped] = pixels[flipped].flip(3)
            yield Pick(numbers, inputs=self._sent(pixels))


def make_feed(x: Inputs, recipe: Recipe, device: torch.device) -> Feed:
    if isinstance(x, TableRows):
        return TextFeed(x, recipe, device)
    if recipe.is_fine_tuned:
        return ProcessorFeed(x, recipe, device)
    if isinstance(x, ImageFiles):
        return FileFeed(x, recipe, device)
    x = np.asarray(x)
    has_pixels = x.dtype == np.uint8 and is_image(x.shape[1:])
    return PixelFeed(x, recipe, device) if has_pixels else VectorFeed(x, recipe, device)


def batch_sizes(rows: int, size: int) -> list[int]:
    """The last, partial batch is kept."""
    return [size] * (rows // size) + ([rows % size] if rows % size else [])
