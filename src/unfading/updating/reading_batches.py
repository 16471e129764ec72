"""One of a command's files, as rows for a model."""

from dataclasses import replace
from typing import Any

import numpy as np

from unfading.data.hierarchy import Hierarchy
from unfading.streams.assembly import pruned
from unfading.updating.batches import BatchSettings, NewRows
from unfading.updating.model_file import SavedModel


def read_batch(
    saved: SavedModel, source: Any, name: str, settings: BatchSettings, seed: int
) -> NewRows:
    record = saved.record
    batch = record.reading.to_learn(source, settings, saved.learner, seed, saved.classes)
    y = record.with_current_names(batch.y, name)
    present = np.unique(y).tolist() if y.ndim == 1 else []
    if record.parents:
        pruned(Hierarchy(record.parents), [*saved.classes, *present])
    classes = saved.classes + sorted(set(present) - set(saved.classes))
    return replace(batch, y=y, keys=batch.keys.with_targets(y, classes))
