"""Reading and scoring tables of 20 columns, against Polars alone."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from common import in_turns, seconds, show
from unfading.readers.tables.columns import Table
from unfading.readers.tables.grid import Dialect
from unfading.readers.tables.sheets import read_sheet

MEASURE = """
import resource, sys, time
from sklearn.dummy import DummyRegressor
from unfading import evaluate, score_predictions, streams
started = time.perf_counter()
evaluate(DummyRegressor(), streams.from_table(sys.argv[1], target="x0", task="t"))
score_predictions(sys.argv[1], target="x0", pred="x1")
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


def read(path: Path) -> list[np.ndarray]:
    """From bytes to checked numbers, with the dialect and each column's kind worked out."""
    table = Table([read_sheet(path, Dialect())], Dialect())
    return [table.values(name, table.type_of(name)) for name in table.names]


with tempfile.TemporaryDirectory() as scratch:
    costs = []
    for rows in (100_000, 1_000_000):
        path, values = (
            Path(scratch, f"{rows}.csv"),
            np.random.default_rng(0).normal(size=(19, rows)),
        )
        columns = {"t": np.arange(rows) * 10 // rows} | {
            f"x{i}": each for i, each in enumerate(values)
        }
        pl.DataFrame(columns).write_csv(path, float_precision=6)
        ours, alone = in_turns(
            3, *(partial(seconds, partial(way, path)) for way in (read, pl.read_csv))
        )
        show(f"{rows:,} rows: reading ({ours:.2f} s) / Polars alone", ours / alone, most=3)
        costs.append(
            np.array(subprocess.check_output([sys.executable, "-c", MEASURE, path]).split(), float)
        )
    growth = costs[1] / costs[0]
    show(
        f"read, encoded and scored, ten times the rows: time ({costs[1][0]:.1f} s)",
        growth[0],
        most=10,
    )
    show("read, encoded and scored, ten times the rows: peak memory", growth[1], most=10)
