"""Split, permuted and rotated MNIST, as Buzzega et al. (2020) define them."""

from functools import lru_cache
from typing import Annotated, Any

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from unfading.contract import Array
from unfading.core.hashing import fingerprint, generator
from unfading.core.hierarchy import NO_PARENT
from unfading.core.inputs import Rearranged
from unfading.core.limits import check_limit, check_memory
from unfading.core.settings import checked_seed
from unfading.errors import InputError
from unfading.metrics.kinds import CLASS
from unfading.readers.images.folders import ImageSet
from unfading.readers.images.mnist import FASHION, MNIST, read_mnist
from unfading.streams.benchmarks.split import ClassicSettings, ClassSplitSettings, split
from unfading.streams.image_inputs import image_inputs
from unfading.streams.scenarios import Scenario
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
    for key in idle & chosen.model_fields_set:
        raise InputError(
            f"{key} has no meaning {'with' if chosen.backbone else 'without'} a backbone."
        )
    if chosen.backbone:
        return split(name, images, chosen, seed, image_inputs(images, chosen, 28))
    form = chosen.padding, chosen.normalize
    inputs = _vectors(images, *form)[0], fingerprint(images.fingerprint, form)
    return split(name, images, chosen, seed, inputs, "split-mnist")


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
        recipe=name,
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
