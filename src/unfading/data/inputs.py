"""Inputs that are made only when they are used."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from unfading.data.limits import check_limit
from unfading.errors import InputError
from unfading.state.hashing import fingerprint

if TYPE_CHECKING:
    import polars as pl
    from PIL.Image import Image

CHUNK_ROWS = 2048
LARGEST_STORED_SIDE = 512


@dataclass(frozen=True, eq=False)
class ImageFiles:
    """Rows that are image files. Indexing with an array gives a source of those rows alone.

    `as_reference` reads them as IIRC's reference code does: no EXIF rotation, and its crops.
    """

    paths: NDArray[np.object_]
    size: int = 224
    as_reference: bool = False

    @classmethod
    def of(
        cls, paths: Sequence[str | Path], size: int = 224, as_reference: bool = False
    ) -> "ImageFiles":
        return cls(np.array([str(path) for path in paths], dtype=object), size, as_reference)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, rows: NDArray[Any] | slice) -> "ImageFiles":
        return replace(self, paths=self.paths[rows].copy())

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self), self.size, self.size, 3)

    def copy(self) -> "ImageFiles":
        return self[:]

    def open(self, row: int) -> "Image":
        """One image as RGB, whatever its mode and whatever its name claims."""
        from PIL import Image

        source = self.paths[row]
        path = source if isinstance(source, str) else "a stored image"
        try:
            with Image.open(source if isinstance(source, str) else io.BytesIO(source)) as image:
                check_limit("pixels in one image", image.width * image.height, path)
                return image.convert("RGB") if self.as_reference else _as_seen(image, path)
        except InputError:
            raise
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            raise InputError(f"Cannot read the image {path}: {error}.") from None

    def fingerprint(self) -> str:
        """From names, sizes and change times: reading all of ImageNet would take an hour."""
        digests = []
        for start in range(0, len(self), 10_000):
            files = [Path(path) for path in self.paths[start : start + 10_000]]
            stats = [(file.parts[-2:], file.stat()) for file in files]
            digests.append(fingerprint([(name, s.st_size, s.st_mtime_ns) for name, s in stats]))
        return fingerprint(digests, self.size)


class StoredImages(ImageFiles):
    """Its `paths` are the files' contents, so a model keeps them when the files are gone."""

    @classmethod
    def read(cls, files: ImageFiles) -> "StoredImages":
        """A large photo is scaled down to about what a network sees of it."""
        contents = []
        for row, path in enumerate(files.paths):
            image = files.open(row)
            if min(image.size) <= LARGEST_STORED_SIDE:
                contents.append(Path(path).read_bytes())
                continue
            longest = max(image.size) * LARGEST_STORED_SIDE // min(image.size)
            image.thumbnail((longest, longest))
            content = io.BytesIO()
            image.save(content, "JPEG", quality=95)
            contents.append(content.getvalue())
        return cls(np.array(contents, dtype=object))

    def fingerprint(self) -> str:
        return fingerprint(*self.paths)


def _as_seen(image: "Image", path: str) -> "Image":
    """Upright, in 8 bits, and on grey, which shows both black and white drawings."""
    from PIL import Image, ImageOps

    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):  # convert() would clip these to white
        values = np.asarray(image)
        if image.mode == "F" or values.min() < 0 or values.max() >= 2**16:
            raise InputError(f"{path} has 32-bit pixels of unknown range. Save it in 8 or 16 bits.")
        image = Image.fromarray((values >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "grey"), image.convert("RGBA"))
    return image.convert("RGB")


@dataclass(frozen=True, eq=False)
class Rearranged:
    """`vectors` once for each row of `sources`, which says where each value comes from.

    A source of -1 gives `blank`. Indexing gives a plain array of those rows.
    """

    vectors: NDArray[np.float32]
    sources: NDArray[np.int64]
    blank: float

    def __len__(self) -> int:
        return len(self.vectors) * len(self.sources)

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), self.sources.shape[1]

    def __getitem__(self, rows: NDArray[Any] | slice) -> NDArray[np.float32]:
        rows = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows
        copies, originals = np.divmod(rows, len(self.vectors))
        made = np.empty((len(rows), self.shape[1]), np.float32)
        for copy in np.unique(copies):
            own, sources = np.flatnonzero(copies == copy), self.sources[copy]
            for part in np.split(own, range(256, len(own), 256)):  # a part stays in the cache
                values = self.vectors[originals[part]].take(sources, axis=1)
                values[:, sources < 0] = self.blank
                made[part] = values
        return made

    def fingerprint(self) -> str:
        return fingerprint(self.vectors, self.sources, self.blank)


@dataclass(frozen=True, eq=False)
class TableRows:
    """Rows of a table's own named columns: numbers, dates and text, as they were read."""

    frame: "pl.DataFrame"

    def __len__(self) -> int:
        return self.frame.height

    def __getitem__(self, rows: NDArray[Any] | slice) -> "TableRows":
        if isinstance(rows, np.ndarray) and rows.dtype == bool:
            rows = np.flatnonzero(rows)
        return TableRows(self.frame[rows])

    @property
    def shape(self) -> tuple[int, ...]:
        return self.frame.shape

    @property
    def nbytes(self) -> int:
        return int(self.frame.estimated_size())

    def copy(self) -> "TableRows":
        return self  # nothing can change it

    def fingerprint(self) -> str:
        return fingerprint(self.frame.write_csv())


Inputs = NDArray[Any] | ImageFiles | TableRows


def join_inputs(parts: Sequence[Inputs]) -> Inputs:
    files = [part for part in parts if isinstance(part, ImageFiles)]
    if files:
        return replace(files[-1], paths=np.concatenate([part.paths for part in files]))
    frames = [part.frame for part in parts if isinstance(part, TableRows)]
    if frames:
        import polars as pl

        return TableRows(pl.concat(frames, how="vertical_relaxed"))
    return np.concatenate([np.asarray(part) for part in parts])


def inputs_fingerprint(inputs: Inputs | Rearranged) -> str:
    return fingerprint(inputs) if isinstance(inputs, np.ndarray) else inputs.fingerprint()


def in_chunks(
    compute: Callable[[NDArray[Any]], NDArray[Any]], x: Inputs, rows: int = CHUNK_ROWS
) -> NDArray[Any]:
    """Bounds the memory that `compute` needs on the way."""
    return np.concatenate([compute(np.asarray(x[i : i + rows])) for i in range(0, len(x), rows)])
