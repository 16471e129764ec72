"""Streams by name or path."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any, Protocol

from unfading.core.inputs import Rearranged
from unfading.core.settings import Settings, plain
from unfading.errors import InputError, UnfadingError, unknown_name
from unfading.features.registry import is_patches
from unfading.runtime.usercode.loading import load_object
from unfading.streams.benchmarks.iirc import BENCHMARKS, BenchmarkSettings, IIRCSettings, iirc
from unfading.streams.benchmarks.iirc_tiny import iirc_tiny_imagenet
from unfading.streams.benchmarks.mnist import (
    DomainSettings,
    SplitMnistSettings,
    rearranged_mnist,
    split_mnist,
)
from unfading.streams.benchmarks.split import (
    CifarSettings,
    ClassSplitSettings,
    split_cifar100,
    split_tiny_imagenet,
)
from unfading.streams.benchmarks.ten_part import TenPartSettings, ten_part
from unfading.streams.benchmarks.toy import ToySettings, iirc_toy
from unfading.streams.stream import Stream

PATH_SETTINGS = ("data", "test", "hierarchy")


class Builder(Protocol):
    def __call__(self, seed: int = 0, **settings: Any) -> Stream: ...


@dataclass(frozen=True)
class Named:
    build: Builder
    settings: type[Settings]
    summary: str


STREAMS = {
    "ten-part": Named(ten_part, TenPartSettings, "One function, learned in ten input regions."),
    "iirc-toy": Named(iirc_toy, ToySettings, "Generated vectors whose labels are refined."),
} | {
    name: Named(
        partial(iirc, name),
        IIRCSettings,
        "Images whose labels are refined." if "iirc" in name else "Images, with new classes only.",
    )
    for name in BENCHMARKS
}
STREAMS["iirc-tiny-imagenet"] = Named(
    iirc_tiny_imagenet, BenchmarkSettings, "Our variant of IIRC, on Tiny-ImageNet."
)
STREAMS |= {
    name: Named(partial(build, name), settings, summary)
    for name, build, settings, summary in (
        ("split-mnist", split_mnist, SplitMnistSettings, "Two digits a task."),
        ("split-fashion-mnist", split_mnist, SplitMnistSettings, "Two kinds of clothing a task."),
        ("permuted-mnist", rearranged_mnist, DomainSettings, "Each task permutes the pixels."),
        ("rotated-mnist", rearranged_mnist, DomainSettings, "Each task turns the digits."),
    )
} | {
    "split-cifar100": Named(split_cifar100, CifarSettings, "Ten tasks of ten classes."),
    "split-tiny-imagenet": Named(
        split_tiny_imagenet, ClassSplitSettings, "Ten tasks of twenty classes."
    ),
}


def is_named(source: str) -> bool:
    return source in STREAMS


def short_name(source: str) -> str:
    return source if is_named(source) else Path(source.rpartition("::")[2]).absolute().name


def load(source: str | Path, /, seed: int = 0, split: str = "test", **settings: Any) -> Stream:
    """A stream by name or path, with the settings of `--set`.

    With `split="validation"` it is scored on validation rows, for choosing settings.
    """
    return split_for(split, open_source(source, **settings)(seed))


def split_for(split: str, stream: Stream) -> Stream:
    if split not in ("test", "validation"):
        raise unknown_name("split", str(split), ["test", "validation"])
    return stream.for_tuning() if split == "validation" else stream


def open_source(source: str | Path, /, **settings: Any) -> Callable[[int], Stream]:
    """Reads what all seeds share, and gives the function from a seed to its stream."""
    if isinstance(source, str) and is_named(source):
        return partial(STREAMS[source].build, **settings)
    if "::" in str(source):
        return partial(_from_function, str(source), settings)
    path = Path(source).expanduser()
    if "://" not in str(source) and not path.exists():
        if path.suffix or len(path.parts) > 1:
            raise InputError(f"There is no file or folder {source}.")
        raise InputError(
            f"{unknown_name('stream', str(source), STREAMS)} Or give the path of your data."
        )
    if path.suffix.lower() == ".npz":
        return _open_arrays(path, settings)
    return _open_path(str(source), path, settings)


def _open_arrays(path: Path, settings: dict[str, Any]) -> Callable[[int], Stream]:
    from unfading.readers.archives import read_npz
    from unfading.streams.arrays import ArraySettings, from_arrays

    ArraySettings.checked(settings, path.name)
    train, test = read_npz(path)
    return lambda seed: from_arrays(*train, test=test, name=path.name, seed=seed, **settings)


def _from_function(reference: str, settings: dict[str, Any], seed: int) -> Stream:
    """A user's `function(seed, **settings)`. The seed is the stream's, whatever that passes on."""
    function = load_object(reference)
    try:
        stream = function(seed, **settings)
    except UnfadingError:
        raise
    except Exception as error:
        raise InputError(f"{reference} failed: {type(error).__name__}: {error}") from error
    if not isinstance(stream, Stream):
        raise InputError(f"{reference} must return a Stream, not {stream!r:.60}.")
    name = short_name(reference)
    return replace(stream, name=name, seed=seed, settings=stream.settings | plain(settings))


def _open_path(source: str, path: Path, settings: dict[str, Any]) -> Callable[[int], Stream]:
    from unfading.readers.images.folders import holds_images
    from unfading.streams.benchmarks.ten_part_files import published_folder, read_published
    from unfading.streams.image_folders import open_images
    from unfading.streams.tables import ParsedTable

    @cache
    def users_own() -> Callable[[int], Stream]:
        if path.is_dir() and holds_images(path):
            return open_images(path, **settings)
        return ParsedTable(source, **settings).stream

    published = lru_cache(maxsize=1)(read_published)

    def stream(seed: int) -> Stream:
        folder = None if settings else published_folder(path, seed)
        if folder and (found := published(folder)):
            return found if folder == path else replace(found, seed=seed)
        return users_own()(seed)

    return stream


def default_methods(stream: Stream) -> list[str]:
    if not stream.labels:
        middle = ["ewc", "si"] if stream.recipe == "ten-part" else []
        trees = ["boosting"] * (stream.recipe == "table" and len(stream.x.shape) == 2)
        return ["naive", *middle, "replay", "ridge", *trees, "joint"]
    if stream.recipe.endswith("mnist"):
        return ["naive", "replay", "der"]
    if stream.recipe == "images-softmax":
        return ["naive", "replay"]
    if len(stream.x.shape) > 2:
        return ["naive", "replay", "icarl-norm"]
    if is_patches(stream.settings.get("backbone")):  # lineage and joint take ten minutes each there
        return ["naive", "replay", "unmix"]
    for_tables = ["ridge", "boosting"] * (stream.recipe == "table-classes")
    if stream.pretrained and stream.recipe.startswith("table"):  # trees are slow on embeddings
        return ["naive", "replay", "unmix", *for_tables[:1]]
    return ["naive", "replay", "ncm", "lineage", "unmix", *for_tables, "joint"]


def default_seeds(stream: Stream) -> str:
    """A run on pixels takes hours, and one on patches minutes, so those get one seed."""
    is_long = len(stream.x.shape) > 2 or isinstance(stream.x, Rearranged)
    return "0" if is_long or is_patches(stream.settings.get("backbone")) else "0-4"
