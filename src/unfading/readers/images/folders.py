"""Images in one folder a class."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from unfading.contract import Array
from unfading.data.inputs import ImageFiles, Inputs, inputs_fingerprint
from unfading.data.text import canonical, natural_key
from unfading.errors import InputError, some_of

IMAGE_SUFFIXES = (
    ".jpg", ".jpeg", ".jpe", ".jfif", ".jp2", ".png", ".apng", ".bmp", ".gif", ".tif", ".tiff",
    ".webp", ".avif", ".ppm", ".pgm", ".pbm", ".pnm", ".tga",
)  # fmt: skip
DEEP_SUFFIXES = (".png", ".tif", ".tiff", ".jp2", ".pgm", ".pnm")  # which can hold 16 bits
NOTE_SUFFIXES = (".txt", ".md", ".json", ".xml", ".csv", ".db", ".ini")
TRAIN_FOLDERS = ("train", "training")
TEST_FOLDERS = ("test", "testing", "val", "valid", "validation", "eval")
FilesByClass = dict[str, list[str]]


@dataclass(frozen=True, eq=False)
class ImageSet:
    """Images, and for each class its rows in source order."""

    x: Inputs
    train: dict[str, Array]
    test: dict[str, Array]
    source: str
    warnings: tuple[str, ...] = ()
    files: ImageFiles | None = None  # that the pixels were read from

    @cached_property
    def fingerprint(self) -> str:
        return inputs_fingerprint(self.x)

    def row_names(self) -> list[str]:
        """A file's path below the folder that holds them all, or a row's split and number."""
        if isinstance(files := self.files or self.x, ImageFiles):
            start = len(os.path.commonpath(files.paths.tolist()).rstrip(os.sep)) + 1
            return [path[start:].replace(os.sep, "/") for path in files.paths]
        train = min(rows.min() for rows in self.test.values())
        return [f"train/{i}" if i < train else f"test/{i - train}" for i in range(len(self.x))]

    @classmethod
    def of_files(
        cls, train: FilesByClass, test: FilesByClass, source: str, as_reference: bool = False
    ) -> "ImageSet":
        paths: list[str] = []
        rows: tuple[dict[str, Array], ...] = ({}, {})
        for split, numbers in zip((train, test), rows, strict=True):
            for name, files in split.items():
                numbers[name] = np.arange(len(paths), len(paths) + len(files))
                paths += files
        return cls(ImageFiles.of(paths, as_reference=as_reference), rows[0], rows[1], source)


def is_hidden(name: str) -> bool:
    return name.startswith((".", "__MACOSX", "~$"))


def images_in(folder: Path, nested: bool = True) -> list[str]:
    """Sorted as text, so `_10` comes before `_2`."""
    found = []
    try:
        entries = sorted(os.scandir(folder.absolute()), key=lambda entry: entry.name)
    except OSError as error:
        raise InputError(f"Cannot read the folder {folder}: {error.strerror}.") from None
    for entry in (entry for entry in entries if not is_hidden(entry.name)):
        if entry.is_dir():
            found += images_in(Path(entry.path)) if nested and not entry.is_symlink() else []
        elif entry.name.lower().endswith(IMAGE_SUFFIXES):
            found.append(entry.path)
    return found


def subfolders(folder: Path) -> dict[str, Path]:
    found = [each for each in folder.iterdir() if each.is_dir() and not is_hidden(each.name)]
    return {each.name: each for each in sorted(found, key=lambda each: natural_key(each.name))}


def class_folders(folder: Path) -> FilesByClass:
    classes: FilesByClass = {}
    for name, path in subfolders(folder).items():
        classes.setdefault(canonical(name), []).extend(images_in(path))
    return {name: files for name, files in classes.items() if files}


def split_folders(folder: Path) -> tuple[Path, Path | None] | None:
    """The `train` folder and the test folder beside it, in their usual spellings."""
    inside = {
        re.sub(r"[_ -]?(set|data)$", "", name.lower()): path
        for name, path in subfolders(folder).items()
    }
    train, test = (
        next((inside[name] for name in names if name in inside), None)
        for names in (TRAIN_FOLDERS, TEST_FOLDERS)
    )
    if train is None or not class_folders(train):  # it may be the class of trains
        return None
    return train, test


@dataclass(frozen=True)
class ImageFolders:
    """A user's images by class. `test` is empty unless they came with a test folder."""

    train: FilesByClass
    test: FilesByClass
    warnings: list[str]


def read_image_folders(root: Path, test: Path | None = None) -> ImageFolders:
    """Class folders, or train/ and test/ with class folders in each."""
    roots = [root] if test is None else [root, test]
    for path in roots:
        if not path.is_dir():
            raise InputError(f"There is no folder {path}.")
    split = split_folders(root)
    train_folder, test_folder = (root, None) if split is None else split
    if test is not None:
        test_folder = test
    train, held = class_folders(train_folder), class_folders(test_folder) if test_folder else {}
    files = [file for split in (train, held) for own in split.values() for file in own]
    if darkness := too_dark(files):
        raise InputError(darkness[0])
    warnings = left_out(roots, files) + _second_level(train_folder)
    return ImageFolders(train, held, warnings)


def _second_level(folder: Path) -> list[str]:
    """A warning if the folders look like domain/class/file."""
    uses = Counter(name for each in subfolders(folder).values() for name in subfolders(each))
    shared = [name for name, count in uses.items() if count > 1]
    if len(shared) < 2:
        return []
    return [
        f"The classes are {some_of(subfolders(folder))}, but each has the folders "
        f"{some_of(shared)}. If those are the classes, and the folders above them are domains, "
        "run with --task folder, or learn one domain's folder at a time."
    ]


def too_dark(files: Sequence[str]) -> list[str]:
    """A message if all 16-bit images use little of their range, since we keep the top 8 bits."""
    files = [file for file in files if file.lower().endswith(DEEP_SUFFIXES)]
    if all(_brightest(file) is None for file in files[:: len(files) // 200 + 1]):
        return []
    brightest = 0
    for file in files:
        brightest = max(brightest, _brightest(file) or 0)
        if brightest >= 2**13:
            return []
    return [
        f"These 16-bit images reach only {brightest:,} of 65,535, so they are nearly black when "
        "read in 8 bits. Scale them all up by one factor, such as 16 for a 12-bit camera."
    ]


def _brightest(file: str) -> int | None:
    """None unless it is a 16-bit image. An unreadable file is named when it is used."""
    from PIL import Image

    unreadable = OSError, ValueError, SyntaxError, Image.DecompressionBombError
    with suppress(*unreadable), Image.open(file) as image:
        if image.mode.startswith("I"):
            return int(np.asarray(image).max())
    return None


def left_out(roots: Iterable[Path], used: Iterable[str]) -> list[str]:
    """A warning of the files below `roots` that are neither used nor notes, by folder."""
    known, counts = set(used), Counter[str]()
    for root in (root.absolute() for root in roots):
        for folder, below, names in os.walk(root):
            below[:] = [name for name in below if not is_hidden(name)]
            for path in (Path(folder, name) for name in names if not is_hidden(name)):
                if str(path) not in known and path.suffix.lower() not in NOTE_SUFFIXES:
                    known.add(str(path))
                    counts[(path.parent.relative_to(root) / f"*{path.suffix}").as_posix()] += 1
    listed = some_of(f"{pattern} ({number:,})" for pattern, number in sorted(counts.items()))
    return [f"Left out, as no images of a class that is used: {listed}."] if counts else []


def holds_images(folder: Path) -> bool:
    """True for class folders, with or without train/ and test/ above them."""
    return any(images_in(each) for each in subfolders(folder).values())
