"""A data set's classes, split evenly among tasks."""

from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, PositiveInt

from unfading.contract import Array
from unfading.data.hierarchy import Hierarchy
from unfading.data.inputs import Inputs
from unfading.errors import InputError
from unfading.readers.images.cifar import alphabetical_classes, read_cifar
from unfading.readers.images.folders import ImageSet
from unfading.readers.images.tiny_imagenet import read_tiny_imagenet
from unfading.settings.base import Settings, checked_seed
from unfading.settings.presets import FEATURES, PLAIN_SGD, SOFTMAX, Preset
from unfading.state.hashing import generator
from unfading.streams.benchmark import Benchmark
from unfading.streams.image_inputs import ImageSettings, image_inputs
from unfading.streams.refinement import Splits, refine
from unfading.streams.scenarios import Scenario, in_scenario
from unfading.streams.stream import Stream

# A number is a seed of NumPy's RandomState, whose permutation is the order.
Order = Literal["natural", "drawn"] | Annotated[int, Field(ge=0, lt=2**32)] | tuple[int, ...]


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


class ClassSplitSettings(ImageSettings, ClassicSettings):
    tasks: PositiveInt = 10
    first_classes: PositiveInt | None = None
    order: Order = "natural"

    def classes_by_task(self, classes: list[str], seed: int) -> list[list[str]]:
        count = len(classes)
        first = count // self.tasks if self.first_classes is None else self.first_classes
        later, left_over = divmod(count - first, max(self.tasks - 1, 1))
        left_over += 0 if self.first_classes else count % self.tasks
        if left_over or first < 1 or later < 0 or bool(later) != (self.tasks > 1):
            settings = f"tasks={self.tasks}"
            if self.first_classes:
                settings += f" and first_classes={first}"
            raise InputError(f"{count} classes do not split evenly with {settings}.")
        names = np.array(classes)[class_order(self.order, count, seed)]
        return [part.tolist() for part in np.split(names, range(first, count, max(later, 1)))]


def class_order(order: Order, count: int, seed: int) -> Array:
    if isinstance(order, int):
        return np.random.RandomState(order).permutation(count)
    if isinstance(order, tuple):
        if sorted(order) != list(range(count)):
            raise InputError(f"order must list each of the classes 0 to {count - 1} once.")
        return np.array(order)
    drawn = generator(seed, "class order").permutation(count)
    return drawn if order == "drawn" else np.arange(count)


class CifarSettings(ClassSplitSettings):
    order: Order = 1993


def split_cifar100(seed: int = 0, **settings: Any) -> Stream:
    chosen = CifarSettings.checked(settings, "split-cifar100")
    if chosen.image_size and not chosen.backbone:
        raise InputError("CIFAR images are 32 pixels wide: image_size needs a --backbone.")
    images = read_cifar(chosen.data, tuple(alphabetical_classes()))
    return split("split-cifar100", images, chosen, seed, image_inputs(images, chosen, 32))


def split_tiny_imagenet(seed: int = 0, **settings: Any) -> Stream:
    chosen = ClassSplitSettings.checked(settings, "split-tiny-imagenet")
    images = read_tiny_imagenet(chosen.data)
    return split("split-tiny-imagenet", images, chosen, seed, image_inputs(images, chosen, 64))


def split(
    name: str,
    images: ImageSet,
    chosen: ClassSplitSettings,
    seed: int,
    inputs: tuple[Inputs, str],
    recipe: str = "images-softmax",
) -> Stream:
    """The classes are numbered in the order of `images.train`."""
    order = chosen.classes_by_task(list(images.train), checked_seed(seed))
    splits, flat = Splits.cut(images.train, images.test, Fraction(0)), dict.fromkeys(images.train)
    y, tasks, labels = refine(splits, Hierarchy(flat), order, len(images.x))
    stream = Stream(
        name,
        inputs[0],
        y,
        tuple(replace(t, train=chosen.sample(t.train, seed, i)) for i, t in enumerate(tasks)),
        labels,
        recipe="features-softmax" if chosen.backbone else recipe,
        seed=seed,
        settings=chosen.as_json(),
        pretrained=chosen.pretrained,
        inputs_id=inputs[1],
        notes={"source": images.source},
        warnings=images.warnings,
        row_names=images.row_names,
    )
    return in_scenario(stream, chosen.scenario)


FEATURES_SOFTMAX = Preset("features-softmax", FEATURES | SOFTMAX)
_PRESETS = (
    Preset(
        "images-softmax",
        {**PLAIN_SGD, "network": "resnet18", "epochs": 50, "batch_size": 32},
        default_methods=("naive", "replay"),
    ),
    FEATURES_SOFTMAX,
)
SPLIT_BENCHMARKS = (
    Benchmark(
        "split-cifar100", "Ten tasks of ten classes.", split_cifar100, CifarSettings, _PRESETS
    ),
    Benchmark(
        "split-tiny-imagenet",
        "Ten tasks of twenty classes.",
        split_tiny_imagenet,
        ClassSplitSettings,
        _PRESETS,
    ),
)
