"""Asks a model about a new batch, so that the gate can judge it."""

from dataclasses import replace

import numpy as np

from unfading.contract import Array
from unfading.data.hierarchy import Hierarchy
from unfading.data.inputs import Inputs
from unfading.metrics.metric import Answers, Metric
from unfading.updating.batch_scores import answers_on, sample
from unfading.updating.batches import MOST_HELD_ROWS, LearnedBatch, NewRows
from unfading.updating.gate.arrival import Arrival, Profile
from unfading.updating.gate.inputs import sizes_of_inputs
from unfading.updating.gate.profiles import profile_of
from unfading.updating.gate.skill import own_skill
from unfading.updating.model_file import SavedModel
from unfading.updating.table_reading import TableReading

RECENT_BATCHES, FEWEST_PROFILED_ROWS = 12, 20


def arrival_of(saved: SavedModel, batch: NewRows, metrics: dict[str, Metric]) -> Arrival:
    """Before the model learns the batch."""
    rows, reading = sample(len(batch), MOST_HELD_ROWS), saved.reading
    if not saved.batches:
        return Arrival(batch, rows, list(reading.target), [])

    def predict(rows: Array, factors: dict[str, float]) -> Array:
        x = batch.x[rows]
        if factors and isinstance(reading, TableReading):
            x = reading.with_scaled_columns(x, factors)
        return saved.predict(x)

    def held_rows_of(name: str) -> Array | None:
        parts = [saved.fitting(each.x[each.y == name]) for each in recent if len(each.y)]
        is_numbers = bool(parts) and all(isinstance(part, np.ndarray) for part in parts)
        return np.vstack([np.asarray(part) for part in parts]) if is_numbers else None

    recent = _recent(saved.batches)
    profiles = [each.profile or _held_out_profile(saved, each) for each in recent]
    return Arrival(
        batch,
        rows,
        list(reading.target),
        [profile for profile in profiles if profile],
        answers_on(saved, batch.x[rows], batch.y[rows], saved.classes, metrics, with_scores=True),
        predict,
        held_rows_of,
        hierarchy=Hierarchy(saved.record.parents) if saved.record.parents else None,
        is_plain_table=isinstance(reading, TableReading) and not reading.text,
    )


def without_a_model(arrival: Arrival, earlier: list[LearnedBatch]) -> Arrival:
    """For a batch that the model of the `earlier` batches cannot read."""
    return replace(arrival, profiles=[each.profile for each in _recent(earlier) if each.profile])


def learned_profile(saved: SavedModel, arrival: Arrival, learned: LearnedBatch) -> Profile:
    """By the model's answers on arrival. Where those say little, by those after learning it."""
    batch, inputs = arrival.batch, sizes_of_inputs(arrival.batch.cells)
    answers = None if learned.starts_anew else arrival.answers
    if answers and (batch.y.ndim == 2 or np.isin(batch.y, answers.classes).all()):
        return profile_of(batch.y, answers, inputs)
    if len(learned.y) >= FEWEST_PROFILED_ROWS:
        return profile_of(batch.y, _answers(saved, learned.x, learned.y), inputs)
    x, y = batch.x[arrival.rows], batch.y[arrival.rows]
    # Rows that it has learned flatter a model, so a fit of our own stands in.
    skills = [own_skill(x, each, enough=0.9) for each in (y.T if y.ndim == 2 else [y])]
    return profile_of(batch.y, _answers(saved, x, y), inputs) | {"skill": skills}


def _recent(batches: list[LearnedBatch]) -> list[LearnedBatch]:
    start = max((i for i, batch in enumerate(batches) if batch.starts_anew), default=0)
    return batches[start:][-RECENT_BATCHES:]


def _held_out_profile(saved: SavedModel, batch: LearnedBatch) -> Profile | None:
    if not len(batch.y):
        return None
    return profile_of(batch.y, _answers(saved, batch.x, batch.y), [])


def _answers(saved: SavedModel, x: Inputs, y: Array) -> Answers:
    answers = answers_on(saved, x, y, saved.classes, {}, with_scores=True)
    assert answers
    return answers
