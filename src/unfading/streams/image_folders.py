"""A user's images, one folder a class, as a stream."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from unfading.core.inputs import ImageFiles
from unfading.core.settings import checked_seed
from unfading.errors import InputError
from unfading.readers.hierarchies import read_hierarchy
from unfading.readers.images.folders import ImageSet, class_folders, left_out, split_folders
from unfading.streams.assembly import RefinementSettings, class_warnings, refinement_tasks
from unfading.streams.image_inputs import ImageSettings, image_inputs
from unfading.streams.leaks import with_leak_warning
from unfading.streams.scenarios import in_scenario
from unfading.streams.stream import Stream


class FolderSettings(ImageSettings, RefinementSettings):
    test: Path | None = None


def from_images(folder: str | Path, seed: int = 0, **settings: Any) -> Stream:
    """Class folders, or train/ and test/ with class folders in each.

    With a `hierarchy`, IIRC's rule cuts the tasks. Without one, classes arrive a few at a time.
    """
    return open_images(folder, **settings)(seed)


def open_images(folder: str | Path, /, **settings: Any) -> Callable[[int], Stream]:
    """The folders are listed once, and split for each seed."""
    chosen, root = FolderSettings.checked(settings, "an image folder"), Path(folder).expanduser()
    for path in filter(None, (root, chosen.test)):
        if not path.is_dir():
            raise InputError(f"There is no folder {path}.")
    train_folder, test_folder = split_folders(root) or (root, None)
    test_folder = chosen.test or test_folder
    train, test = class_folders(train_folder), class_folders(test_folder) if test_folder else {}
    if len(train) < 2:
        raise InputError(
            f"{train_folder} needs at least two folders of images, one for each class."
        )
    images = ImageSet.of_files(train, test, str(root))
    hierarchy = None if chosen.hierarchy is None else read_hierarchy(chosen.hierarchy)
    assert isinstance(images.x, ImageFiles)
    warnings = class_warnings(hierarchy, list(train)) + chosen.unused(False, bool(test))
    warnings += left_out(filter(None, (root, chosen.test)), images.x.paths)

    def stream(seed: int) -> Stream:
        y, tasks, labels = refinement_tasks(
            images.train, images.test or None, hierarchy, chosen, checked_seed(seed), len(images.x)
        )
        x, inputs_id = image_inputs(images, chosen, 32)
        built = Stream(
            root.absolute().name,
            x,
            y,
            tasks,
            labels,
            recipe=labels.kind.recipes["features" if chosen.backbone else "images"],
            seed=seed,
            settings=chosen.as_json(),
            pretrained=chosen.pretrained,
            inputs_id=inputs_id,
            row_names=images.row_names,
            notes={"source": images.source, "images": len(images.x)},
            warnings=tuple(warnings),
        )
        return in_scenario(with_leak_warning(built, images.x), chosen.scenario)

    return stream
