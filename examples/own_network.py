"""Your own PyTorch module under any gradient method.

unfading run ten-part -m replay:network=examples/own_network.py::Smooth
"""

from torch import nn

import unfading


class Smooth(nn.Sequential):
    def __init__(self, spec: unfading.Spec) -> None:
        super().__init__(nn.Linear(spec.input_shape[0], 64), nn.GELU(), nn.Linear(64, spec.outputs))


if __name__ == "__main__":
    stream = unfading.streams.load("ten-part", tasks=3)
    for method in (unfading.learners.Naive, unfading.learners.Replay):
        result = unfading.evaluate(method(network=Smooth, lr=0.01), stream)
        print(result.method, result.metrics)
