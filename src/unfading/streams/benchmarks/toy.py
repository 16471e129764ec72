"""A small generated refinement stream that needs no download."""

from fractions import Fraction
from typing import Annotated, Any

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from unfading.data.hierarchy import Hierarchy
from unfading.data.limits import check_limit, check_memory
from unfading.settings.base import Settings, checked_seed
from unfading.settings.presets import FEATURES, Preset
from unfading.state.hashing import generator
from unfading.streams.benchmark import Benchmark
from unfading.streams.refinement import Splits, draw_order, refine
from unfading.streams.stream import Stream


class ToySettings(Settings):
    superclasses: PositiveInt = 4
    children: Annotated[int, Field(ge=2)] = 3
    depth: Annotated[int, Field(ge=2, le=8)] = 2
    orphans: NonNegativeInt = 4
    classes_per_task: PositiveInt = 3
    dim: Annotated[int, Field(ge=2)] = 32
    train_rows: Annotated[int, Field(ge=20)] = 250
    test_rows: PositiveInt = 50
    noise: PositiveFloat = 0.8


def iirc_toy(seed: int = 0, **settings: Any) -> Stream:
    """Each leaf is a Gaussian cloud. A class lies a random step away from its parent."""
    chosen = ToySettings.checked(settings, "iirc-toy")
    rng = generator(checked_seed(seed), "toy")
    count = chosen.superclasses * chosen.children ** (chosen.depth - 1) + chosen.orphans
    check_limit("classes", count, "iirc-toy")
    each = chosen.train_rows + chosen.test_rows
    check_memory(count * each * chosen.dim * 16, "This iirc-toy")

    level = [f"group{i}" for i in range(chosen.superclasses)]
    parents: dict[str, str | None] = dict.fromkeys(level)
    for _ in range(chosen.depth - 1):
        children = {f"{name}.{i}": name for name in level for i in range(chosen.children)}
        parents, level = parents | children, list(children)
    orphans = [f"single{i}" for i in range(chosen.orphans)]
    hierarchy, leaves = Hierarchy(parents | dict.fromkeys(orphans)), level + orphans

    steps = {name: rng.normal(size=chosen.dim) for name in hierarchy.parents}
    means = np.array([np.sum([steps[a] for a in hierarchy.line(leaf)], axis=0) for leaf in leaves])
    x = np.repeat(means * 0.6, each, axis=0)
    x += chosen.noise * rng.normal(size=x.shape)
    rows = dict(zip(leaves, np.arange(len(x)).reshape(-1, each), strict=True))
    train = {leaf: numbers[: chosen.train_rows] for leaf, numbers in rows.items()}
    test = {leaf: numbers[chosen.train_rows :] for leaf, numbers in rows.items()}

    first = max(chosen.superclasses * 3 // 4, 1)
    order = draw_order(hierarchy, first, chosen.classes_per_task, seed)
    y, tasks, labels = refine(Splits.cut(train, test, Fraction(1, 10)), hierarchy, order, len(x))
    return Stream(
        "iirc-toy", x.astype(np.float32), y, tasks, labels, _PRESET, seed, chosen.as_json()
    )


_PRESET = Preset("toy", {**FEATURES, "hidden": (64,), "lr": 1e-2, "batch_size": 64})
IIRC_TOY = Benchmark(
    "iirc-toy",
    "Generated vectors whose labels are refined.",
    iirc_toy,
    ToySettings,
    presets=(_PRESET,),
)
