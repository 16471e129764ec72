"""A model in service: one row, a whole `predict`, and what ten times the data costs."""

import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

import unfading
from common import UNFADING, command_seconds, in_turns, seconds, show

INPUTS = list("abcdefghi")
warnings.simplefilter("ignore")


def batch(rows: int, classes: int = 0, seed: int = 0) -> pl.DataFrame:
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, len(INPUTS)))
    y = np.sin(x[:, 0]) + x[:, 1] * x[:, 2] + x[:, 3] + rng.normal(0, 0.3, rows)
    names = [f"c{i}" for i in y.argsort().argsort() * classes // rows]
    return pl.DataFrame(x, INPUTS).with_columns(y=pl.Series(names if classes else y))


def one_row(folder: str, classes: int) -> None:
    table = batch(5000, classes)
    unfading.learn(folder, table, target="y")
    model, x = unfading.load_model(folder), table[INPUTS].to_numpy()
    booster = (HistGradientBoostingClassifier if classes else HistGradientBoostingRegressor)()
    booster.fit(x, table["y"].to_numpy())
    records = table[INPUTS].head(200).to_dicts()
    ours, theirs = in_turns(
        5,
        lambda: seconds(lambda: [model.predict(record) for record in records]) * 5,
        lambda: seconds(lambda: [booster.predict(row[None]) for row in x[:200]]) * 5,
    )
    what = f"one row of {'classes' if classes else 'numbers'} ({ours:.2f} ms)"
    show(f"{what} / scikit-learn's boosting ({theirs:.2f} ms)", ours / theirs, most=2)


def learning(method: str, rows: int, classes: int = 0) -> float:
    with tempfile.TemporaryDirectory() as folder:
        return seconds(partial(unfading.learn, folder, batch(rows, classes), method, target="y"))


def comparing(rows: int, classes: int) -> float:
    old = batch(rows, classes).with_columns(prediction=pl.col("y").reverse())
    return seconds(partial(unfading.compare, old, old.with_columns(prediction="y"), target="y"))


with tempfile.TemporaryDirectory() as scratch:
    with threadpool_limits(1):
        one_row(f"{scratch}/numbers", 0)
        one_row(f"{scratch}/classes", 2)
    batch(100).write_csv(rows := Path(scratch, "rows.csv"))
    for method in ("ridge", "unmix", "boosting"):
        unfading.learn(folder := f"{scratch}/{method}", batch(5000, 3), method, target="y")
        commands = [*UNFADING, "predict", folder, rows], [sys.executable, "-c", "import torch"]
        ours, torch = in_turns(5, *(partial(command_seconds, *each) for each in commands))
        show(
            f"predict with {method} ({ours:.2f} s) / import torch ({torch:.2f} s)",
            ours / torch,
            most=1,
        )

growths = {
    "ridge, rows": (learning, ("ridge", 10_000), ("ridge", 100_000)),
    "ridge, classes": (learning, ("ridge", 10_000, 10), ("ridge", 10_000, 100)),
    "boosting, rows": (learning, ("boosting", 15_000), ("boosting", 150_000)),
    "boosting, classes": (learning, ("boosting", 3000, 3), ("boosting", 3000, 30)),
    "compare, rows": (comparing, (100_000, 10), (1_000_000, 10)),
    "compare, classes": (comparing, (100_000, 100), (100_000, 1000)),
}
for what, (measure, *sizes) in growths.items():
    small, large = (measure(*size) for size in sizes)
    show(
        f"{what}: ten times as many ({large:.1f} s) / before ({small:.2f} s)",
        large / small,
        most=10,
    )
