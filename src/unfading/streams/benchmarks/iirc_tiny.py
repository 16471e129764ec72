"""Tiny-ImageNet through IIRC's rule. This variant is ours: the paper has no such benchmark."""

from collections import Counter
from fractions import Fraction
from typing import Any

from unfading.data.hierarchy import Hierarchy
from unfading.readers.images.tiny_imagenet import read_tiny_imagenet
from unfading.result import Result
from unfading.settings.base import checked_seed
from unfading.settings.presets import GENERAL_PRESETS
from unfading.streams.benchmark import Benchmark
from unfading.streams.benchmarks.iirc import (
    BenchmarkSettings,
    Rule,
    backbone_caveats,
    metadata,
    refined_images,
)
from unfading.streams.refinement import draw_order
from unfading.streams.stream import Stream

NAME = "iirc-tiny-imagenet"
# About the paper's share of the superclasses first, and as many tasks as IIRC-CIFAR has.
FIRST_CLASSES, LATER_CLASSES = 24, 10


def iirc_tiny_imagenet(seed: int = 0, **settings: Any) -> Stream:
    """The seed draws the order."""
    chosen = BenchmarkSettings.checked(settings, NAME)
    images = read_tiny_imagenet(chosen.data)
    hierarchy = covered_hierarchy(list(images.train))
    # A part of the data set may cover fewer superclasses.
    first = min(FIRST_CLASSES, len(hierarchy.superclasses) or len(images.train))
    order = draw_order(hierarchy, first, LATER_CLASSES, checked_seed(seed))
    rule = Rule(hierarchy, list(images.train), chosen.first_tasks(order, NAME), Fraction(1, 10))
    preset = GENERAL_PRESETS["images"]
    return refined_images(NAME, images, rule, chosen, preset, 64, seed, {"order": "drawn"})


def covered_hierarchy(leaves: list[str]) -> Hierarchy:
    """A superclass with one child here would have just that child's images, and is left out."""
    parent_of = metadata("iirc-imagenet-full").hierarchy.parents.get
    children = Counter(map(parent_of, leaves))
    return Hierarchy.from_links(
        (leaf, parent_of(leaf) if children[parent_of(leaf)] > 1 else None) for leaf in leaves
    )


def _caveats(run: Result) -> list[str]:
    own = "This variant of IIRC is Unfading's own: the paper has no figures for it."
    return [*backbone_caveats(run), own]


IIRC_TINY = Benchmark(
    NAME,
    "Our variant of IIRC, on Tiny-ImageNet.",
    iirc_tiny_imagenet,
    BenchmarkSettings,
    caveats=_caveats,
    can_stop_early=True,
)
