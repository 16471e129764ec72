"""A user's images, one folder a class, as a stream."""

from collections.abc import Callable
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, PositiveInt, model_validator

from unfading.contract import Array
from unfading.data.hierarchy import Hierarchy
from unfading.data.inputs import ImageFiles
from unfading.data.limits import check_limit
from unfading.errors import InputError, some_of
from unfading.metrics.kinds import kind_flag
from unfading.readers.hierarchies import read_hierarchy
from unfading.readers.images.folders import (
    ImageFolders,
    ImageSet,
    images_in,
    left_out,
    read_image_folders,
    split_folders,
    subfolders,
)
from unfading.runtime.files import user_path
from unfading.settings.base import checked_seed
from unfading.streams.assembly import (
    Assembled,
    RefinementSettings,
    class_warnings,
    label_tasks,
    refinement_tasks,
    split_tasks,
)
from unfading.streams.class_splits import Order, classes_by_task, task_sizes
from unfading.streams.image_streams import ImageStreamSettings, as_seen
from unfading.streams.leaks import with_leak_warning
from unfading.streams.refinement import Splits, refine
from unfading.streams.scenarios import in_scenario
from unfading.streams.stream import Stream

# The images, and the function from a seed to their tasks and the warnings about them.
Read = tuple[ImageSet, Callable[[int], tuple[Assembled, list[str]]]]


class FolderSettings(ImageStreamSettings, RefinementSettings):
    test: Path | None = None
    task: Literal["folder"] | None = None
    kind: Annotated[Literal["classification"] | None, BeforeValidator(kind_flag)] = None
    tasks: PositiveInt | None = None
    order: Order | None = None

    @property
    def is_class_split(self) -> bool:
        return self.tasks is not None or self.order is not None

    @model_validator(mode="after")
    def _has_one_way_to_cut_tasks(self) -> Self:
        if self.is_class_split and (self.task or self.hierarchy is not None):
            raise ValueError("tasks and order are for classes without a hierarchy or task=folder")
        if self.order is not None and not (self.tasks or self.classes_per_task):
            raise ValueError("order needs tasks or classes_per_task")
        return self


def from_images(folder: str | Path, seed: int = 0, **settings: Any) -> Stream:
    """Class folders, or train/ and test/ with class folders in each.

    With a `hierarchy`, IIRC's rule cuts the tasks. With `task="folder"`, the folders above the
    classes are domains, one task each. Otherwise classes arrive a few at a time: in so many
    `tasks`, and in that `order`.
    """
    return open_images(folder, **settings)(seed)


def open_images(folder: str | Path, /, **settings: Any) -> Callable[[int], Stream]:
    """The folders are listed once, and split for each seed."""
    chosen, root = FolderSettings.checked(settings, "an image folder"), user_path(folder)
    hierarchy = None if chosen.hierarchy is None else read_hierarchy(chosen.hierarchy)
    read = _by_domain if chosen.task else _by_class
    images, assemble = read(root, chosen, hierarchy)

    def stream(seed: int) -> Stream:
        (y, tasks, labels), warnings = assemble(checked_seed(seed))
        built = Stream(
            root.absolute().name,
            images.x,
            y,
            tasks,
            labels,
            preset=labels.kind.recipes["features" if chosen.backbone else "images"],
            seed=seed,
            settings=chosen.as_json(),
            row_names=images.row_names,
            notes={"source": images.source, "images": len(images.x)},
            warnings=tuple(warnings),
            origin=images.fingerprint,
        )
        built = in_scenario(with_leak_warning(built, images.x), chosen.scenario)
        return as_seen(built, images, chosen, 32, len(labels.classes) < len(images.train))

    return stream


def _by_class(root: Path, chosen: FolderSettings, hierarchy: Hierarchy | None) -> Read:
    found = read_image_folders(root, chosen.test)
    if len(found.train) < 2:
        raise InputError(f"{root} needs at least two folders of images, one for each class.")
    images = ImageSet.of_files(found.train, found.test, str(root))
    warnings = class_warnings(hierarchy, list(found.train))
    warnings += chosen.unused(has_tasks=False, has_test=bool(found.test)) + found.warnings
    test = images.test if found.test else None

    def assemble(seed: int) -> tuple[Assembled, list[str]]:
        if chosen.is_class_split:
            return _class_split(images, chosen, seed), warnings
        return refinement_tasks(
            images.train, test, hierarchy, chosen, seed, len(images.x)
        ), warnings

    return images, assemble


def _class_split(images: ImageSet, chosen: FolderSettings, seed: int) -> Assembled:
    """The classes are numbered in the order of their folders' names."""
    classes, train, test = list(images.train), images.train, images.test
    check_limit("classes", len(classes), "The data")
    if unseen := [name for name in test if name not in train]:
        raise InputError(f"The test data has classes without training rows: {some_of(unseen)}.")
    if not test:
        parts = split_tasks(classes, list(train.values()), None, chosen, seed)
        train, test = {p.name: p.train for p in parts}, {p.name: p.test for p in parts}
    sizes = task_sizes(len(classes), chosen.tasks, chosen.first_classes, chosen.classes_per_task)
    order = classes_by_task(classes, "drawn" if chosen.order is None else chosen.order, sizes, seed)
    flat = Hierarchy(dict.fromkeys(classes))
    return refine(Splits.cut(train, test, Fraction(0)), flat, order, len(images.x))


def _by_domain(root: Path, chosen: FolderSettings, hierarchy: Hierarchy | None) -> Read:
    domains = _domains(root, chosen.test)
    has_test = [bool(found.test) for found in domains.values()]
    if any(has_test) and not all(has_test):
        raise InputError(f"Only some of the domains in {root} have test images.")
    classes = sorted({name for found in domains.values() for name in found.train | found.test})
    paths: list[str] = []
    y: list[int] = []
    train: list[Array] = []
    test: list[Array] = []
    for found in domains.values():
        for split, rows in ((found.train, train), (found.test, test)):
            first = len(paths)
            for name, files in split.items():
                paths += files
                y += [classes.index(name)] * len(files)
            rows.append(np.arange(first, len(paths)))
    images = ImageSet(ImageFiles.of(paths), {}, {}, str(root))
    warnings = class_warnings(hierarchy, classes) + chosen.unused(True, all(has_test))
    warnings += left_out([root], paths)

    def assemble(seed: int) -> tuple[Assembled, list[str]]:
        tasks = split_tasks(list(domains), train, test if all(has_test) else None, chosen, seed)
        assembled, more = label_tasks(tasks, np.array(y), [[name] for name in classes], hierarchy)
        return assembled, warnings + more

    return images, assemble


def _domains(root: Path, test: Path | None) -> dict[str, ImageFolders]:
    """From domain/class/file. train/ and test/ may stand above the domains, or inside each."""
    if not root.is_dir():
        raise InputError(f"There is no folder {root}.")
    split = split_folders(root)
    if split is not None:
        root, test = split[0], split[1] if test is None else test
    domains = {}
    for name, folder in subfolders(root).items():
        if images_in(folder):
            domains[name] = read_image_folders(folder, None if test is None else test / name)
            if not domains[name].train:
                raise InputError(
                    f"--task folder needs domain/class/file, but {folder} has no class folders."
                )
    if not domains:
        raise InputError(f"--task folder needs domain/class/file, but {root} has no such images.")
    return domains
