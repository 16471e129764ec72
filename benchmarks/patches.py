"""The arithmetic rate of `--backbone patches`, as a share of one large float32 matrix product's."""

import numpy as np
import torch

from common import in_turns, seconds, show
from unfading.features.patch_network import PatchNetwork
from unfading.features.patches import SIZE, Patches

PIXELS = np.random.default_rng(0).integers(0, 256, (500, SIZE, SIZE, 3), dtype=np.uint8)
SQUARE = torch.rand(4096, 4096)

backbone = Patches(None, "cpu", "float32")
network, weights = PatchNetwork(backbone.weights, SIZE), backbone.weights
cells, positions = (size**2 for size in network.to_cells.shape)
# Only the three products with learned weights count, for an image and its mirror image.
products = positions * weights["first"].numel()
products += cells * (weights["reduce"].numel() + weights["second"].numel())
operations = 2 * 2 * products * len(PIXELS)

for cores in sorted({1, torch.get_num_threads()}):
    torch.set_num_threads(cores)
    ours, product = in_turns(
        7,
        lambda: seconds(lambda: backbone.compute(PIXELS)),
        lambda: seconds(lambda: SQUARE @ SQUARE),
    )
    rate, peak = operations / ours, 2 * len(SQUARE) ** 3 / product
    what = f"{cores} cores, {len(PIXELS) / ours:.0f} images/s: of {peak / 1e9:.0f} GFLOP/s"
    show(what, rate / peak, least=0.7)
