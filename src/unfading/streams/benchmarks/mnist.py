"""Split, permuted and rotated MNIST, as Buzzega et al. (2020) define them."""

from dataclasses import replace
from functools import lru_cache, partial
from typing import Annotated, Any

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from unfading.contract import Array
from unfading.data.hierarchy import NO_PARENT
from unfading.data.inputs import Rearranged
from unfading.data.limits import check_limit, check_memory
from unfading.errors import InputError
from unfading.metrics.kinds import CLASS
from unfading.readers.images.folders import ImageSet
from unfading.readers.images.mnist import FASHION, MNIST, read_mnist
from unfading.settings.base import checked_seed
from unfading.settings.presets import PLAIN_SGD, BySize, Preset, Values
from unfading.state.hashing import fingerprint, generator
from unfading.streams.benchmark import Benchmark
from unfading.streams.benchmarks.split import (
    ClassicSettings,
    ClassSplitSettings,
    split,
    split_images,
)
from unfading.streams.scenarios import Scenario
from unfading.streams.shrinking import shrunk
from unfading.streams.stream import Labels, Stream, Task


class PixelSettings(ClassicSettings):
    """Images get a black border of `padding`, are scaled to [0, 1], and then normalised."""

    padding: Annotated[int, Field(ge=0, le=50)] = 0
    normalize: tuple[float, PositiveFloat] = (0.0, 1.0)  # a mean and a deviation


class SplitMnistSettings(PixelSettings, ClassSplitSettings):
    tasks: PositiveInt = 5


class DomainSettings(PixelSettings):
    tasks: PositiveInt = 20
    scenario: Scenario = "domain"


def split_mnist(name: str, seed: int = 0, **settings: Any) -> Stream:
    chosen = SplitMnistSettings.checked(settings, name)
    images = read_mnist(FASHION if "fashion" in name else MNIST, chosen.data)
    idle = {"padding", "normalize"} if chosen.backbone else {"image_size"}
    given = sorted(idle & chosen.model_fields_set)
    if given:
        condition = "with" if chosen.backbone else "without"
        raise InputError(f"{given[0]} has no meaning {condition} a backbone.")
    if chosen.backbone:
        return split_images(name, images, chosen, seed, 28)
    form = chosen.padding, chosen.normalize
    stream = split(name, images, chosen, seed, _SPLIT)
    stream = replace(
        stream, x=_vectors(images, *form)[0], inputs_id=fingerprint(images.fingerprint, form)
    )
    return shrunk(stream, chosen.rows_per_class)


def rearranged_mnist(name: str, seed: int = 0, **settings: Any) -> Stream:
    """Each task has all the images, with the pixels permuted or turned in a way of its own."""
    chosen, seed = DomainSettings.checked(settings, name), checked_seed(seed)
    check_limit("tasks", chosen.tasks, name)
    images = read_mnist(MNIST, chosen.data)
    vectors, black = _vectors(images, chosen.padding, chosen.normalize)
    check_memory(100 * len(vectors) * chosen.tasks, f"{name} with {chosen.tasks:,} tasks")
    rng, side = generator(seed, name), 28 + 2 * chosen.padding
    notes: dict[str, Any] = {"source": images.source}
    if name == "rotated-mnist":
        notes["angles"] = rng.uniform(0, 180, chosen.tasks).round(3).tolist()
        sources = np.array([rotation(side, angle) for angle in notes["angles"]])
    else:
        sources = np.array([rng.permutation(side**2) for _ in range(chosen.tasks)])
    y, tasks, labels = _once_a_task(images, chosen, seed)
    return Stream(
        name,
        Rearranged(vectors, sources, black),
        y,
        tasks,
        labels,
        preset=_DOMAINS[name],
        seed=seed,
        settings=chosen.as_json(),
        inputs_id=fingerprint(images.fingerprint, chosen.padding, chosen.normalize, sources),
        notes=notes,
        warnings=images.warnings,
        row_names=lambda: _row_names(images, chosen.tasks),
        tells_tasks=chosen.scenario == "task",
    )


def rotation(side: int, degrees: float) -> Array:
    """Where each pixel comes from, or -1: anticlockwise, to the nearest pixel, as torchvision."""
    from PIL import Image

    numbers = np.arange(1, side**2 + 1, dtype=np.int32).reshape(side, side)
    return np.asarray(Image.fromarray(numbers).rotate(degrees), dtype=np.int64).ravel() - 1


@lru_cache(maxsize=1)
def _vectors(images: ImageSet, padding: int, normalize: tuple[float, float]) -> tuple[Array, float]:
    """The rows, and the value of black in them."""
    shades = ((np.arange(256) / 255 - normalize[0]) / normalize[1]).astype(np.float32)
    padded = np.pad(np.asarray(images.x), ((0, 0), (padding, padding), (padding, padding)))
    return shades[padded.reshape(len(padded), -1)], float(shades[0])


