"""The ten-part regression benchmark (`ccde/forgetting-regression`): one function, ten regions."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from unfading.contract import Array
from unfading.data.limits import check_limit, check_memory
from unfading.errors import InputError
from unfading.runtime.isolation import isolated
from unfading.settings.base import Settings, checked_seed
from unfading.settings.presets import Preset
from unfading.state.hashing import generator
from unfading.streams.benchmark import Benchmark
from unfading.streams.stream import Stream, Task

if TYPE_CHECKING:
    from torch import Tensor

CENTRES, AXES, TRAIN, TEST, ROTATION, NOISE = range(6)
CANDIDATE_CENTRES = 2048


def benchmark_function(x: Array) -> Array:
    waves = np.sin(1.5 * x[:, 0]) * np.cos(1.5 * x[:, 1])
    bowl = (np.mean(x**2, axis=1) - 9) / 4
    return np.asarray(waves + 0.6 * np.tanh(x[:, 2] * x[:, 3]) + 0.3 * bowl)


class TenPartSettings(Settings):
    tasks: PositiveInt = 10
    dim: PositiveInt = 6
    train_rows: Annotated[int, Field(ge=2)] = 512
    test_rows: Annotated[int, Field(ge=2)] = 256
    radius: NonNegativeFloat = 3.0
    spread: PositiveFloat = 0.35
    anisotropy: Annotated[float, Field(ge=1)] = 2.0
    noise: NonNegativeFloat = 0.1
    rotate: bool = False
    order: Literal["forward", "reverse", "shuffled"] | tuple[int, ...] = "forward"
    f: Callable[[Array], Any] | None = None

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if self.f is None and self.dim < 4:
            raise ValueError(f"dim must be at least 4, not {self.dim}")
        if isinstance(self.order, tuple) and sorted(self.order) != list(range(self.tasks)):
            raise ValueError(f"order must list each of the parts 0 to {self.tasks - 1} once")
        return self


@dataclass(frozen=True)
class Part:
    number: int
    x_train: Array
    y_train: Array
    y_train_clean: Array
    x_test: Array
    y_test: Array


def ten_part(seed: int = 0, **settings: Any) -> Stream:
    """The benchmark's stream. `f` may be any function from rows to targets."""
    chosen = TenPartSettings.checked(settings, "ten-part")
    parts = draw_parts(chosen, checked_seed(seed))
    x = np.concatenate([rows for part in parts for rows in (part.x_train, part.x_test)])
    y = np.concatenate([rows for part in parts for rows in (part.y_train, part.y_test)])
    numbers = np.arange(len(y)).reshape(len(parts), -1)
    tasks = tuple(
        Task(str(part.number), rows[: chosen.train_rows], rows[chosen.train_rows :])
        for part, rows in zip(parts, numbers, strict=True)
    )
    settings = chosen.as_json()
    return Stream("ten-part", x, y.astype(np.float64), tasks, None, PRESET, seed, settings)


def draw_parts(settings: TenPartSettings, seed: int) -> list[Part]:
    """The parts in training order."""
    check_limit("tasks", settings.tasks, "ten-part")
    check_limit("columns", settings.dim, "ten-part")
    rows = settings.tasks * (settings.train_rows + settings.test_rows)
    check_memory(rows * (16 * settings.dim + 64), f"A stream of {rows:,} rows")
    orders = {
        "forward": range(settings.tasks),
        "reverse": range(settings.tasks)[::-1],
        "shuffled": generator(seed, "order of parts").permutation(settings.tasks).tolist(),
    }
    order = orders[settings.order] if isinstance(settings.order, str) else settings.order
    with isolated():
        centres = _centres(settings, seed)
        return [_part(settings, seed, number, centres[number]) for number in order]


