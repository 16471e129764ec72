"""A model's answers on the rows held out of each batch, and on a new batch as it arrives."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from unfading.contract import Array
from unfading.data.inputs import Inputs
from unfading.evaluation.learner_calls import RULED_OUT, probabilities_of, scores_from
from unfading.metrics.bootstrap import score_with_interval
from unfading.metrics.metric import Answers, Metric
from unfading.metrics.scores import indicators
from unfading.state.hashing import generator
from unfading.updating.batches import MOST_HELD_ROWS, NewRows
from unfading.updating.model_file import SavedModel

StoredBatch = dict[str, Any]


def answers_on(
    saved: SavedModel, x: Inputs, y: Any, classes: int, metrics: Mapping[str, Metric]
) -> Answers | None:
    """A finer label that arrives later is no mistake, so only the first `classes` count."""
    if not len(y):
        return None
    predicted = saved.predict(x)
    if not saved.classes:
        return Answers(np.array(y), predicted)
    known = {name: i for i, name in enumerate(saved.classes[:classes])}
    names, of_row = np.unique(y, return_inverse=True)
    lines = ([above for above in saved.line(name) if above in known] for name in names.tolist())
    learner, needs = saved.learner, {metric.needs for metric in metrics.values()}
    more = {}
    for need, ask in (
        ("scores", learner.predict_scores),
        ("probabilities", probabilities_of(learner)),
    ):
        if need in needs and ask:
            name = f"{learner.name}'s {need}"
            more[need] = scores_from(ask, saved.fitting(x), len(saved.classes), name)[:, :classes]
    return Answers(indicators(lines, known)[of_row], predicted[:, :classes], tuple(known), **more)


def held_out_answers(saved: SavedModel, metrics: Mapping[str, Metric]) -> list[Answers | None]:
    return [answers_on(saved, b["x"], b["y"], b["classes"], metrics) for b in saved.batches]


def arrival_answers(
    saved: SavedModel, batch: NewRows, metrics: Mapping[str, Metric], most: int = MOST_HELD_ROWS
) -> Answers | None:
    """Before the model learns the batch, on a sample of the rows whose class it knows."""
    if not saved.batches:
        return None
    rows = np.arange(len(batch.y))
    if saved.classes:
        rows = rows[np.isin(batch.y, saved.classes)]
    rows = generator(0, "arrival").permutation(rows)[:most]
    return answers_on(saved, batch.x[rows], batch.y[rows], len(saved.classes), metrics)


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


def constant_answers(answers: Answers) -> Answers:
    """Those of a model that knows only these rows' mean, or their commonest labels."""
    truth = answers.truth
    mean = np.broadcast_to(truth.mean(axis=0), truth.shape)
    if truth.dtype != bool:
        return Answers(truth, mean)
    sets, counts = np.unique(truth, axis=0, return_counts=True)
    commonest = np.broadcast_to(sets[counts.argmax()], truth.shape)
    return Answers(truth, commonest, answers.classes, mean, mean)
