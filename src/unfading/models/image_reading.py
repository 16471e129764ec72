"""How a model reads images: through the backbone that it was made with."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl

from unfading.contract import Array
from unfading.core.inputs import ImageFiles
from unfading.errors import InputError
from unfading.features.registry import is_patches, load_backbone
from unfading.models.batches import BatchSettings, NewRows
from unfading.readers.images.folders import class_folders, images_in
from unfading.readers.tables.grid import Dialect


@dataclass
class ImageReading:
    """Empty until its first batch. `weights` is the backbone's fingerprint."""

    inputs: ClassVar[str] = "features"
    target: ClassVar[tuple[str, ...]] = ()
    columns: ClassVar[tuple[str, ...]] = ()

    backbone: str = ""
    image_size: int | None = None
    weights: str = ""

    def to_json(self) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return cls(stored["backbone"], stored["image_size"], stored["weights"])

    def to_learn(self, data: Any, settings: BatchSettings, seed: int) -> NewRows:
        classes = class_folders(Path(data).expanduser()) if is_folder(data) else {}
        if not classes:
            raise InputError(
                f"{data} needs one folder of images for each class. Give tables one file at a time."
            )
        if self.weights and settings.image_size not in (None, self.image_size):
            raise InputError("image_size cannot change once a model exists. Start another model.")
        if name := settings.backbone:  # a local model's folder may have moved
            is_local = Path(name).is_dir() and not is_patches(name)
            self.backbone = str(Path(name).resolve()) if is_local else name
        if not self.backbone:
            raise InputError("A model of images needs --backbone: patches, or a pretrained model.")
        self.image_size = settings.image_size or self.image_size
        x = self._features([file for files in classes.values() for file in files])
        y = np.repeat(list(classes), [len(files) for files in classes.values()])
        held = [settings.held_out(len(files), seed) for files in classes.values()]
        return NewRows(x, y, np.concatenate(held))

    def to_predict(self, data: Any, dialect: Dialect) -> tuple[Array, pl.DataFrame]:
        """Inputs, and the files that they came from."""
        path = Path(data).expanduser() if isinstance(data, str | Path) else Path("?")
        files = images_in(path) if path.is_dir() else [str(path)] * path.is_file()
        if not files:
            raise InputError(f"This model takes images, and there are none at {data}.")
        names = [str(Path(f).relative_to(path.absolute())) if path.is_dir() else f for f in files]
        return self._features(files), pl.DataFrame({"file": names})

    def _features(self, files: list[str]) -> Array:
        backbone = load_backbone(self.backbone, self.image_size)
        weights = backbone.identity.partition("-")[0]
        if self.weights not in ("", weights):
            raise InputError(
                f"The backbone {self.backbone} is not the one this model was made with."
            )
        self.weights = weights
        return backbone.features(ImageFiles.of(files))


def is_folder(data: Any) -> bool:
    return isinstance(data, str | Path) and Path(data).expanduser().is_dir()
