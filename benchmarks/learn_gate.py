"""How often `learn`, with no flags, refuses a sound period of a real table or takes a broken copy.

UNFADING_TEST_DATA names the folder of reference data. `gates.py` runs this too.
"""

import os
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import unfading

SENTENCE_MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def periods(data: Path) -> Iterator[tuple[str, str, list[pl.DataFrame]]]:
    """Each table's name, target and periods. Columns that add up to the target are left out."""

    def read(name: str, *nulls: str) -> pl.DataFrame:
        return pl.read_csv(data / "tables" / name, infer_schema_length=None, null_values=[*nulls])

    bikes = read("bike-sharing-hourly.csv").drop_nulls().drop("casual", "registered")
    yield "bike sharing", "cnt", bikes.partition_by("yr", "mnth")
    beijing = read("beijing-pm25.csv", "NA").drop_nulls()
    yield "Beijing", "pm2.5", beijing.partition_by("year", "month")
    turbine = read("gas-turbine.csv").drop("year")[:36000]
    yield "gas turbine", "NOX", list(turbine.iter_slices(1500))
    electricity = read("electricity.csv")
    yield "electricity", "class", electricity.partition_by("block", include_key=False)
    avocados = read("avocado.csv.gz").select(
        "Date", "AveragePrice", "type", "region", "Total Volume"
    )
    yield "avocados", "Total Volume", _by_month(avocados.sort("Date"), "%Y-%m-%d")
    air = read("air-quality-clean.csv", "-200").drop("CO_GT", "NMHC_GT", "C6H6_GT", "NOx_GT")
    yield "air quality", "NO2_GT", _by_month(air.drop_nulls("NO2_GT"), "%d/%m/%Y")


def _by_month(table: pl.DataFrame, date_format: str) -> list[pl.DataFrame]:
    months = table["Date"].str.to_date(date_format).dt.truncate("1mo").alias("month")
    return table.with_columns(months).partition_by("month", include_key=False)


def broken_copies(period: pl.DataFrame, target: str) -> dict[str, pl.DataFrame]:
    y, rng = period[target].to_numpy(), np.random.default_rng(0)
    targets = {
        "constant": np.full(len(y), y[0]),
        "shuffled": rng.permutation(y),
        "slipped": np.roll(y, 7),
    }
    if y.dtype.kind in "if":
        targets |= {"times 100": y * 100, "a tenth": y / 10}
    else:
        first, second = np.unique(y)
        targets["lower case"] = np.array([name.lower() for name in y])
        targets["other words"] = np.where(y == first, "fall", "rise")
        targets["exchanged"] = np.where(y == first, second, first)
    return {
        how: period.with_columns(pl.Series(target, each.tolist())) for how, each in targets.items()
    }


def table_rates(
    target: str, batches: list[pl.DataFrame], folder: Path
) -> tuple[int, Counter[str], Counter[str]]:
    """The number of sound periods refused, and by kind the broken copies tried and taken."""
    model, refused, tried, taken = folder / "model", 0, Counter[str](), Counter[str]()
    unfading.learn(model, batches[0], target=target)
    for period in batches[1:]:
        for how, copy in broken_copies(period, target).items():
            tried[how] += 1
            if unfading.learn(model, copy).status != "refused":
                taken[how] += 1
                unfading.undo(model)
        update = unfading.learn(model, period)
        if update.status == "refused":
            print(update.message, file=sys.stderr)
            refused += 1
            unfading.learn(model, period, accept=True)
    shutil.rmtree(model)
    return refused, tried, taken


def text_tasks(data: Path) -> Iterator[tuple[str, list[pl.DataFrame], dict[str, Any]]]:
    banking = pl.read_csv(data / "text/banking77-train.csv").select("text", label="category")
    names = np.array_split(sorted(set(banking["label"])), 11)
    yield "Banking77", [banking.filter(pl.col("label").is_in(list(each))) for each in names], {}
    clinc = pl.read_csv(data / "text/clinc150-train.csv")
    domains = clinc.gather_every(2).select("text", label="domain")
    intents = clinc.gather_every(4).select("text", label="intent")
    names = np.array_split(np.random.default_rng(0).permutation(sorted(set(intents["label"]))), 5)
    tasks = [domains, *(intents.filter(pl.col("label").is_in(list(each))) for each in names)]
    yield "CLINC150", tasks, {"hierarchy": data / "text/clinc150-domains.json"}
    yield "CLINC150, no hierarchy", tasks, {}


def main(data: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for name, target, batches in periods(data):
            refused, tried, taken = table_rates(target, batches, Path(folder))
            print(
                f"{name}: refused {refused} of {len(batches) - 1} sound periods, and "
                f"{tried.total() - taken.total()} of {tried.total()} broken copies.",
                f"Taken: {dict(taken)}",
                flush=True,
            )
        for name, tasks, more in text_tasks(data):
            settings = {"target": "label", "text": "text", "backbone": SENTENCE_MODEL, **more}
            updates = [unfading.learn(Path(folder, name), task, **settings) for task in tasks]
            refusals = [update.message for update in updates if update.status == "refused"]
            print(f"{name}: refused {len(refusals)} of {len(tasks)} tasks.", *refusals, flush=True)


if __name__ == "__main__":
    main(Path(os.environ["UNFADING_TEST_DATA"]))
