"""Fixed features of images or texts, computed once and cached."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from unfading.core.hashing import fingerprint
from unfading.core.inputs import ImageFiles, Inputs, inputs_fingerprint
from unfading.core.limits import check_memory
from unfading.runtime.devices import computing_in
from unfading.runtime.files import cache_folder, replacing, writable_folder
from unfading.runtime.progress import chore

if TYPE_CHECKING:
    from PIL.Image import Image

# An interruption loses one chunk at most.
CHUNK_ROWS = 500


class Backbone:
    name: str
    precision: str
    lacks_pooler, noun = False, "images"
    pooling = ""  # keeps cached features apart, where one model can be pooled in two ways
    identity: str  # a fingerprint of all that decides the features, a dash, and the precision

    def compute(self, images: Inputs) -> NDArray[np.float32]:
        raise NotImplementedError

    def key(self, images: Inputs) -> str:
        unrotated = isinstance(images, ImageFiles) and images.as_reference
        return inputs_fingerprint(images) + "-unrotated" * unrotated

    def features(self, images: Inputs) -> NDArray[np.float32]:
        folder = writable_folder(cache_folder("features", self.identity + self.pooling))
        features = np.zeros((0, 0), np.float32)
        for start in range(0, len(images), CHUNK_ROWS):
            chunk = self._chunk(images, start, folder)
            if not start:
                check_memory(
                    len(images) * chunk[0].nbytes, f"The features of {len(images):,} {self.noun}"
                )
                features = np.empty((len(images), chunk.shape[1]), np.float32)
            features[start : start + CHUNK_ROWS] = chunk
        return features

    def _chunk(self, images: Inputs, start: int, folder: Path) -> NDArray[np.float32]:
        chunk, what = images[start : start + CHUNK_ROWS], f"Computing features with {self.name}"
        path = folder / f"{self.key(chunk)}.safetensors"
        with FileLock(path.with_suffix(".lock")):
            with suppress(FileNotFoundError, SafetensorError, KeyError, ValueError, TypeError):
                stored = load_file(path)
                if stored["checksum"].tobytes().decode() == fingerprint(stored["features"]):
                    return stored["features"]
            chore(what, start, len(images))
            with computing_in(self.precision):
                features = self.compute(chunk)
            checksum = np.frombuffer(fingerprint(features).encode(), np.uint8)
            with replacing(path) as temporary:
                temporary.write_bytes(save({"features": features, "checksum": checksum}))
        chore(what, start + len(chunk), len(images))
        return features


def pictures_in(images: Inputs) -> Iterator["Image"]:
    """One at a time, as RGB: a chunk of photos need not fit in memory."""
    from PIL import Image

    for row in range(len(images)):
        if isinstance(images, ImageFiles):
            yield images.open(row)
        else:
            yield Image.fromarray(images[row]).convert("RGB")
