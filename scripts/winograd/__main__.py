"""The `unfading` command, with ResNet-32's convolutions computed by Winograd's algorithm.

    python scripts/winograd study iirc-cifar-cpu --jobs 1

It is for x86 processors without bfloat16, and needs gcc. Only the rounding differs from PyTorch's.
Workers are other processes, which use PyTorch's own layers, so give `--jobs 1`.
"""

from unfading.cli import main
from unfading.runtime.allocator import tune_allocator


def replace_residual_blocks() -> None:
    from layers import residual_forward

    from unfading.networks.bodies import Residual

    Residual.forward = residual_forward


tune_allocator()  # before PyTorch makes its first tensor
replace_residual_blocks()
main()
