"""What `lesson.dataset()` and `lesson.batches()` call. PyTorch is loaded only then."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from unfading.contract import Array
from unfading.data.inputs import Inputs
from unfading.settings.presets import Preset

if TYPE_CHECKING:
    from torch import Tensor
    from torch.utils.data import Dataset


@dataclass(frozen=True)
class PresetBatching:
    """Normalises and augments images as the preset's recipe does."""

    preset: Preset

    def dataset(self, x: Inputs, y: Array, augments: bool) -> "Dataset[tuple[Tensor, Tensor]]":
        from unfading.networks.dataset import LessonDataset

        return LessonDataset(x, y, self.preset, augments)

    def batches(self, x: Inputs, size: int) -> Iterator["Tensor"]:
        from unfading.networks.dataset import input_batches

        return input_batches(x, self.preset, size)
