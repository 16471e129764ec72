"""Features from fixed filters that have seen no data set."""

from concurrent.futures import ThreadPoolExecutor
from importlib import resources
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL.Image import Resampling
from safetensors.torch import load

from unfading.data.inputs import Inputs
from unfading.errors import InputError
from unfading.features.backbone import Backbone, pictures_in
from unfading.features.patch_network import PatchNetwork
from unfading.runtime.devices import Precision, pick_device
from unfading.runtime.isolation import isolated
from unfading.settings.base import Settings
from unfading.state.hashing import fingerprint

SIZE, LARGEST_SIZE = 32, 256
# Of a batch: on a CPU it must stay in the cache, and on a GPU it must keep the device busy.
CPU_PIXELS, GPU_PIXELS = 4 * SIZE**2, 250 * SIZE**2


class PatchSettings(Settings):
    mirror: bool = True


class Patches(Backbone):
    """Each image is scaled, whole, to a square of `image_size` pixels."""

    name, precision = "patches", "float32"

    def __init__(
        self, image_size: int | None, device: str, precision: Precision, /, **settings: Any
    ) -> None:
        self.mirror = PatchSettings.checked(settings, "the backbone patches").mirror
        self.size, self.device = image_size or SIZE, pick_device(device)
        if precision == "bfloat16":
            raise InputError("The backbone patches computes in float32 only.")
        if self.size > LARGEST_SIZE:
            raise InputError(f"The backbone patches takes an image_size of {LARGEST_SIZE} at most.")
        stored = (resources.files("unfading.features") / "patches.safetensors").read_bytes()
        self.weights = {name: part.to(self.device).float() for name, part in load(stored).items()}
        self.hash_of_weights = fingerprint(stored, self.size, self.mirror)
        self.identity = f"{self.hash_of_weights}-{self.precision}"

    def compute(self, images: Inputs) -> NDArray[np.float32]:
        """The steps are too small to split among cores, so each core takes its own images."""
        cores = min(torch.get_num_threads(), len(images))
        parts = [images[rows] for rows in np.array_split(np.arange(len(images)), cores)]
        with isolated(), ThreadPoolExecutor(cores) as threads:
            if self.device.type == "cpu":
                return np.concatenate(list(threads.map(self._on_one_core, parts)))
            return self._of_pixels(torch.cat(list(threads.map(self._pixels, parts))), GPU_PIXELS)

    def _on_one_core(self, images: Inputs) -> NDArray[np.float32]:
        torch.set_num_threads(1)
        return self._of_pixels(self._pixels(images), CPU_PIXELS)

    def _pixels(self, images: Inputs) -> torch.Tensor:
        square = (self.size, self.size)
        scaled = [
            np.asarray(each.resize(square, Resampling.LANCZOS)) for each in pictures_in(images)
        ]
        return torch.from_numpy(np.stack(scaled))

    @torch.inference_mode()
    def _of_pixels(self, pixels: torch.Tensor, batch_pixels: int) -> NDArray[np.float32]:
        network, rows = PatchNetwork(self.weights, self.size), max(batch_pixels // self.size**2, 1)
        features = torch.empty(len(pixels), network.features, device=self.device)
        for batch, out in zip(
            pixels.to(self.device).split(rows), features.split(rows), strict=True
        ):
            out.copy_(network(batch, self.mirror))
        return features.cpu().numpy()
