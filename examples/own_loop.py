"""IIRC's rule from a plain PyTorch loop. For real images, load iirc-cifar and use a CNN.

python examples/own_loop.py
"""

import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.utils.data import DataLoader

import unfading

torch.manual_seed(0)
stream = unfading.streams.load("iirc-toy", seed=0)
spec = stream.spec()
network = nn.Sequential(nn.Linear(spec.input_shape[0], 64), nn.ReLU(), nn.Linear(64, spec.classes))
optimizer = torch.optim.Adam(network.parameters(), lr=0.01)


@torch.no_grad()
def predict(x):
    return torch.cat([network(batch) for batch in lesson.batches(x)])[:, :classes] > 0


bench = unfading.Evaluator(stream, name="my loop")
for lesson in bench.lessons():
    classes = lesson.y.shape[1]
    for _ in range(3):
        for x, y in DataLoader(lesson.dataset(), batch_size=64, shuffle=True):
            optimizer.zero_grad()
            binary_cross_entropy_with_logits(network(x)[:, :classes], y).backward()
            optimizer.step()
    print(f"pw-JS so far: {bench.test(predict)['score']:.3f}")
result = bench.result()
unfading.save_results([result], "results/own-loop")
print(unfading.write_report([result], "results/own-loop"))
