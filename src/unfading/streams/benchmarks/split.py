"""A data set's classes, split evenly among tasks."""

from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import PositiveInt

from unfading.contract import Array
from unfading.data.hierarchy import Hierarchy
from unfading.errors import InputError
from unfading.readers.images.cifar import CIFAR10, CIFAR100, read_cifar
from unfading.readers.images.folders import ImageSet
from unfading.readers.images.tiny_imagenet import read_tiny_imagenet
from unfading.settings.base import Settings, checked_seed
from unfading.settings.presets import FEATURES, PLAIN_SGD, SOFTMAX, BySize, Preset
from unfading.state.hashing import generator
from unfading.streams.benchmark import Benchmark
from unfading.streams.class_splits import Order, classes_by_task, task_sizes
from unfading.streams.image_streams import ImageStreamSettings, as_seen
from unfading.streams.refinement import Splits, refine
from unfading.streams.scenarios import Scenario, in_scenario
from unfading.streams.stream import Stream, Task

FEATURES_SOFTMAX = Preset("features-softmax", FEATURES | SOFTMAX)
IMAGES_SOFTMAX = Preset(
    "images-softmax",
    {**PLAIN_SGD, "network": "resnet18", "epochs": 50, "batch_size": 32},
    default_methods=("naive", "replay"),
)
# The settings of the code of Buzzega et al. (2020).
MAMMOTH_CIFAR10 = Preset(
    "split-cifar10",
    IMAGES_SOFTMAX.recipe
    | {"network": "resnet18-mammoth", "init": "pytorch", "pixels": "cifar10", "lr": 0.1},
    {
        "replay": {"reservoir": True},
        "der": {
            "reservoir": True,
            "lr": 0.03,
            "alpha": BySize((0.1, 0.2, 0.1)),
            "beta": BySize((0.5, 0.5, 1.0)),
        },
    },
    default_methods=("naive", "replay", "der"),
    buffer_sizes=(200, 500, 5120),
    usual_total=500,
)


class ClassicSettings(Settings):
    data: Path | None = None
    scenario: Scenario = "class"
    train_rows: PositiveInt | None = None  # of each task

    def sample(self, rows: Array, seed: int, task: int) -> Array:
        if self.train_rows is None:
            return rows
        if self.train_rows > len(rows):
            raise InputError(f"Bad setting train_rows={self.train_rows}: a task has {len(rows):,}.")
        return np.sort(generator(seed, "rows", task).choice(rows, self.train_rows, replace=False))

    def sampled(self, tasks: tuple[Task, ...], seed: int) -> tuple[Task, ...]:
        return tuple(replace(t, train=self.sample(t.train, seed, i)) for i, t in enumerate(tasks))


class ClassSplitSettings(ImageStreamSettings, ClassicSettings):
    tasks: PositiveInt = 10
    first_classes: PositiveInt | None = None
    classes_per_task: PositiveInt | None = None
    order: Order = "natural"

    def sizes(self, classes: int) -> list[int]:
        takes_all = self.classes_per_task and "tasks" not in self.model_fields_set
        tasks = None if takes_all else self.tasks
        return task_sizes(classes, tasks, self.first_classes, self.classes_per_task)


class Cifar10Settings(ClassSplitSettings):
    tasks: PositiveInt = 5


class Cifar100Settings(ClassSplitSettings):
    order: Order = 1993


def split_cifar10(seed: int = 0, **settings: Any) -> Stream:
    chosen = Cifar10Settings.checked(settings, "split-cifar10")
    check_cifar_size(chosen)
    images = read_cifar(CIFAR10, chosen.data)
    return split_images("split-cifar10", images, chosen, seed, 32, MAMMOTH_CIFAR10)


def split_cifar100(seed: int = 0, **settings: Any) -> Stream:
    chosen = Cifar100Settings.checked(settings, "split-cifar100")
    check_cifar_size(chosen)
    return split_images("split-cifar100", read_cifar(CIFAR100, chosen.data), chosen, seed, 32)


def check_cifar_size(chosen: ImageStreamSettings) -> None:
    if chosen.image_size and not chosen.backbone:
        raise InputError("CIFAR images are 32 pixels wide: image_size needs a --backbone.")


def split_tiny_imagenet(seed: int = 0, **settings: Any) -> Stream:
    chosen = ClassSplitSettings.checked(settings, "split-tiny-imagenet")
    return split_images("split-tiny-imagenet", read_tiny_imagenet(chosen.data), chosen, seed, 64)


def split_images(
    name: str,
    images: ImageSet,
    chosen: ClassSplitSettings,
    seed: int,
    size: int,
    on_pixels: Preset = IMAGES_SOFTMAX,
) -> Stream:
    preset = FEATURES_SOFTMAX if chosen.backbone else on_pixels
    is_part = sum(chosen.sizes(len(images.train))) < len(images.train)
    return as_seen(split(name, images, chosen, seed, preset), images, chosen, size, is_part)


def split(
    name: str, images: ImageSet, chosen: ClassSplitSettings, seed: int, preset: Preset
) -> Stream:
    """A stream of the images as they were read. The classes are numbered as in `images.train`."""
    classes = list(images.train)
    order = classes_by_task(classes, chosen.order, chosen.sizes(len(classes)), checked_seed(seed))
    splits = Splits.cut(images.train, images.test, Fraction(0))
    y, tasks, labels = refine(splits, Hierarchy(dict.fromkeys(classes)), order, len(images.x))
    stream = Stream(
        name,
        images.x,
        y,
        chosen.sampled(tasks, seed),
        labels,
        preset=preset,
        seed=seed,
        settings=chosen.as_json() | {"tasks": len(tasks)},
        notes={"source": images.source},
        warnings=images.warnings,
        row_names=images.row_names,
    )
    return in_scenario(stream, chosen.scenario)


_PRESETS = (IMAGES_SOFTMAX, FEATURES_SOFTMAX)
SPLIT_BENCHMARKS = (
    Benchmark(
        "split-cifar10",
        "Five tasks of two classes.",
        split_cifar10,
        Cifar10Settings,
        (MAMMOTH_CIFAR10, FEATURES_SOFTMAX),
    ),
    Benchmark(
        "split-cifar100", "Ten tasks of ten classes.", split_cifar100, Cifar100Settings, _PRESETS
    ),
    Benchmark(
        "split-tiny-imagenet",
        "Ten tasks of twenty classes.",
        split_tiny_imagenet,
        ClassSplitSettings,
        _PRESETS,
    ),
)
