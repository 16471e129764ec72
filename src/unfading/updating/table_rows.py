"""A table's rows as a batch, before its inputs are encoded."""

from typing import TYPE_CHECKING

import numpy as np

from unfading.contract import Array
from unfading.readers.tables.columns import Table
from unfading.readers.tables.supervised import Examples
from unfading.streams.holdout import groupings_of
from unfading.updating.batches import NewRows
from unfading.updating.row_keys import RowKeys

if TYPE_CHECKING:
    from unfading.updating.table_reading import TableReading


def unencoded_rows(
    reading: "TableReading",
    table: Table,
    examples: Examples,
    time: Array | None,
    warnings: list[str],
) -> NewRows:
    targets, rows = examples.targets, examples.targets.known
    # Dates other than the row's own may be those of the export.
    inputs = [None if examples.types[name] == "date" else c for name, c in examples.cells.items()]
    ids = [table.texts(name) for name in reading.left_out if table.find(name)]
    keys = RowKeys.of_table([*inputs, *examples.prose.values()], time, ids, table.rows)
    y = targets.y[rows] if targets.classes is None else np.array(targets.classes)[targets.y[rows]]
    if joined := [name for name in targets.classes or () if "|" in name or name[0] in "[{"]:
        warnings.append(f"learn takes one class a row, so '{joined[0]}' is a class of its own.")
    classes = [] if targets.classes is None else targets.classes
    return NewRows(
        np.zeros((len(rows), 0)),
        y,
        keys[rows].with_targets(y, classes),
        warnings,
        None if time is None else time[rows],
        tuple(each[rows] for each in groupings_of(examples)),
        {
            name: cells[rows] if examples.types[name] == "number" else np.full(len(rows), np.nan)
            for name, cells in examples.cells.items()
        },
    )
