"""Writes four made-up monthly files into sales/, for the examples in the manual."""

from datetime import date
from pathlib import Path

import numpy as np
import polars as pl

Path("sales").mkdir(exist_ok=True)
rng, months = np.random.default_rng(0), []
for month in range(1, 5):
    shop, price = rng.choice(["north", "south", "harbour"], 300), rng.uniform(3, 8, 300)
    warmth = rng.normal(5 * month, 2, 300)
    units = (
        90 - 6 * price + 25 * np.sin(warmth / 4) + 15 * (shop == "harbour") + rng.normal(0, 3, 300)
    )
    days = [date(2025, month, day) for day in sorted(rng.integers(1, 29, 300))]
    columns = {
        "shop": shop,
        "price": price.round(2),
        "warmth": warmth.round(1),
        "units": units.round(),
    }
    months.append(pl.DataFrame({"date": days} | columns))
    months[-1].drop("date").write_csv(f"sales/2025-{month:02}.csv")
pl.concat(months).write_csv("sales.csv")
