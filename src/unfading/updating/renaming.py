"""Carrying a column or a class over to a new name."""

from collections.abc import Mapping

import numpy as np

from unfading.data.text import canonical
from unfading.errors import InputError, unknown_name
from unfading.readers.tables.grid import name_key
from unfading.updating.batches import LearnedBatch
from unfading.updating.record import Record
from unfading.updating.table_reading import TableReading


def carry_over(
    record: Record, classes: list[str], batches: list[LearnedBatch], names: Mapping[str, str]
) -> None:
    """From the model's names to the data's, in place. A renaming that is done is skipped."""
    pairs = [(canonical(str(old)), canonical(str(new))) for old, new in names.items()]
    if pairs and record.renamed[-len(pairs) :] == pairs:  # as in a script that keeps its flags
        return
    for old, new in pairs:
        reading = record.reading
        columns = {name_key(name): name for name in (*reading.columns, *reading.target)}
        labels = [*classes, *(record.parents or ())]
        is_column, is_class = name_key(old) in columns, old in labels
        if not new or (is_column and is_class):
            fault = f"'{old}' is both a column and a class" if new else "the new name is empty"
            raise InputError(f"Cannot rename '{old}': {fault}.")
        if not (is_column or is_class):
            if (old, new) in record.renamed:
                continue
            error = unknown_name(
                "column or class", old, [*columns.values(), *labels], " of the model"
            )
            raise InputError(f"{error} --rename goes from the model's name to the data's.")
        if name_key(new) in columns.keys() - {name_key(old)} if is_column else new in labels:
            raise InputError(
                f"Cannot rename '{old}': the model has '{new}' too, and cannot merge them."
            )
        if is_column and isinstance(reading, TableReading):
            reading.rename(columns[name_key(old)], new)
        else:
            _rename_class(record, classes, batches, old, new)
        record.renamed.append((old, new))


def _rename_class(
    record: Record, classes: list[str], batches: list[LearnedBatch], old: str, new: str
) -> None:
    def now(name: str) -> str:
        return new if name == old else name

    classes[:] = map(now, classes)
    record.former_names = {a: now(b) for a, b in record.former_names.items()} | {old: new}
    if record.parents:
        record.parents = {now(a): None if b is None else now(b) for a, b in record.parents.items()}
    for batch in batches:
        batch.y = np.array([now(name) for name in batch.y.tolist()], dtype=str)
