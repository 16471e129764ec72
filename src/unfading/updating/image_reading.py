"""How a model reads images: through its backbone, or as they are for a network to train."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self
from warnings import warn

import numpy as np
import polars as pl

from unfading.contract import Learner
from unfading.data.inputs import ImageFiles, Inputs, StoredImages
from unfading.errors import InputError, some_of
from unfading.features.pretrained import NEWEST_POOLING
from unfading.features.registry import load_backbone, with_absolute_folder
from unfading.readers.images.folders import images_in, left_out, read_image_folders, too_dark
from unfading.readers.tables.grid import Dialect
from unfading.readers.tables.supervised import ColumnSettings
from unfading.runtime.files import user_path
from unfading.state.hashing import generator
from unfading.streams.image_inputs import ImageSettings
from unfading.updating.backbone_check import KnownBackbone, checked_probe
from unfading.updating.batches import MOST_HELD_ROWS, BatchSettings, NewRows, refuse_settings
from unfading.updating.row_keys import RowKeys


@dataclass
class ImageReading:
    """Empty until its first batch."""

    inputs: ClassVar[str] = "features"
    target: ClassVar[tuple[str, ...]] = ()
    columns: ClassVar[tuple[str, ...]] = ()

    backbone: str = ""
    image_size: int | None = None
    weights: str = ""  # their hash
    probe: list[list[float]] | None = None
    pooling: int = NEWEST_POOLING
    last_learned: float = 0.0  # when a model that has no probe was written

    def to_json(self) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return cls(**stored)

    def afresh(self) -> Self:
        return type(self)(self.backbone, self.image_size)

    def reads_like(self, other: object) -> bool:
        return isinstance(other, ImageReading)

    def translated(self, x: Inputs, other: object) -> Inputs | None:
        """Rows that `other` has read, as this one reads them. None if that cannot be known."""
        if not isinstance(other, ImageReading):
            return None
        own, theirs = (
            (each.weights, each.image_size, each.pooling, each.backbone) for each in (self, other)
        )
        return x if own == theirs else None

    def to_learn(
        self, data: Any, settings: BatchSettings, learner: Learner, seed: int, known: Sequence[str]
    ) -> NewRows:
        refuse_settings(settings, ColumnSettings, "images", "kind")
        if settings.kind == "regression" or learner.takes_columns():
            raise InputError("Folders of images have classes, and neither numbers nor columns.")
        found = read_image_folders(user_path(data)) if is_folder(data) else None
        if not found or not found.train:
            raise InputError(
                f"{data} needs one folder of images for each class. Give tables as files."
            )
        if self.weights and settings.image_size not in (None, self.image_size):
            raise InputError("image_size cannot change once a model exists. Start another model.")
        if name := settings.backbone:  # a local model's folder may have moved
            self.backbone = with_absolute_folder(name)
            self.last_learned = np.inf
        if learner.takes_raw_inputs():
            refuse_settings(settings, ImageSettings, "network=hf:NAME")
            self.backbone, self.image_size = "", None
        elif not self.backbone:
            raise InputError(
                "A model of images needs --backbone: patches, or a pretrained model. To fine-tune "
                "one, give a gradient method network=hf:NAME."
            )
        self.image_size = settings.image_size or self.image_size
        classes = [*found.train.items(), *found.test.items()]
        warnings = list(found.warnings)
        paths = [file for _, files in classes for file in files]
        x, keys = self._inputs(paths, settings, warnings), RowKeys.of_files(paths)
        y = np.repeat([name for name, _ in classes], [len(files) for _, files in classes])
        if not found.test:
            held = [settings.held_out(len(files), seed) for _, files in classes]
            return NewRows(x, y, keys, warnings, given_held=np.concatenate(held))

        # As in `run`, the test folder is for scoring, and is never learned.
        if unseen := [name for name in found.test if name not in found.train]:
            raise InputError(f"The test data has classes without training rows: {some_of(unseen)}.")
        train = sum(len(files) for files in found.train.values())
        test = train + generator(seed, "held-out rows").permutation(len(y) - train)
        rows = np.append(np.arange(train), test[: MOST_HELD_ROWS if settings.held_share else 0])
        return NewRows(x[rows], y[rows], keys[rows], warnings, given_held=rows >= train)

    def to_predict(
        self, data: Any, dialect: Dialect, is_one_record: bool = False
    ) -> tuple[Inputs, pl.DataFrame]:
        """Inputs, and the files that they came from."""
        refuse_settings(dialect, Dialect, "images")
        path = user_path(data) if isinstance(data, str | Path) else Path("?")
        files = [str(path)] if path.is_file() else []
        if path.is_dir():
            files = images_in(path)
        if not files:
            raise InputError(f"This model takes images, and there are none at {data}.")
        names = [str(Path(f).relative_to(path.absolute())) if path.is_dir() else f for f in files]
        warnings = left_out([path], files) + too_dark(files)
        x = self._inputs(files, BatchSettings(), warnings)
        for message in warnings:
            warn(message, stacklevel=3)
        return x, pl.DataFrame({"file": names})

    def _inputs(self, files: list[str], settings: BatchSettings, warnings: list[str]) -> Inputs:
        if not self.backbone:
            return StoredImages.read(ImageFiles.of(files))
        hardware = settings.backbone_device, settings.backbone_precision
        backbone = load_backbone(self.backbone, self.image_size, *hardware, self.pooling)
        probe = checked_probe(
            backbone, KnownBackbone(self.probe, self.weights, self.last_learned), warnings
        )
        self.probe, self.weights = probe, backbone.hash_of_weights
        return backbone.features(ImageFiles.of(files))


def is_folder(data: Any) -> bool:
    return isinstance(data, str | Path) and user_path(data).is_dir()