def _draw(seed: int, part: int, slot: int, *shape: int, uniform: bool = False) -> "Tensor":
    """The published rows come from PyTorch's generator, so NumPy's cannot replace it."""
    import torch

    source = torch.Generator()
    number = 100_000 * seed + 100 * part + slot
    if part < 1000 and number < 2**32:
        source.manual_seed(number)
        return (torch.rand if uniform else torch.randn)(
            shape, generator=source, dtype=torch.float32
        )
    # Beyond these bounds the formula would repeat another stream's numbers.
    rng = generator(seed, "ten-part", part, slot)
    return torch.from_numpy((rng.random if uniform else rng.standard_normal)(shape, np.float32))


def _centres(settings: TenPartSettings, seed: int) -> Array:
    points = _draw(seed, 0, CENTRES, CANDIDATE_CENTRES + settings.tasks, settings.dim)
    candidates = (settings.radius * points / points.norm(dim=1, keepdim=True)).numpy()
    chosen, nearest = [0], np.full(len(candidates), np.inf)
    while len(chosen) < settings.tasks:
        distance = np.square(candidates - candidates[chosen[-1]]).sum(axis=1)
        nearest = np.minimum(nearest, distance)
        chosen.append(int(nearest.argmax()))
    return np.asarray(candidates[chosen])


def _orthogonal(seed: int, part: int, slot: int, dim: int) -> Array:
    import torch

    return np.asarray(torch.linalg.qr(_draw(seed, part, slot, dim, dim)).Q)


def unit_noise(part: int, draws: Array) -> Array:
    """Uniform or Laplace noise of variance 1, from uniform draws."""
    centred = draws - np.float32(0.5)
    if part % 3 == 1:
        return np.asarray(centred * math.sqrt(12))
    # A draw of exactly 0 would be infinite; it is treated as the next float32 draw above it.
    tail = np.maximum(1 - 2 * np.abs(centred), np.float32(2**-23))
    return np.asarray(-np.sign(centred) * np.log(tail) / math.sqrt(2))


def _part(settings: TenPartSettings, seed: int, number: int, centre: Array) -> Part:
    dim = settings.dim
    scales = (settings.anisotropy ** np.linspace(-1, 1, dim)).astype(np.float32)
    axes = _orthogonal(seed, number, AXES, dim) * scales
    rotation = _orthogonal(seed, number, ROTATION, dim) if settings.rotate else None

    def sample(slot: int, rows: int) -> tuple[Array, Array]:
        z = _draw(seed, number, slot, rows, dim, uniform=number % 3 > 0).numpy()
        x = centre + settings.spread * (unit_noise(number, z) if number % 3 else z) @ axes.T
        inputs = x.copy() if rotation is None else x @ rotation.T
        y = np.asarray((settings.f or benchmark_function)(inputs), dtype=np.float32)
        if y.shape[:1] != (rows,) or not (np.isfinite(y).all() and np.isfinite(x).all()):
            raise InputError(f"ten-part: part {number} has no finite target for each of its rows.")
        return x, y.reshape(rows, -1)

    x_train, clean = sample(TRAIN, settings.train_rows)
    noise = _draw(seed, number, NOISE, *clean.shape).numpy()
    noisy = clean + settings.noise * clean.std(axis=0, ddof=1) * noise
    return Part(number, x_train, noisy, clean, *sample(TEST, settings.test_rows))


def _write(out: str | Path, seeds: Sequence[int], /, **settings: Any) -> Path:
    from unfading.streams.benchmarks.ten_part_files import write_published  # loads Polars

    return write_published(out, seeds, **settings)


# The defaults that Recipe declares are the published experiment's.
PRESET = Preset(
    "ten-part",
    {},
    methods={"joint": {"steps": 800, "lr": 3e-3}},
    default_methods=("naive", "ewc", "si", "replay", "ridge", "joint"),
)
TEN_PART = Benchmark(
    "ten-part",
    "One function, learned in ten input regions.",
    ten_part,
    TenPartSettings,
    presets=(PRESET,),
    write=_write,
)
