"""Images trained a second on one core, against per-image Pillow transforms in a DataLoader.

With the path of CIFAR-100 as its argument, it also measures the memory of a run on IIRC-CIFAR.
"""

import random
import subprocess
import sys

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import nn
from torch.utils.data import DataLoader, Dataset

from common import in_turns, seconds, show
from unfading import Lesson, Spec, learners
from unfading.networks.bodies import resnet32
from unfading.networks.feeds import PIXEL_STATISTICS
from unfading.streams.presets import preset_named

PIXELS = np.random.default_rng(0).integers(0, 256, (512, 32, 32, 3), dtype=np.uint8)
LABELS = np.eye(10, dtype=bool)[np.arange(len(PIXELS)) % 10]
MEAN, DEVIATION = torch.tensor(PIXEL_STATISTICS["cifar"])[:, :, None, None]
MEMORY = """
import resource, sys
from unfading import evaluate, learners, streams
stream = streams.load("iirc-cifar", data=sys.argv[1], tasks=2)
evaluate(learners.make("icarl-norm:steps=2,schedule=constant"), stream, device="cpu")
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
print(peak if sys.platform == "darwin" else 1024 * peak)
"""


class Pictures(Dataset):
    def __len__(self) -> int:
        return len(PIXELS)

    def __getitem__(self, row: int) -> tuple[torch.Tensor, torch.Tensor]:
        left, top = random.randint(0, 8), random.randint(0, 8)
        image = ImageOps.expand(Image.fromarray(PIXELS[row]), 4).crop(
            (left, top, left + 32, top + 32)
        )
        image = ImageOps.mirror(image) if random.random() < 0.5 else image
        pixels = torch.tensor(np.array(image)).permute(2, 0, 1) / 255
        return (pixels - MEAN) / DEVIATION, torch.tensor(LABELS[row]).float()


def usual_way() -> None:
    for inputs, targets in DataLoader(Pictures(), batch_size=128, shuffle=True):
        sgd.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(network(inputs), targets).backward()
        sgd.step()


def our_way() -> None:
    learner.learn(
        Lesson(PIXELS, LABELS, PIXELS[:0], LABELS[:0], range(learner.model.head.outputs, 10))
    )


torch.set_num_threads(1)
network = nn.Sequential(resnet32(), nn.Linear(64, 10))
sgd = torch.optim.SGD(network.parameters(), lr=0.1, momentum=0.9, weight_decay=1e-5)
learner = learners.Naive(epochs=1, first_task_factor=1, lr=0.1)
learner.start(Spec((32, 32, 3), "labels", 0, preset_named("cifar"), "cpu"), 0)

ours, usual = in_turns(3, lambda: seconds(our_way), lambda: seconds(usual_way))
precision = learner.provenance()["precision"]
rates = (
    f"ours in {precision} ({len(PIXELS) / ours:.0f}/s) / the usual way "
    f"({len(PIXELS) / usual:.0f}/s)"
)
show(rates, usual / ours, least=1.8 if precision == "bfloat16" else None)
if len(sys.argv) > 1:
    peak = float(subprocess.check_output([sys.executable, "-c", MEMORY, sys.argv[1]]))
    show("peak memory of icarl-norm on IIRC-CIFAR, in GB", peak / 1e9, most=2)
