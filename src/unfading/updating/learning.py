"""`learn`. One command is one transaction: it builds a candidate, judges it, and saves it once."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from unfading.errors import InputError
from unfading.metrics.changes import check_max_drop
from unfading.metrics.chosen import Metrics
from unfading.readers.tables.sheets import is_list_of_tables
from unfading.runtime.files import user_path
from unfading.settings.base import checked_seed
from unfading.updating.batches import BatchSettings
from unfading.updating.generations import add_generation, has_model, locked, model_file
from unfading.updating.model_file import read_content
from unfading.updating.outcome import Update
from unfading.updating.transaction import Command, Transaction


def learn(
    model: str | Path,
    data: Any,
    method: Any = None,
    *,
    max_drop: float | None = None,
    name: str | None = None,
    seed: int = 0,
    rename: Mapping[str, str] | None = None,
    undo_steps: int | None = None,
    refuse_unusual: bool | None = None,
    metric: Metrics | None = None,
    fresh: bool = False,
    accept: bool = False,
    **settings: Any,
) -> Update:
    """Create the model in the folder `model` from a table or image folders, or update it.

    `data` is one batch, or a list of batches to learn in order: all of them, or none. With
    `fresh`, the model is built again from them alone, with the settings that it remembers.

    A broken batch is refused, unless `refuse_unusual` is False. So is an update that makes earlier
    batches worse by more than `max_drop`, which `math.inf` lifts. The model remembers both, and
    `accept` overrules them once. `rename` goes from the model's name of a column or class to the
    data's.
    """
    sources = list(data) if is_list_of_tables(data) else [data]
    if not sources:
        raise InputError("The list of batches is empty.")
    if name is not None and len(sources) > 1:
        raise InputError("A name is for one batch. Several go by the names of their files.")
    given = {"max_drop": max_drop, "refuse_unusual": refuse_unusual, "undo_steps": undo_steps}
    settings |= {key: value for key, value in given.items() if value is not None}
    if max_drop == math.inf:
        settings["max_drop"] = None
    check_max_drop(settings.get("max_drop"))
    chosen, seed = BatchSettings.checked(settings, "learn"), checked_seed(seed)
    command = Command(sources, name, method, chosen, metric, rename or {}, seed, fresh, accept)
    folder = user_path(model)
    with locked(folder):
        stored = read_content(model_file(folder)) if has_model(folder) else None
        transaction = Transaction(command, stored)
        update = transaction.run()
        if transaction.has_changed:
            add_generation(folder, transaction.saved.state(), transaction.settings.undo_steps)
    return update
