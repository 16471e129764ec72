"""How a model reads images: through the backbone that it was made with."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self
from warnings import warn

import numpy as np
import polars as pl

from unfading.contract import Array
from unfading.core.inputs import ImageFiles
from unfading.errors import InputError
from unfading.features.registry import is_patches, load_backbone
from unfading.models.batches import BatchSettings, NewRows, refuse_settings
from unfading.readers.images.folders import class_folders, images_in, left_out
from unfading.readers.tables.grid import Dialect
from unfading.readers.tables.supervised import ColumnSettings


@dataclass
class ImageReading:
    """Empty until its first batch. `weights` is the backbone's fingerprint."""

    inputs: ClassVar[str] = "features"
    target: ClassVar[tuple[str, ...]] = ()
    columns: ClassVar[tuple[str, ...]] = ()

    backbone: str = ""
    image_size: int | None = None
    weights: str = ""
    pools_as_format_1: bool = False

    def to_json(self) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        is_old = stored.get("pools_as_format_1", True)
        return cls(stored["backbone"], stored["image_size"], stored["weights"], is_old)

    def to_learn(self, data: Any, settings: BatchSettings, seed: int) -> NewRows:
        refuse_settings(
            settings, ColumnSettings, "images", "kind" * (settings.kind != "regression")
        )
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
        every = [file for files in classes.values() for file in files]
        x = self._features(every, settings)
        y = np.repeat(list(classes), [len(files) for files in classes.values()])
        held = [settings.held_out(len(files), seed) for files in classes.values()]
        return NewRows(x, y, np.concatenate(held), left_out([Path(data).expanduser()], every))

    def to_predict(self, data: Any, dialect: Dialect) -> tuple[Array, pl.DataFrame]:
        """Inputs, and the files that they came from."""
        refuse_settings(dialect, Dialect, "images")
        path = Path(data).expanduser() if isinstance(data, str | Path) else Path("?")
        files = images_in(path) if path.is_dir() else [str(path)] * path.is_file()
        if not files:
            raise InputError(f"This model takes images, and there are none at {data}.")
        names = [str(Path(f).relative_to(path.absolute())) if path.is_dir() else f for f in files]
        for message in left_out([path], files):
            warn(message, stacklevel=3)
        return self._features(files, BatchSettings()), pl.DataFrame({"file": names})

    def _features(self, files: list[str], settings: BatchSettings) -> Array:
        hardware = settings.backbone_device, settings.backbone_precision
        backbone = load_backbone(self.backbone, self.image_size, *hardware, self.pools_as_format_1)
        weights = backbone.identity.partition("-")[0]
        # Format 1 counted a missing pooler's random weights, which no backbone could match again.
        if self.weights not in ("", weights) and not (
            self.pools_as_format_1 and backbone.lacks_pooler
        ):
            raise InputError(
                f"The backbone {self.backbone} is not the one this model was made with."
            )
        self.weights = weights
        return backbone.features(ImageFiles.of(files))


def is_folder(data: Any) -> bool:
    return isinstance(data, str | Path) and Path(data).expanduser().is_dir()
