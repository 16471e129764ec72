"""`compare` on a million rows, against a tenth of them and against another release.

The optional argument is that release's `src` folder. Times are CPU time, without the imports.
"""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from common import in_turns, show

ROWS = 1_000_000
TIMED = """
import sys, time, unfading
compare = unfading.compare
started = time.process_time()
compare(*sys.argv[1:], by="shop", max_drop=0.05)
print(time.process_time() - started)
"""


def write_pair(folder: Path, rows: int, has_classes: bool, has_ids: bool) -> list[Path]:
    rng = np.random.default_rng(0)
    truth = rng.integers(10, size=rows) if has_classes else rng.normal(size=rows)
    table = pl.DataFrame({"id": np.arange(rows), "shop": rng.integers(50, size=rows)})
    files = [folder / f"{side}{rows}.csv" for side in ("old", "new")]
    for file in files:
        if has_classes:
            said = np.where(rng.random(rows) < 0.9, truth, rng.integers(10, size=rows))
            own = table.with_columns(gold=truth, pred=said)
            own = own.with_columns(pl.format("c{}", name).alias(name) for name in ("gold", "pred"))
        else:
            own = table.with_columns(y_true=truth, y_pred=truth + 0.3 * rng.normal(size=rows))
        (own if has_ids else own.drop("id")).write_csv(file)
    return files


def cpu_seconds(files: list[Path], source: str | None = None) -> float:
    environment = os.environ | ({"PYTHONPATH": source} if source else {})
    command = [sys.executable, "-c", TIMED, *map(str, files)]
    return float(subprocess.run(command, env=environment, check=True, capture_output=True).stdout)


for has_classes, has_ids in ((False, False), (True, False), (False, True)):
    what = ("classes" if has_classes else "numbers") + (" with ids" if has_ids else "")
    with tempfile.TemporaryDirectory() as scratch:
        large, small = (
            write_pair(Path(scratch), n, has_classes, has_ids) for n in (ROWS, ROWS // 10)
        )
        measures = [partial(cpu_seconds, large), partial(cpu_seconds, small)]
        ours, tenth, *other = in_turns(
            3, *measures, *(partial(cpu_seconds, large, each) for each in sys.argv[1:2])
        )
    show(f"{what}: a million rows ({ours:.2f} s), over a tenth of them", ours / tenth, most=11)
    if other:
        show(f"{what}: a million rows, over the other release", ours / other[0], most=1)
