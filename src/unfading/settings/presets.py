"""Presets: the settings that gradient methods start from on a stream.

A stream holds its preset. The presets for users' own data are here. A benchmark's are
in its own file.
"""

import math
from dataclasses import dataclass, field
from typing import Any

from unfading.settings.resolution import Layer, Source

Values = dict[str, Any]


@dataclass(frozen=True)
class BySize:
    """A published value for each of a preset's `buffer_sizes`."""

    values: tuple[Any, ...]


@dataclass(frozen=True)
class Preset:
    name: str
    recipe: Values  # for every gradient method
    methods: dict[str, Values] = field(default_factory=dict)  # for one method and its subclasses
    default_methods: tuple[str, ...] = ()  # for `run` without -m. If empty, the data decides.
    buffer_sizes: tuple[int, ...] = ()  # the totals that `methods` has settings for
    usual_total: int | None = None  # the size of a replay buffer, where the benchmark has one
    rounds_buffer_up: bool = False  # each class's share of `total`, as the IIRC paper does
    epochs_at_once: int | None = None  # for training on all tasks as one
    worker_bytes: float = 0.8e9  # what one run needs beside its data

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def family(self) -> str:
        """Its key in a method's `recipes`, which is the same for classes and for labels."""
        return self.name.removesuffix("-classes")


ONE_CLASS: Values = {"decision": "top"}
SOFTMAX: Values = {"loss": "cross_entropy", "decision": "top"}
PLAIN_SGD: Values = {**SOFTMAX, "optimizer": "sgd", "momentum": 0.0, "lr": 0.03, "outputs": "all"}
# Frozen features cannot move away from a class, so without an offset a cosine head would fire on
# half of all rows. And a short task is too short for its scale to grow from 1.
_COSINE: Values = {"cosine_scale": 20.0, "cosine_offset": 0.2}
_TABLE: Values = {"standardize": True, "steps": 1000}
_TABLE_LABELS: Values = {**_TABLE, **_COSINE, "lr": 3e-3, "carry_optimizer": False}
FEATURES: Values = {
    **_COSINE,
    "hidden": (),
    "standardize": True,
    "lr": 1.5e-2,
    "epochs": 10,
    "schedule": "cosine",
    "carry_optimizer": False,
}
_IMAGES: Values = {
    "optimizer": "sgd",
    "weight_decay": 1e-5,
    "carry_optimizer": False,
    "first_task_factor": 1,
    "schedule": "cosine",
    "keep_epoch": "last",
    "network": "resnet32",
    "lr": 0.1,
    "epochs": 30,
    "batch_size": 64,
}
ON_PIXELS = ("naive", "replay", "icarl-norm")

_GENERAL = (
    Preset("table", _TABLE, {"joint": {"steps": 3000, "lr": 3e-3}}),
    Preset("table-labels", _TABLE_LABELS, {"joint": {"steps": 3000}}),
    Preset("table-classes", _TABLE_LABELS | ONE_CLASS, {"joint": {"steps": 3000, "lr": 3e-3}}),
    Preset("features", FEATURES),
    Preset("features-classes", FEATURES | ONE_CLASS),
    Preset("images", _IMAGES, default_methods=ON_PIXELS),
    Preset("images-classes", _IMAGES | ONE_CLASS, default_methods=ON_PIXELS),
)
GENERAL_PRESETS = {preset.name: preset for preset in _GENERAL}

HUGGING_FACE = "hf:"  # how the name of such a network starts
# In place of the stream's preset, whose rates and epochs are for training from scratch.
_FINE_TUNING: Values = {
    **_COSINE,
    "pretrained": True,
    "optimizer": "adamw",
    "weight_decay": 0.01,
    "lr": 5e-3,
    "lr_warmup": 0.1,
    "batch_size": 16,
    "epochs": 3,
    "carry_optimizer": False,
    "augment": False,
}
_FEWER_IMPORTANCE_ROWS = {method: {"importance_rows": 128} for method in ("ewc", "mas")}
FINE_TUNING = {
    "numbers": Preset("fine-tuning", _FINE_TUNING | {"standardize": True}, _FEWER_IMPORTANCE_ROWS),
    "class": Preset("fine-tuning", _FINE_TUNING | SOFTMAX, _FEWER_IMPORTANCE_ROWS),
    "labels": Preset("fine-tuning", _FINE_TUNING, _FEWER_IMPORTANCE_ROWS),
}


def preset_layers(preset: Preset, methods: list[str], total: int | None) -> list[Layer]:
    """The preset's values for these methods, with a replay buffer of `total` rows."""
    layers = []
    for method in methods:
        values = preset.methods.get(method, {})
        by_size = {key: each for key, each in values.items() if isinstance(each, BySize)}
        fixed = {key: each for key, each in values.items() if key not in by_size}
        layers.append(Layer(Source.PRESET, fixed))
        if by_size:
            layers.append(_for_nearest_size(preset, method, by_size, total))
    return layers


def _for_nearest_size(
    preset: Preset, method: str, by_size: dict[str, BySize], total: int | None
) -> Layer:
    wanted = total if total else preset.usual_total
    assert wanted
    nearest = min(preset.buffer_sizes, key=lambda size: abs(math.log(size / wanted)))
    position = preset.buffer_sizes.index(nearest)
    caveat = ""
    if wanted != nearest:
        caveat = (
            f"No settings are published for {method} with total={total}, so it takes those of "
            f"total={nearest}"
        )
    values = {key: each.values[position] for key, each in by_size.items()}
    return Layer(Source.PRESET, values, caveat)
