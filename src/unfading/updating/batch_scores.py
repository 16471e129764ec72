"""A model's answers on the rows that were held out of its batches."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from unfading.contract import Array
from unfading.data.inputs import Inputs
from unfading.evaluation.learner_calls import RULED_OUT, probabilities_of, scores_from, scores_of
from unfading.metrics.bootstrap import score_with_interval
from unfading.metrics.metric import Answers, Metric
from unfading.metrics.scores import indicators
from unfading.state.hashing import generator
from unfading.updating.batches import LearnedBatch
from unfading.updating.model_file import SavedModel

# So that an update takes no longer after many batches, they share this many scored rows.
MOST_SCORED_ROWS, FEWEST_SCORED_ROWS = 8000, 100


def answers_on(
    saved: SavedModel,
    x: Inputs,
    y: Array,
    classes: Sequence[str],
    metrics: Mapping[str, Metric],
    with_scores: bool = False,
) -> Answers | None:
    """A finer label that arrives later is no mistake, so only the given `classes` count."""
    if not len(y):
        return None
    predicted = saved.predict(x)
    if not saved.classes:
        return Answers(y, predicted)
    known = {name: i for i, name in enumerate(classes)}
    names, of_row = np.unique(y, return_inverse=True)
    lines = ([above for above in saved.line(name) if above in known] for name in names.tolist())
    output_of = {name: i for i, name in enumerate(saved.classes)}
    outputs = [output_of.get(name, -1) for name in classes]

    def by_class(values: Array, otherwise: Any) -> Array:
        return np.pad(values, ((0, 0), (0, 1)), constant_values=otherwise)[:, outputs]

    learner, needs, more = saved.learner, {metric.needs for metric in metrics.values()}, {}
    for need, ask, otherwise in (
        ("scores", scores_of(learner), RULED_OUT),
        ("probabilities", probabilities_of(learner), 0),
    ):
        if ask and (need in needs or (with_scores and need == "scores")):
            found = scores_from(
                ask, saved.fitting(x), len(saved.classes), f"{learner.name}'s {need}"
            )
            more[need] = by_class(found, otherwise)
    return Answers(
        indicators(lines, known)[of_row], by_class(predicted, False), tuple(known), **more
    )


@lru_cache(maxsize=256)
def sample(rows: int, most: int) -> Array:
    """Row numbers in order. A smaller sample lies within a larger one."""
    chosen = np.sort(generator(0, "scored rows").permutation(rows)[:most])
    chosen.flags.writeable = False
    return chosen


def scored_rows(batch: LearnedBatch, batches: int) -> Array:
    """Among its held-out rows, in a model of so many batches. Its reference has them all."""
    most = max(MOST_SCORED_ROWS // batches, FEWEST_SCORED_ROWS)
    if batch.reference is not None:
        most = min(most, len(batch.reference["predictions"]))
    return sample(len(batch.y), most)


def held_out_answers(
    saved: SavedModel, batch: LearnedBatch, rows: Array, metrics: Mapping[str, Metric]
) -> Answers | None:
    return answers_on(saved, batch.x[rows], batch.y[rows], saved.classes[: batch.classes], metrics)


def score_of(
    metric: Metric, answers: Answers | None, with_interval: bool = False
) -> dict[str, Any]:
    if answers is None:
        return {"score": None, "interval": None}
    return score_with_interval(metric, answers, with_interval)


def joined(parts: list[Answers]) -> Answers:
    """Earlier batches know fewer classes."""
    widest = max(parts, key=lambda part: part.truth.shape[1])

    def stacked(name: str, fill: float) -> Any:
        arrays: list[Array] = [getattr(part, name) for part in parts]
        if arrays[0] is None:
            return None
        gaps = [widest.truth.shape[1] - each.shape[1] for each in arrays]
        pairs = zip(arrays, gaps, strict=True)
        return np.vstack([np.pad(a, ((0, 0), (0, gap)), constant_values=fill) for a, gap in pairs])

    return Answers(
        stacked("truth", 0),
        stacked("predictions", 0),
        widest.classes,
        stacked("scores", RULED_OUT),
        stacked("probabilities", 0),
    )
