"""Fixed features of images or texts, computed once and cached."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from unfading.data.inputs import ImageFiles, Inputs, inputs_fingerprint
from unfading.data.large_arrays import on_disk
from unfading.runtime.devices import computing_in
from unfading.runtime.files import cache_folder, replacing, writable_folder
from unfading.runtime.progress import chore
from unfading.state.hashing import fingerprint

if TYPE_CHECKING:
    from PIL.Image import Image

# An interruption loses one chunk at most.
CHUNK_ROWS = 500
LARGEST_IN_MEMORY = 500e6  # bytes
# Libraries and processors change a probe by far less, and other weights by far more.
PROBE_TOLERANCE = 0.01


class Backbone:
    name: str
    precision: str
    lacks_pooler = False
    pools_anew = False  # whether it pools otherwise than 0.2.0 did
    pooling = ""  # keeps cached features apart, where one model can be pooled in two ways
    identity: str  # a fingerprint of all that decides the features, a dash, and the precision
    hash_of_weights: str  # with their names, which is how models of 0.2.0 knew their backbone

    @cached_property
    def cached_probe(self) -> NDArray[np.float32]:
        return self.probe()

    def probe(self) -> NDArray[np.float32]:
        """Its features of fixed inputs, by which a stored model knows it again."""
        precision, self.precision = self.precision, "float32"
        try:
            with computing_in("float32"):
                return self.compute(probe_pictures())
        finally:
            self.precision = precision

    def compute(self, images: Inputs) -> NDArray[np.float32]:
        raise NotImplementedError

    def key(self, images: Inputs) -> str:
        unrotated = isinstance(images, ImageFiles) and images.as_reference
        return inputs_fingerprint(images) + ("-unrotated" if unrotated else "")

    def features(self, images: Inputs) -> NDArray[np.float32]:
        folder = writable_folder(cache_folder("features", self.identity + self.pooling))
        chunks = (self._chunk(images, start, folder) for start in range(0, len(images), CHUNK_ROWS))
        first = next(chunks, np.zeros((0, 0), np.float32))
        if len(images) * first[:1].nbytes > LARGEST_IN_MEMORY:
            return on_disk(chain([first], chunks), first.shape[1], folder)
        return np.concatenate([first, *chunks])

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


def probe_pictures() -> NDArray[np.uint8]:
    """Smooth, so that it hardly matters how a library resizes them. They must never change."""
    down, across = np.mgrid[0:1:64j, 0:1:64j]
    wave = (1 + np.sin(7 * down + 4 * across)) / 2
    pictures = [np.dstack([down, across, wave]), np.dstack([wave, 1 - down, down * across])]
    return np.asarray(255 * np.array(pictures), dtype=np.uint8)


def probes_agree(probe: NDArray[Any], stored: NDArray[Any]) -> bool:
    if probe.shape != stored.shape:
        return False
    return bool(np.linalg.norm(probe - stored) <= PROBE_TOLERANCE * np.linalg.norm(stored))


def pictures_in(images: Inputs) -> Iterator["Image"]:
    """One at a time, as RGB: a chunk of photos need not fit in memory."""
    from PIL import Image

    for row in range(len(images)):
        if isinstance(images, ImageFiles):
            yield images.open(row)
        else:
            yield Image.fromarray(np.asarray(images)[row]).convert("RGB")
