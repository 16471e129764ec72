"""Streams by name or path."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from unfading.errors import InputError, UnfadingError, unknown_name
from unfading.features.registry import is_patches
from unfading.metrics.kinds import CLASS
from unfading.metrics.moments import is_very_skewed
from unfading.runtime.files import user_path
from unfading.settings.base import plain
from unfading.settings.presets import ON_PIXELS
from unfading.streams.benchmark import Benchmark
from unfading.streams.benchmarks.iirc import IIRC_BENCHMARKS
from unfading.streams.benchmarks.iirc_tiny import IIRC_TINY
from unfading.streams.benchmarks.intents import INTENT_BENCHMARKS, SENTENCE_MODEL
from unfading.streams.benchmarks.mnist import MNIST_BENCHMARKS
from unfading.streams.benchmarks.split import SPLIT_BENCHMARKS
from unfading.streams.benchmarks.ten_part import TEN_PART
from unfading.streams.benchmarks.toy import IIRC_TOY
from unfading.streams.shrinking import ShrinkSettings, shrunk
from unfading.streams.stream import Stream
from unfading.usercode.loading import load_object

PATH_SETTINGS = ("data", "test", "hierarchy")

_LISTED: tuple[Benchmark, ...] = (
    TEN_PART,
    IIRC_TOY,
    *IIRC_BENCHMARKS,
    IIRC_TINY,
    *MNIST_BENCHMARKS,
    *SPLIT_BENCHMARKS,
    *INTENT_BENCHMARKS,
)
BENCHMARKS = {benchmark.name: benchmark for benchmark in _LISTED}


def is_named(source: str) -> bool:
    return source in BENCHMARKS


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
    if "rows_per_class" not in settings or _shrinks_itself(source):
        return _open_whole(source, settings)
    asked = {"rows_per_class": settings.pop("rows_per_class")}
    most = ShrinkSettings.checked(asked, short_name(str(source))).rows_per_class
    whole = _open_whole(source, settings)
    return lambda seed: shrunk(whole(seed), most)


def _shrinks_itself(source: str | Path) -> bool:
    """A stream of images does, so that it computes no features of the rows that it drops."""
    from unfading.readers.images.folders import holds_images

    if isinstance(source, str) and is_named(source):
        return issubclass(BENCHMARKS[source].settings, ShrinkSettings)
    return user_path(source).is_dir() and holds_images(user_path(source))


def _open_whole(source: str | Path, settings: dict[str, Any]) -> Callable[[int], Stream]:
    if isinstance(source, str) and is_named(source):
        return partial(BENCHMARKS[source].build, **settings)
    if "::" in str(source):
        return partial(_from_function, str(source), settings)
    path = user_path(source)
    if "://" not in str(source) and not path.exists():
        if path.suffix or len(path.parts) > 1:
            raise InputError(f"There is no file or folder {source}.")
        raise InputError(
            f"{unknown_name('stream', str(source), BENCHMARKS)} Or give the path of your data."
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
    """The preset's, or else those that can take the stream's inputs in reasonable time."""
    if named := stream.preset.default_methods:
        return list(named)
    if stream.unencoded and stream.name in BENCHMARKS:
        return [f"{method}:network=hf:{SENTENCE_MODEL}" for method in ("naive", "replay")]
    has_vectors = len(stream.x.shape) == 2
    if not stream.labels:
        if has_vectors and is_very_skewed(stream.y[np.concatenate([t.train for t in stream])]):
            logs = ["ridge:log_target=true", "boosting:log_target=true"]
            return ["naive", "replay", "ridge", "boosting", *logs, "joint"]
        if has_vectors:
            return ["naive", "replay", "ridge", "boosting", "joint"]
        return ["naive", "replay", "joint"]
    if not has_vectors:
        return list(ON_PIXELS)
    if is_patches(stream.settings.get("backbone")):  # joint takes ten minutes there
        return ["naive", "replay", "unmix"]
    is_table = stream.preset == stream.kind.recipes["table"]
    if is_table and stream.pretrained:  # trees are slow on embeddings
        methods = ["naive", "replay", "unmix"]
        return [*methods, "ridge"] if stream.kind is CLASS else methods
    if is_table and stream.kind is CLASS:
        return ["naive", "replay", "ncm", "unmix", "ridge", "boosting", "joint"]
    return ["naive", "replay", "ncm", "unmix", "joint"]


def default_seeds(stream: Stream) -> str:
    """A run on pixels, patches or raw text takes minutes or hours, so those get one seed."""
    benchmark = BENCHMARKS.get(stream.name)
    if benchmark and benchmark.seeds:
        return benchmark.seeds
    is_long = len(stream.x.shape) > 2 or is_patches(stream.settings.get("backbone"))
    return "0" if is_long or stream.unencoded else "0-4"
