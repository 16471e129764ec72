"""The settings of columns that a model keeps when it is built again."""

from typing import TYPE_CHECKING, Any

from unfading.readers.tables.columns import Table
from unfading.readers.tables.grid import name_key
from unfading.readers.tables.supervised import named_columns
from unfading.updating.batches import BatchSettings
from unfading.updating.table_checks import name_keys

if TYPE_CHECKING:
    from unfading.updating.table_reading import TableReading


def settings_as_before(
    reading: "TableReading", table: Table, given: BatchSettings, is_encoded: bool
) -> BatchSettings:
    """Settings with which a new model reads as this one does, unless others are given."""
    gone = [name for name in reading.columns if not table.find(name)]
    lacked = [
        part for each in given.drop for part in each.split(",") if name_key(part) in name_keys(gone)
    ]
    if lacked:  # the file may lack a column that the command drops
        rest = [part for each in given.drop for part in each.split(",") if part not in lacked]
        given = given.model_copy(update={"drop": tuple(rest)})
    target, dropped, text = (
        named_columns(table, each) for each in (given.target, given.drop, given.text)
    )
    taken = name_keys([*target, *dropped, *text, *lacked])
    inputs = [*(reading.own_columns or reading.columns), *filter(table.find, reading.left_out)]
    inputs = [name for name in inputs if table.find(name) or name in reading.needed_columns()]
    before: dict[str, Any] = {
        "target": reading.target,
        "features": [name for name in inputs if name_key(name) not in taken],
        "text": [
            name for name in reading.text if name_key(name) not in name_keys([*target, *dropped])
        ],
    }
    if reading.has_target(given):
        before["kind"] = reading.kind
    if reading.text_model and is_encoded and (before["text"] or text):
        before |= {"backbone": reading.text_model, "text_prefix": reading.text_prefix}
    chosen = before | {key: getattr(given, key) for key in given.model_fields_set}
    kept = [
        name
        for name in _categories_in(reading, table)
        if name_key(name) not in taken - name_keys(target)
    ]
    return given.model_copy(update=chosen | {"categories": (*kept, *given.categories)})


def _categories_in(reading: "TableReading", table: Table) -> list[str]:
    """A column stays one of categories, unless it has none of its old ones any more."""
    kept = []
    for feature in reading.encoder.features:
        known = [*feature.categories, *reading.later_categories.get(feature.name, ())]
        if known and table.find(feature.name) and table.texts(feature.name).is_in(known).any():
            kept.append(feature.name)
    return kept
