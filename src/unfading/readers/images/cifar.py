"""CIFAR as the official archive, packed or not, as the Hub's Parquet files, or as folders."""

import io
import json
import tarfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from unfading.contract import Array
from unfading.data.inputs import ImageFiles, Inputs, join_inputs
from unfading.errors import InputError, some_of
from unfading.readers.download import download
from unfading.readers.images.folders import ImageSet, class_folders, split_folders
from unfading.readers.images.safe_pickle import load_plain_pickle
from unfading.runtime.files import user_path

LARGEST_PART = 2**28
Split = tuple[Inputs, list[str]]  # images, and the class of each


@dataclass(frozen=True)
class Cifar:
    """How one of the two data sets is published."""

    name: str
    url: str
    checksum: str
    unpacked: str  # the folder in its archive
    train_parts: tuple[str, ...]
    test_part: str
    meta_part: str
    label: str  # the Hub's column. The archive's keys are this with "s" and with "_names".
    classes: Callable[[], list[str]]  # by their official numbers

    @property
    def archive(self) -> str:
        return self.url.rpartition("/")[2]

    @property
    def parts(self) -> tuple[str, ...]:
        return (*self.train_parts, self.test_part, self.meta_part)


def alphabetical_classes() -> list[str]:
    from importlib import resources

    listing = resources.files("iirc") / "metadata" / "cifar100_classes.json"
    return sorted(json.loads(listing.read_bytes())["classes"])


def _ten_classes() -> list[str]:
    return [
        "airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck",
    ]  # fmt: skip


CIFAR10 = Cifar(
    "CIFAR-10",
    "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz",
    "md5:c58f30108f718f92721af3b95e74349a",
    unpacked="cifar-10-batches-py",
    train_parts=tuple(f"data_batch_{number}" for number in range(1, 6)),
    test_part="test_batch",
    meta_part="batches.meta",
    label="label",
    classes=_ten_classes,
)
CIFAR100 = Cifar(
    "CIFAR-100",
    "https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz",
    "md5:eb9058c3a382ffc7106e4002c42a8d85",
    unpacked="cifar-100-python",
    train_parts=("train",),
    test_part="test",
    meta_part="meta",
    label="fine_label",
    classes=alphabetical_classes,
)


@lru_cache(maxsize=1)
def read_cifar(cifar: Cifar, data: Path | None) -> ImageSet:
    cache_name, classes = cifar.name.lower().replace("-", ""), cifar.classes()
    source = user_path(data) if data else download(cifar.url, cifar.checksum, cache_name)
    train, test = _read_splits(cifar, source)
    rows, start = [], 0
    for split, (_, labels) in (("training", train), ("test", test)):
        names = np.array(["crab" if name == "cra" else name for name in labels])  # the Hub's typo
        rows.append({name: start + np.flatnonzero(names == name) for name in classes})
        start += len(names)
        if missing := [name for name in classes if not len(rows[-1][name])]:
            raise InputError(
                f"{source} has no {split} images of {len(missing)} classes: {some_of(missing)}."
            )
    warnings: tuple[str, ...] = ()
    if (sizes := (len(train[1]), len(test[1]))) != (50_000, 10_000):
        warnings = (
            f"{source} has {sizes[0]:,} training and {sizes[1]:,} test images, not {cifar.name}'s "
            "50,000 and 10,000, so scores are not comparable with published ones.",
        )
    x = join_inputs([train[0], test[0]])
    if not isinstance(x, ImageFiles):
        return ImageSet(x, rows[0], rows[1], str(source), warnings)
    pixels = _stacked([np.asarray(x.open(row)) for row in range(len(x))], source)
    return ImageSet(pixels, rows[0], rows[1], str(source), warnings, files=x)


