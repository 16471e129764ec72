"""What the default gate adds to an update, and what earlier batches add."""

import shutil
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import unfading
from common import in_turns, show


def batch(rows: int, has_classes: bool, seed: int) -> pl.DataFrame:
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 9))
    y = np.sin(x[:, 0]) + x[:, 1] * x[:, 2] + x[:, 3] + rng.normal(0, 0.3, rows)
    target = np.where(y > 0, "up", "down") if has_classes else y
    return pl.DataFrame(x, list("abcdefghi")).with_columns(y=pl.Series(target))


def update_seconds(model: Path, table: pl.DataFrame, **settings: bool) -> float:
    """Processor time, on a copy of the model."""
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(model, folder, dirs_exist_ok=True)
        started = time.process_time()
        update = unfading.learn(folder, table, **settings)
        assert update.status == "updated", update.message
        return time.process_time() - started


for rows, has_classes in ((500, False), (500, True), (5000, False)):
    with tempfile.TemporaryDirectory() as scratch:
        few, many = Path(scratch, "4"), Path(scratch, "40")
        batches = [batch(rows, has_classes, seed) for seed in range(41)]
        unfading.learn(few, batches[:4], target="y")
        shutil.copytree(few, many)
        unfading.learn(many, batches[4:40])
        ungated, after_few, after_many = in_turns(
            9,
            partial(update_seconds, few, batches[40], refuse_unusual=False),
            partial(update_seconds, few, batches[40]),
            partial(update_seconds, many, batches[40]),
        )
    what = f"{rows:,} rows of {'classes' if has_classes else 'numbers'}"
    show(f"{what}: with the gate ({after_few:.2f} s) / without", after_few / ungated, most=1.3)
    show(
        f"{what}: after 40 batches ({after_many:.2f} s) / after 4", after_many / after_few, most=1.5
    )
