import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from unfading import streams
from unfading.metrics.kinds import LABELS

ROOT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-m", "unfading"]

# Every method, with settings that keep it quick.
ON_VALUES = [
    *(f"{name}:steps=12" for name in ("naive", "ewc", "si", "mas", "lwf", "der", "agem", "joint")),
    "replay:steps=12,total=40",
    "ewc:steps=12,fisher=batch,trainer=torch",
    "si:epochs=2,batch_size=16",
    "ridge:features=200",
    "boosting:trees=5,window=2",
    "ewc+replay:steps=12",
    "replay:steps=1010,hidden=[4],draws=published",
    *(f"{name}:epochs=2,batch_size=16,total=30" for name in ("gem", "mir", "gdumb")),
]
ON_LABELS = [
    *(f"{name}:epochs=2" for name in ("naive", "ewc", "si", "mas", "lwf", "replay", "der", "agem")),
    *(f"{name}:epochs=2" for name in ("icarl-cnn", "icarl-norm", "lucir", "joint")),
    "icarl-norm:epochs=2,hcv=true",
    "lucir:epochs=2,hcv=true,total=30",
    "replay:epochs=3,optimizer=sgd,weight_decay=0.01,schedule=plateau,keep_epoch=best",
    "joint:epochs=2,at_once=true",
    "si+icarl-norm:epochs=2",
    "ncm",
    "ncm:hcv=true",
    "ranpac:features=40,true_hierarchy=true",
    "lineage",
    "unmix:features=30",
    "unmix:features=100,megabytes=0.02",
    "fecam:hcv=true",
]
SOFTMAX = "loss=cross_entropy,optimizer=sgd,lr=0.1,epochs=2,batch_size=8"
ON_CLASSES = [
    *(f"{name}:{SOFTMAX},outputs=all,reservoir=true,total=20" for name in ("replay", "der")),
    "ridge:features=100,half_life=2,class_weights=balanced",
    "boosting:trees=5",
    f"er-ace:{SOFTMAX},total=20",
    *(f"{name}:{SOFTMAX},total=20" for name in ("icarl", "wa")),
    f"bic:{SOFTMAX},total=20,correction_epochs=2",
    f"lwf:{SOFTMAX},warm_up=true,temperature=2,clip_norm=1",
    f"si:{SOFTMAX},outputs=task,path=loss,online=true",
    f"gdumb:{SOFTMAX},network=mlp-bn,schedule=restarts",
]


def small_values(seed=0, **settings):
    sizes = {"tasks": 4, "train_rows": 48, "test_rows": 24}
    return streams.load("ten-part", seed, **sizes | settings)


def small_labels(seed=0, **settings):
    sizes = {"superclasses": 2, "children": 2, "orphans": 1, "classes_per_task": 2, "dim": 8}
    return streams.load("iirc-toy", seed, **sizes | {"train_rows": 80, "test_rows": 15} | settings)


def small_classes(seed=0, **settings):
    y = np.arange(120) // 20
    x = np.eye(6)[y] + np.random.default_rng(0).normal(0, 0.4, (120, 6))
    return streams.from_arrays(x, y.astype(str), y // 2, seed=seed, **settings)


def with_links(stream):
    """A flat stream that does not say so, so that learners look for a hierarchy in it."""
    labels = replace(stream.labels, kind=LABELS)
    return replace(stream, labels=labels, preset=LABELS.recipes["features"])


def timeless(result):
    """A result without what may differ between identical runs."""
    stored = result if isinstance(result, dict) else result.to_dict()
    return stored | {"cost": stored["cost"] | {"train_seconds": None}}


def shell(*arguments, **options):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, **options
    )


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


def write_images(folder, colours, count=12, seed=0):
    rng = np.random.default_rng(seed)
    for name, colour in colours.items():
        (folder / name).mkdir(parents=True)
        for i in range(count):
            pixels = (np.array(colour) + rng.normal(0, 15, (20, 24, 3))).clip(0, 255)
            Image.fromarray(pixels.astype(np.uint8)).save(folder / name / f"{i}.png")


EVERY_CASE = [(m, small_values) for m in ON_VALUES] + [(m, small_labels) for m in ON_LABELS]
EVERY_CASE += [(m, small_classes) for m in ON_CLASSES]
