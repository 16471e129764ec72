"""Carrying a column or a class over to a new name."""

from collections.abc import Mapping

from unfading.data.text import canonical
from unfading.errors import InputError, unknown_name
from unfading.readers.tables.grid import name_key
from unfading.updating.model_file import SavedModel
from unfading.updating.table_reading import TableReading


def carry_over(saved: SavedModel, names: Mapping[str, str]) -> bool:
    """From the model's names to the data's. True if any changed; one that is done is skipped."""
    has_changed = False
    for old, new in ((canonical(str(a)), canonical(str(b))) for a, b in names.items()):
        columns = {name_key(name): name for name in (*saved.reading.columns, *saved.reading.target)}
        classes = [*saved.classes, *(saved.parents or ())]
        is_column, is_class = name_key(old) in columns, old in classes
        if not new or (is_column and is_class):
            fault = f"'{old}' is both a column and a class" if new else "the new name is empty"
            raise InputError(f"Cannot rename '{old}': {fault}.")
        if not (is_column or is_class):
            if (old, new) in saved.renamed:
                continue
            error = unknown_name(
                "column or class", old, [*columns.values(), *classes], " of the model"
            )
            raise InputError(f"{error} --rename goes from the model's name to the data's.")
        if name_key(new) in columns.keys() - {name_key(old)} if is_column else new in classes:
            raise InputError(
                f"Cannot rename '{old}': the model has '{new}' too, and cannot merge them."
            )
        if is_column and isinstance(saved.reading, TableReading):
            saved.reading.rename(columns[name_key(old)], new)
        else:
            _rename_class(saved, old, new)
        saved.renamed.append((old, new))
        has_changed = True
    return has_changed


def _rename_class(saved: SavedModel, old: str, new: str) -> None:
    def now(name: str) -> str:
        return new if name == old else name

    saved.classes = [now(name) for name in saved.classes]
    saved.former_names = {a: now(b) for a, b in saved.former_names.items()}
    saved.former_names[old] = new
    if saved.parents:
        saved.parents = {now(a): None if b is None else now(b) for a, b in saved.parents.items()}
    for batch in saved.batches:
        batch["y"] = [now(name) for name in batch["y"]]
