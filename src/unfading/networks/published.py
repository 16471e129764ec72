"""The random numbers of the published ten-part experiment, which repeat it seed for seed."""

import numpy as np
import torch
from torch import nn

from unfading.contract import Array
from unfading.state.stateful import Stateful

SEED_OFFSETS = {"batches": 10007, "fisher": 20011}


class PublishedDraws(Stateful):
    """Each generator runs on through all the tasks, so its state is part of a checkpoint."""

    def __init__(self, seed: int) -> None:
        self.states = {
            purpose: torch.Generator().manual_seed(seed + offset).get_state()
            for purpose, offset in SEED_OFFSETS.items()
        }

    def batches(self, purpose: str, steps: int, *parts: tuple[range, int]) -> Array:
        """A row of the result is a step: for each part, so many numbers from its range."""
        source = self._generator(purpose)
        drawn = [
            torch.randint(among.start, among.stop, (count,), generator=source)
            for _ in range(steps)
            for among, count in parts
        ]
        self.states[purpose] = source.get_state()
        return np.asarray(torch.cat(drawn)).reshape(steps, -1)

    def permutation(self, rows: int) -> Array:
        source = self._generator("batches")
        order = torch.randperm(rows, generator=source)
        self.states["batches"] = source.get_state()
        return np.asarray(order)

    def _generator(self, purpose: str) -> torch.Generator:
        return torch.Generator().set_state(self.states[purpose])


def draw_published_weights(network: nn.Module, seed: int) -> None:
    source = torch.Generator().manual_seed(seed)
    for layer in (each for each in network.modules() if isinstance(each, nn.Linear)):
        uniform = torch.rand(layer.weight.shape, generator=source)
        layer.weight.detach().copy_((2 * uniform - 1) / layer.in_features**0.5)