def _read_splits(cifar: Cifar, source: Path) -> tuple[Split, Split]:
    if source.is_file():
        return _from_pickles(cifar, _archive_parts(cifar, source), source)
    if not source.is_dir():
        raise InputError(f"There is no file or folder {source}.")
    for folder in (source, source / cifar.unpacked):
        if all((folder / part).is_file() for part in cifar.parts):
            return _from_pickles(
                cifar, {part: (folder / part).read_bytes() for part in cifar.parts}, folder
            )
    if (source / cifar.archive).is_file():
        return _read_splits(cifar, source / cifar.archive)
    for pattern in ("{}*.parquet", "*/{}*.parquet"):
        train, test = (sorted(source.glob(pattern.format(split))) for split in ("train", "test"))
        if train and test:
            return _from_parquet(cifar, train), _from_parquet(cifar, test)
    if (folders := split_folders(source)) and folders[1]:
        return _from_folders(folders[0]), _from_folders(folders[1])
    raise InputError(
        f"{source} does not hold {cifar.name}. Give {cifar.archive} or its unpacked folder, a "
        "folder of train*.parquet and test*.parquet, or train/ and test/ with one folder a class."
    )


def _archive_parts(cifar: Cifar, archive: Path) -> dict[str, bytes]:
    """Read into memory: nothing is unpacked, so nothing can land outside a folder."""
    parts = {}
    try:
        with tarfile.open(archive) as members:
            for member in members:
                name = member.name.rpartition("/")[2]
                if member.isfile() and name in cifar.parts and member.size < LARGEST_PART:
                    parts[name] = (members.extractfile(member) or io.BytesIO()).read()
    except (tarfile.TarError, EOFError, OSError, zlib.error) as error:
        reason = str(error).splitlines()[0].rstrip(":")
        raise InputError(f"{archive} is truncated, or is no tar archive ({reason}).") from None
    if missing := [part for part in cifar.parts if part not in parts]:
        raise InputError(
            f"{archive} is not {cifar.name}'s Python archive: it lacks '{missing[0]}'."
        )
    return parts


def _from_pickles(cifar: Cifar, parts: dict[str, bytes], source: Path) -> tuple[Split, Split]:
    contents = {part: load_plain_pickle(parts[part], f"{source} ({part})") for part in cifar.parts}

    def split(*own: str) -> Split:
        numbers = [number for part in own for number in contents[part][f"{cifar.label}s"]]
        pixels = np.concatenate([contents[part]["data"] for part in own])
        pixels = pixels.reshape(len(numbers), 3, 32, 32)
        return pixels.transpose(0, 2, 3, 1).copy(), [names[number] for number in numbers]

    try:
        names = contents[cifar.meta_part][f"{cifar.label}_names"]
        return split(*cifar.train_parts), split(cifar.test_part)
    except (KeyError, IndexError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{source} is not {cifar.name}: {type(error).__name__} {error}.") from None


def _from_parquet(cifar: Cifar, files: list[Path]) -> Split:
    import polars as pl
    from PIL import Image

    total = files[0].stem.partition("-of-")[2][:5]
    if total.isdigit() and int(total) != len(files):
        raise InputError(
            f"{files[0].parent} has {len(files)} of {int(total)} {files[0].name} shards."
        )
    pixels, labels = [], []
    for file in files:
        try:
            table = pl.read_parquet(file, columns=["img", cifar.label], glob=False)
            about = json.loads(pl.read_parquet_metadata(file).get("huggingface", "{}"))
            feature = about.get("info", {}).get("features", {}).get(cifar.label, {})
            names = feature.get("names") or cifar.classes()
            labels += [names[number] for number in table[cifar.label]]
            encoded = table["img"].struct.field("bytes")
            pixels += [np.asarray(Image.open(io.BytesIO(one)).convert("RGB")) for one in encoded]
        except (pl.exceptions.PolarsError, OSError, IndexError, TypeError, ValueError) as error:
            reason = str(error).splitlines()[0]
            raise InputError(f"Cannot read {file} as {cifar.name}: {reason}") from None
    return _stacked(pixels, files[0].parent), labels


def _from_folders(folder: Path) -> Split:
    classes = class_folders(folder)
    files = ImageFiles.of([path for paths in classes.values() for path in paths])
    return files, [name for name, paths in classes.items() for _ in paths]


def _stacked(pixels: list[Array], source: Path) -> Array:
    if not pixels or any(image.shape != (32, 32, 3) for image in pixels):
        raise InputError(f"{source} does not hold CIFAR: its images must be 32 by 32 pixels.")
    return np.stack(pixels)
