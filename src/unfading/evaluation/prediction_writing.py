"""A run's predictions, in the format that `unfading score` reads."""

import json
from pathlib import Path

import numpy as np
import polars as pl

from unfading.contract import Array
from unfading.data.text import csv_text
from unfading.runtime.files import replacing
from unfading.streams.stream import Stream


def write_predictions(
    path: Path, stream: Stream, test_rows: Array, stages: dict[int, Array], scores: dict[int, Array]
) -> None:
    """`stages` holds the predictions for `test_rows`; label sets are packed into bits."""
    with replacing(path) as temporary, temporary.open("wb") as file:
        for i, (stage, predictions) in enumerate(stages.items()):
            tasks = stream.tasks[: stage + 1] if stream.labels else stream.tasks
            rows = np.concatenate([task.test for task in tasks])
            task_id = np.repeat(np.arange(len(tasks)), [len(task.test) for task in tasks])
            names = pl.Series([csv_text(task.name) for task in tasks]).gather(task_id)
            positions = np.searchsorted(test_rows, rows)
            predicted = predictions[positions]
            scored = _label_columns if stream.labels else _value_columns
            columns = {"stage": stage, "task_id": task_id, "task": names, "id": rows}
            frame = pl.DataFrame(columns | scored(stream, stage, rows, predicted))
            if stage in scores:
                frame = frame.hstack(_score_columns(stream, scores[stage][positions]))
            frame.write_csv(file, include_header=i == 0)


def _score_columns(stream: Stream, scores: Array) -> list[pl.Series]:
    """Empty for the classes that are taught later."""
    assert stream.labels
    columns = []
    for output, name in enumerate(stream.labels.classes[: stream.outputs[-1]]):
        cells = scores[:, output] if output < scores.shape[1] else [None] * len(scores)
        columns.append(pl.Series(f"score_{name}", cells, pl.Float32))
    return columns


def _value_columns(stream: Stream, stage: int, rows: Array, predicted: Array) -> dict[str, object]:
    suffixes = [""] if predicted.shape[1] == 1 else [f"_{i}" for i in range(predicted.shape[1])]
    both = (("y_true", stream.truth(rows, stage)), ("y_pred", predicted))
    return {name + end: values[:, i] for name, values in both for i, end in enumerate(suffixes)}


def _label_columns(stream: Stream, stage: int, rows: Array, predicted: Array) -> dict[str, object]:
    assert stream.labels
    classes = np.array(stream.labels.classes[: stream.outputs[stage]], dtype=object)

    # A class that was taught but has no test row could not be told from the labels alone.
    taught = [json.dumps(classes.tolist(), ensure_ascii=False)] + [None] * (len(rows) - 1)
    gold = spelled_sets(np.packbits(stream.truth(rows, stage), axis=1), classes)
    return {
        "gold": gold,
        "pred": spelled_sets(predicted, classes),
        "known": pl.Series(taught, dtype=pl.String),
    }


def spelled_sets(packed: Array, classes: Array) -> pl.Series:
    """Rows of bits as JSON lists of names."""
    distinct, numbers = np.unique(packed, axis=0, return_inverse=True)
    sets = np.unpackbits(distinct, axis=1, count=len(classes)).astype(bool)
    texts = [json.dumps(classes[row].tolist(), ensure_ascii=False) for row in sets]
    return pl.Series(texts).gather(numbers.ravel())
