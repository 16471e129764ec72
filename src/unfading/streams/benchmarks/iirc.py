"""IIRC (Abdelsalam et al., 2021) and its class-incremental variants."""

import json
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from importlib import resources
from pathlib import Path
from typing import Any, Literal

from pydantic import PositiveInt

from unfading.data.hierarchy import Hierarchy
from unfading.errors import InputError, unknown_name
from unfading.readers.images.cifar import CIFAR100, read_cifar
from unfading.readers.images.folders import ImageSet
from unfading.readers.images.imagenet import read_imagenet
from unfading.result import Result
from unfading.settings.base import checked_seed
from unfading.settings.presets import GENERAL_PRESETS, ON_PIXELS, Preset
from unfading.streams.benchmark import Benchmark
from unfading.streams.benchmarks.split import check_cifar_size
from unfading.streams.image_streams import ImageStreamSettings, as_seen
from unfading.streams.refinement import Splits, draw_order, refine
from unfading.streams.stream import Stream

# Our name, and the name of its files in the authors' package.
FILE_NAMES = {
    "iirc-cifar": "iirc_cifar100",
    "iirc-imagenet-lite": "iirc_imagenet_lite",
    "iirc-imagenet-full": "iirc_imagenet_full",
    "cil-cifar": "incremental_cifar100",
    "cil-imagenet-lite": "incremental_imagenet_lite",
    "cil-imagenet-full": "incremental_imagenet_full",
}
PUBLISHED_CURVES = {
    "iirc-cifar": "cifar_pwjs",
    "iirc-imagenet-lite": "imagenet_lite_pwjs",
    "iirc-imagenet-full": "imagenet_full_pwjs",
}

_PAPER = {
    "optimizer": "sgd",
    "weight_decay": 1e-5,
    "carry_optimizer": False,
    "first_task_factor": 2,
    "schedule": "plateau",
    "keep_epoch": "best",
}
CIFAR = Preset(
    "cifar",
    {**_PAPER, "network": "resnet32", "lr": 1.0, "epochs": 140, "pixels": "cifar"},
    default_methods=ON_PIXELS,
    rounds_buffer_up=True,
    epochs_at_once=200,
)
IMAGENET = Preset(
    "imagenet",
    {**_PAPER, "network": "resnet50", "lr": 0.1, "epochs": 100},
    methods={"agem": {"lr": 0.5}, "icarl-cnn": {"lr": 0.5}, "icarl-norm": {"lr": 0.1}},
    default_methods=ON_PIXELS,
    rounds_buffer_up=True,
    epochs_at_once=90,
    worker_bytes=12e9,
)


class BenchmarkSettings(ImageStreamSettings):
    data: Path | None = None
    tasks: PositiveInt | None = None

    def first_tasks(self, order: list[list[str]], name: str) -> list[list[str]]:
        if self.tasks is not None and self.tasks > len(order):
            raise InputError(f"Bad setting tasks={self.tasks}: {name} has {len(order)} tasks.")
        return order[: self.tasks]


class IIRCSettings(BenchmarkSettings):
    order: Literal["official", "drawn"] = "official"


@dataclass(frozen=True)
class Rule:
    """What IIRC's rule needs beside the images."""

    hierarchy: Hierarchy
    layout: list[str]
    order: list[list[str]]
    validation_share: Fraction


@dataclass(frozen=True)
class Metadata:
    hierarchy: Hierarchy
    layout: list[str]  # the leaves, as the splits list them
    folders: list[str]  # the leaves, as the reference reads ImageNet
    orders: list[list[list[str]]]


def iirc(name: str = "iirc-cifar", seed: int = 0, **settings: Any) -> Stream:
    """The seed picks an official order, or with `order="drawn"` draws one."""
    if name not in FILE_NAMES:
        raise unknown_name("benchmark", name, FILE_NAMES)
    chosen, about = IIRCSettings.checked(settings, name), metadata(name)
    number = checked_seed(seed) % len(about.orders)
    order = about.orders[number]
    if chosen.order == "drawn":
        order = draw_order(about.hierarchy, len(order[0]), len(order[1]), seed)[
            : len(order) if name.endswith("lite") else None
        ]
    order = chosen.first_tasks(order, name)

    if name.endswith("cifar"):
        check_cifar_size(chosen)
        images = read_cifar(CIFAR100, chosen.data)
        preset, share = CIFAR, Fraction(1, 10)
    else:
        images = read_imagenet(chosen.data, tuple(about.folders))
        preset, share = IMAGENET, Fraction(1, 25)
    notes = {"order": number if chosen.order == "official" else "drawn"}
    rule = Rule(about.hierarchy, about.layout, order, share)
    return refined_images(name, images, rule, chosen, preset, 224, seed, notes)


def refined_images(
    name: str,
    images: ImageSet,
    rule: Rule,
    chosen: BenchmarkSettings,
    preset: Preset,
    size: int,
    seed: int,
    notes: dict[str, Any],
) -> Stream:
    """`preset` and `size` are for training on the pixels."""
    train = {leaf: images.train[leaf] for leaf in rule.layout}
    splits = Splits.cut(train, images.test, rule.validation_share)
    y, tasks, labels = refine(splits, rule.hierarchy, rule.order, len(images.x))
    stream = Stream(
        name,
        images.x,
        y,
        tasks,
        labels,
        preset=GENERAL_PRESETS["features"] if chosen.backbone else preset,
        seed=seed,
        settings=chosen.as_json(),
        notes={"source": images.source} | notes,
        warnings=images.warnings,
        row_names=images.row_names,
    )
    return as_seen(stream, images, chosen, size)


def metadata(name: str) -> Metadata:
    data_set = "cifar100" if name.endswith("cifar") else "imagenet"
    configurations = _read(f"{FILE_NAMES[name]}_task_configurations")
    orders = [
        [tasks[f"task_{j}"] for j in range(len(tasks))]
        for tasks in (configurations[f"configuration_{i}"] for i in range(len(configurations)))
    ]
    if name.startswith("cil"):
        leaves = _read(f"{data_set}_classes")["classes"]
        return Metadata(Hierarchy(dict.fromkeys(leaves)), leaves, leaves, orders)
    tree = _read(
        "iirc_cifar100_hierarchy" if data_set == "cifar100" else "iirc_imagenet_hierarchy_wnids"
    )
    links = [(child, top) for top, children in tree["super_classes"].items() for child in children]
    subclasses, orphans = [child for child, _ in links], tree["other_sub_classes"]
    hierarchy = Hierarchy.from_links([*links, *((orphan, None) for orphan in orphans)])
    return Metadata(hierarchy, subclasses + orphans, orphans + subclasses, orders)


def _read(name: str) -> Any:
    return json.loads((resources.files("iirc") / "metadata" / f"{name}.json").read_bytes())


def backbone_caveats(run: Result) -> list[str]:
    if run.pretrained:
        return ["The IIRC paper trains from scratch."]
    if run.stream_settings.get("backbone"):
        return [
            "The features are fixed, and were learned from synthetic images only. The IIRC "
            "paper trains a ResNet."
        ]
    return []


def _benchmark(name: str) -> Benchmark:
    refines = name.startswith("iirc")
    return Benchmark(
        name,
        "Images whose labels are refined." if refines else "Images, with new classes only.",
        partial(iirc, name),
        IIRCSettings,
        presets=(CIFAR, IMAGENET),
        caveats=backbone_caveats,
        published_curves=PUBLISHED_CURVES.get(name, ""),
        can_stop_early=True,
    )


IIRC_BENCHMARKS = tuple(_benchmark(name) for name in FILE_NAMES)
