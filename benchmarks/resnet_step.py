"""ResNet-32 training steps on one core, under each setting that might help."""

import runpy
import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from common import in_turns, show

BATCH, STEPS = 128, 8
WINOGRAD_LAYERS = Path(__file__).parents[1] / "scripts/winograd/layers.py"


def variants() -> dict[str, str]:
    """The name of each row, with the options that it is timed under.

    bfloat16 is timed only where the processor computes in it, since emulating it is far too slow.
    """
    import torch

    from unfading.runtime.devices import pick_precision

    precision = pick_precision("auto", torch.device("cpu"))
    found = {
        "plain PyTorch": "",
        "channels-last": "channels",
        "and our allocator settings": "channels allocator",
    }
    if precision == "bfloat16":
        found["and bfloat16"] = "channels allocator bfloat16"
    found["and torch.compile"] = f"channels allocator {precision} compile"
    if sys.platform == "linux" and shutil.which("gcc"):
        found["scripts/winograd, in float32"] = "channels allocator winograd"
    return found


def images_a_second(options: list[str]) -> float:
    from unfading.runtime.allocator import tune_allocator

    if "allocator" in options:
        tune_allocator()
    import torch

    from unfading.networks.bodies import Residual, resnet32

    if "winograd" in options:
        Residual.forward = runpy.run_path(str(WINOGRAD_LAYERS))["residual_forward"]
    torch.set_num_threads(1)
    network = torch.nn.Sequential(resnet32(), torch.nn.Linear(64, 10))
    images, targets = torch.randn(BATCH, 3, 32, 32), torch.rand(BATCH, 10)
    if "channels" in options:
        network, images = (each.to(memory_format=torch.channels_last) for each in (network, images))
    sgd = torch.optim.SGD(network.parameters(), lr=0.01, momentum=0.9, weight_decay=1e-5)
    forward = torch.compile(network) if "compile" in options else network
    for step in range(STEPS + 2):
        if step == 2:  # the first steps compile, and fill caches
            started = time.perf_counter()
        sgd.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled="bfloat16" in options):
            logits = forward(images)
        torch.nn.functional.binary_cross_entropy_with_logits(logits.float(), targets).backward()
        sgd.step()
    return BATCH * STEPS / (time.perf_counter() - started)


def in_a_new_process(options: str) -> float:
    """The allocator's settings hold for a whole process."""
    return float(subprocess.check_output([sys.executable, __file__, "measure", *options.split()]))


if sys.argv[1:]:
    print(images_a_second(sys.argv[2:]))
else:
    options = variants()
    rates = in_turns(3, *(partial(in_a_new_process, each) for each in options.values()))
    for name, rate in zip(options, rates, strict=True):
        show(f"{name} ({rate:.0f}/s), over plain PyTorch", rate / rates[0])
