"""How a model does on its batches: on the rows held out of each, and on a new one as it arrives."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from unfading.contract import Array
from unfading.core.hashing import generator
from unfading.metrics.bootstrap import score_with_interval
from unfading.metrics.changes import Outcomes, changes, class_groups
from unfading.metrics.scores import indicators, row_scores
from unfading.models.batches import MOST_HELD_ROWS, NewRows
from unfading.models.model_file import SavedModel

Batch = dict[str, Any]
Answers = tuple[Array, Array]  # the truth, and the predictions
FAR_BELOW, DEVIATIONS = 0.1, 3


def answers_on(saved: SavedModel, batch: Batch) -> Answers | None:
    if not len(batch["y"]):
        return None
    predicted = saved.predict(batch["x"])
    if not saved.classes:
        return np.array(batch["y"]), predicted
    # A finer label that arrives later is no mistake, so only the batch's own classes count.
    known = {name: i for i, name in enumerate(saved.classes[: batch["classes"]])}
    names, of_row = np.unique(batch["y"], return_inverse=True)
    lines = ([above for above in saved.line(name) if above in known] for name in names.tolist())
    return indicators(lines, known)[of_row], predicted[:, : len(known)]


def score_of(answers: Answers | None, with_interval: bool = False) -> dict[str, Any]:
    if answers is None:
        return {"score": None, "interval": None}
    return score_with_interval(*answers, with_interval)


def on_arrival(saved: SavedModel, batch: NewRows) -> dict[str, Any]:
    """Before the model learns it, on a sample of the rows whose class it knows."""
    rows = np.flatnonzero(
        np.isin(batch.y, saved.classes) if saved.classes else np.ones(len(batch.y))
    )
    rows = generator(0, "arrival").permutation(rows)[: MOST_HELD_ROWS * bool(saved.batches)]
    sample = {"x": batch.x[rows], "y": batch.y[rows], "classes": len(saved.classes)}
    return score_of(answers_on(saved, sample), with_interval=True)


def arrival_warnings(
    name: str, arrival: dict[str, Any], earlier: Sequence[Batch], held_out: Sequence[float | None]
) -> list[str]:
    """The usual is that of earlier arrivals. Until there are two, held-out rows stand in."""
    usual = [batch["on_arrival"] for batch in earlier if batch.get("on_arrival") is not None][-12:]
    if len(usual) < 2:
        usual += [score for score in held_out if score is not None]
    if not usual or arrival["interval"] is None:
        return []
    middle = float(np.median(usual))
    scatter = 1.48 * float(np.median(np.abs(np.subtract(usual, middle)))) * (len(usual) > 2)
    if arrival["interval"][1] >= middle - max(FAR_BELOW, DEVIATIONS * scatter):
        return []
    return [
        f"Before learning {name}, the model scored {arrival['score']:.3f} on it, far below the "
        f"usual {middle:.3f}. The data has changed, or is wrong."
    ]


def class_changes(
    saved: SavedModel, before: Sequence[Answers | None], after: Sequence[Answers | None]
) -> list[dict[str, Any]]:
    """As `compare` gives them, on the held-out rows of all earlier batches."""
    pairs = [(old, new) for old, new in zip(before, after, strict=False) if old and new]
    if not (saved.classes and pairs):
        return []
    scores = (np.concatenate([row_scores(*pair[i])["pw_js"] for pair in pairs]) for i in (0, 1))
    width = max(old[0].shape[1] for old, _ in pairs)
    truth = np.vstack([np.pad(old[0], ((0, 0), (0, width - old[0].shape[1]))) for old, _ in pairs])
    return changes(Outcomes(*scores), class_groups("class", saved.classes[:width], truth))[1]