def _once_a_task(
    images: ImageSet, chosen: DomainSettings, seed: int
) -> tuple[Array, tuple[Task, ...], Labels]:
    """Outside the domain scenario, each task's digits are classes of their own."""
    size, digits = len(images.x), np.zeros(len(images.x), dtype=np.int64)
    for digit, name in enumerate(MNIST.classes):
        digits[images.train[name]] = digits[images.test[name]] = digit
    train, test = (
        np.sort(np.concatenate([*each.values()])) for each in (images.train, images.test)
    )
    firsts = [0 if chosen.scenario == "domain" else 10 * i for i in range(chosen.tasks)]
    tasks = tuple(
        Task(
            str(i),
            train=i * size + chosen.sample(train, seed, i),
            test=i * size + test,
            classes=tuple(range(first, first + 10)),
        )
        for i, first in enumerate(firsts)
    )
    names = MNIST.classes
    if chosen.scenario != "domain":
        names = tuple(f"{digit} of task {i}" for i in range(chosen.tasks) for digit in names)
    labels = Labels(names, np.eye(len(names), dtype=bool), np.full(len(names), NO_PARENT), CLASS)
    return np.add.outer(firsts, digits).ravel(), tasks, labels


def _row_names(images: ImageSet, tasks: int) -> list[str]:
    names = images.row_names()
    return [f"{task}/{name}" for task in range(tasks) for name in names]


# The published settings are those of the code of Buzzega et al. (2020), whose penalties lack our
# factor of ½, and of Prabhu et al. (2020) for GDumb.
_RECIPE: Values = {**PLAIN_SGD, "hidden": (100, 100), "init": "xavier", "epochs": 1}
_ON_EVERY_STREAM: dict[str, Values] = {
    "ewc": {"online": True, "fisher": "weighted", "importance_rows": 60_000},
    "si": {"online": True, "clip_value": 1.0},
    "mas": {"strength": 0.1},  # ours, from validation rows: the paper has no MAS, and 1 diverges
    "lwf": {"outputs": "seen", "temperature": 2.0, "warm_up": True, "weight_decay": 1e-3},
    "replay": {"reservoir": True},
    "der": {"reservoir": True},
    "gdumb": {
        "optimizer": "sgd",
        "lr": 0.05,
        "momentum": 0.9,
        "weight_decay": 1e-6,
        "batch_size": 16,
        "epochs": 128,
        "schedule": "restarts",
        "clip_norm": 10.0,
        "network": "mlp-bn",
        "init": "zero_bias",
    },
}
_ON_SPLIT: dict[str, Values] = {
    "ewc": {"strength": 180.0},
    "si": {"lr": 0.1, "strength": 2.0, "damping": 0.9},
    "replay": {"lr": BySize((0.01, 0.1, 0.1))},
    "gem": {"lr": BySize((0.01, 0.03, 0.1)), "margin": BySize((1.0, 0.5, 1.0))},
    "agem": {"lr": 0.1, "replay_batch": 128},
    "der": {
        "lr": BySize((0.03, 0.03, 0.1)),
        "replay_batch": BySize((128, 10, 64)),
        "alpha": BySize((0.2, 1.0, 0.2)),
        "beta": BySize((1.0, 0.5, 0.5)),
    },
    "gdumb": {"shift": 4},
}
_ON_PERMUTED: dict[str, Values] = {
    "ewc": {"lr": 0.1, "strength": 1.4},
    "si": {"lr": 0.1, "strength": 1.0, "damping": 1.0},
    "gem": {"lr": 0.1},
    "agem": {"lr": 0.1},
    "der": {
        "lr": BySize((0.1, 0.2, 0.2)),
        "alpha": BySize((1.0, 1.0, 0.5)),
        "beta": BySize((1.0, 0.5, 1.0)),
    },
}
_ON_ROTATED: dict[str, Values] = {
    "ewc": {"lr": 0.1, "strength": 1.4},
    "si": {"lr": 0.1, "strength": 2.0, "damping": 1.0},
    "gem": {"lr": 0.01},
    "agem": {"lr": BySize((0.1, 0.3, 0.3))},
    "der": {
        "lr": BySize((0.1, 0.2, 0.2)),
        "alpha": BySize((1.0, 0.5, 0.5)),
        "beta": BySize((0.5, 1.0, 0.5)),
    },
    "gdumb": {"shift": 4},
}


def _preset(name: str, recipe: Values, own: dict[str, Values]) -> Preset:
    methods = {}
    for method in _ON_EVERY_STREAM | own:
        methods[method] = _ON_EVERY_STREAM.get(method, {}) | own.get(method, {})
    return Preset(
        name,
        _RECIPE | recipe,
        methods,
        default_methods=("naive", "replay", "der"),
        buffer_sizes=(200, 500, 5120),
        usual_total=500,
    )


_SPLIT = _preset("split-mnist", {"batch_size": 10}, _ON_SPLIT)
_DOMAINS = {
    "permuted-mnist": _preset("permuted-mnist", {"lr": 0.2}, _ON_PERMUTED),
    "rotated-mnist": _preset("rotated-mnist", {"lr": 0.2}, _ON_ROTATED),
}


def _split_benchmark(name: str, summary: str) -> Benchmark:
    return Benchmark(name, summary, partial(split_mnist, name), SplitMnistSettings, (_SPLIT,))


def _domain_benchmark(name: str, summary: str) -> Benchmark:
    preset, build = _DOMAINS[name], partial(rearranged_mnist, name)
    return Benchmark(
        name, summary, build, DomainSettings, (preset,), seeds="0", can_stop_early=True
    )


MNIST_BENCHMARKS = (
    _split_benchmark("split-mnist", "Two digits a task."),
    _split_benchmark("split-fashion-mnist", "Two kinds of clothing a task."),
    _domain_benchmark("permuted-mnist", "Each task permutes the pixels."),
    _domain_benchmark("rotated-mnist", "Each task turns the digits."),
)
