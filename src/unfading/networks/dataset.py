"""A lesson's rows as PyTorch takes them, for a user's own loop."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from unfading.contract import Array
from unfading.data.inputs import Inputs
from unfading.networks.feeds import Feed, make_feed
from unfading.networks.recipes import Recipe
from unfading.settings.presets import Preset


class LessonDataset(Dataset[tuple[Tensor, Tensor]]):
    """Augmentation draws from PyTorch's generator, which a DataLoader seeds for each worker."""

    def __init__(self, x: Inputs, y: Array, preset: Preset, augments: bool) -> None:
        self.feed, self.augments = _feed(x, preset), augments
        self.targets = torch.tensor(y)

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, row: int) -> tuple[Tensor, Tensor]:
        return self.__getitems__([row])[0]

    def __getitems__(self, rows: list[int]) -> list[tuple[Tensor, Tensor]]:
        """A DataLoader asks for a whole batch, which is cropped and flipped in one go."""
        targets = self.targets[rows].float()
        rng = np.random.default_rng(int(torch.randint(2**62, ()))) if self.augments else None
        (inputs,) = self.feed.batches(np.array(rows), [len(rows)], rng)
        return list(zip(inputs, targets, strict=True))


def input_batches(x: Inputs, preset: Preset, size: int) -> Iterator[Tensor]:
    return _feed(x, preset).in_order(size)


def _feed(x: Inputs, preset: Preset) -> Feed:
    return make_feed(x, Recipe(**preset.recipe), torch.device("cpu"))
