"""A label stream for other frameworks: its rows as lists, and their predictions scored."""

import io
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from unfading.contract import Array
from unfading.data.inputs import Rearranged
from unfading.data.text import canonical, count, csv_text, from_csv_text
from unfading.errors import InputError, some_of, unknown_name
from unfading.evaluation.evaluator import Evaluator, check_stream
from unfading.evaluation.prediction_writing import spelled_sets
from unfading.metrics.chosen import Metrics
from unfading.readers.tables.columns import Table
from unfading.readers.tables.label_cells import LabelSets, read_label_sets
from unfading.runtime.files import user_path, writable_folder, write_text, write_unless_there
from unfading.scoring.stages import early_warning, whole_numbers
from unfading.streams.registry import BENCHMARKS
from unfading.streams.stream import Stream


class _FileEvaluator(Evaluator):
    _looks_ahead = False  # a file has only the tasks so far


def write_rows(stream: Stream, out: str | Path) -> Path:
    """train.csv and test.csv in `out`/seed_N, and inputs.npy if the rows exist nowhere else."""
    classes, ids = _classes(stream), pl.Series([csv_text(name) for name in _ids(stream)])
    folder, about = user_path(out) / f"seed_{stream.seed}", "stream.json"
    numbered = _by_number(stream)
    described = json.dumps({"stream": stream.name, "fingerprint": numbered.fingerprint})
    kept = (folder / about).read_text("utf-8", "replace") if (folder / about).is_file() else ""
    if kept != described and (kept or any(folder.glob("*.csv")) or any(folder.glob("*.npy"))):
        raise InputError(f"{folder} holds other rows, which would be lost. Choose another --out.")
    write_text(writable_folder(folder) / about, described)

    train, test, tested = [], [], np.zeros(len(stream.y), dtype=bool)
    for stage, task in enumerate(stream):
        lesson = numbered.lesson(stage)
        splits = {"train": (task.train, lesson.y), "validation": (task.validation, lesson.y_val)}
        for split, (rows, y) in (each for each in splits.items() if len(each[1][0])):
            labels = spelled_sets(np.packbits(y, axis=1), classes[: y.shape[1]])
            columns = {"task_id": stage, "id": ids.gather(rows), "labels": labels, "split": split}
            train.append(pl.DataFrame(columns))
        tested[task.test] = True
        rows = np.flatnonzero(tested)
        test.append(pl.DataFrame({"stage": np.full(len(rows), stage), "id": ids.gather(rows)}))
    for name, parts in (("train", train), ("test", test)):
        write_unless_there(folder / f"{name}.csv", pl.concat(parts).write_csv().encode())
    if not stream.notes:  # generated here, with no source to look the rows up in
        write_unless_there(folder / "inputs.npy", _as_npy(np.asarray(stream.x)))
    if isinstance(stream.x, Rearranged):
        write_unless_there(folder / "pixels.npy", _as_npy(stream.x.sources))
    return folder


def score_against(
    stream: Stream, table: Table, columns: dict[str, str | None], metrics: Metrics | None
) -> dict[str, Any]:
    """The stream has the truth, and says which rows each stage needs."""
    classes, ids = _classes(stream), _ids(stream)
    stage, id_column, pred = (table.require(columns[c] or c) for c in ("stage", "id", "pred"))
    stages = whole_numbers(table, stage, 0)
    (predicted,) = read_label_sets(table, pred, known=classes.tolist())
    if (last := int(stages.max())) != len(stream) - 1:
        message = (
            f"{table.sheets[0].name} ends at stage {last}, but {stream.name} has the stages 0 to "
            f"{len(stream) - 1}."
        )
        benchmark = BENCHMARKS.get(stream.name)
        if last < len(stream) and benchmark and benchmark.can_stop_early:
            message += f" To score the first ones alone, add --set tasks={last + 1}."
        raise InputError(message)
    rows, number = _rows(table, id_column, ids), _numbers(table, pred, predicted, classes.tolist())
    bench, early = (
        _FileEvaluator(replace(_by_number(stream), tells_tasks=False), metrics=metrics),
        [],
    )

    def predict(x: Any) -> Array:
        wanted, own = x[:, 0], np.flatnonzero(stages == bench.stage)
        counts = np.bincount(rows[own], minlength=len(ids))
        faults = {
            "lacks": wanted[counts[wanted] == 0],
            "repeats": np.flatnonzero(counts > 1),
            "has, though they are not tested then,": np.setdiff1d(rows[own], wanted),
        }
        for fault, which in faults.items():
            if len(which):
                raise InputError(
                    f"At stage {bench.stage}, {table.sheets[0].name} {fault} "
                    f"{count(len(which), 'id')}: {some_of(ids[i] for i in np.sort(which))}. Each "
                    "row of this seed's test.csv needs one prediction, even if that is empty."
                )
        line_of = np.zeros(len(ids), dtype=np.int64)
        line_of[rows[own]] = own
        labels, known = predicted.matrix(line_of[wanted], number), stream.outputs[bench.stage]
        early.append(int(labels[:, known:].sum()))
        return labels[:, :known]

    for _ in bench.lessons():
        bench.test(predict)
    scores = bench.result().to_dict()
    if any(early):
        scores["warnings"].append(early_warning(sum(early)))
    if stream.tells_tasks:
        scores["warnings"].append("With scenario=task, your program must choose within each task.")
    unknown = ("method", "label", "method_settings", "setting_sources", "cost")
    scores["provenance"]["data"] = stream.fingerprint
    return {key: value for key, value in scores.items() if key not in unknown}


def _as_npy(array: Array) -> bytes:
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def _classes(stream: Stream) -> Array:
    check_stream(stream)
    if not stream.labels:
        raise InputError(f"This is for streams of labels, and {stream.name} has numeric targets.")
    return np.array(stream.labels.classes, dtype=object)


def _ids(stream: Stream) -> list[str]:
    return stream.row_names() if stream.row_names else [str(i) for i in range(len(stream.y))]


def _by_number(stream: Stream) -> Stream:
    """Each row's one input is its own number."""
    return replace(stream, x=np.arange(len(stream.y))[:, None], inputs_id="")


def _rows(table: Table, column: str, ids: list[str]) -> Array:
    given, row_of = table.texts(column), {canonical(name): i for i, name in enumerate(ids)}
    found = {name: row_of.get(from_csv_text(name)) for name in given.drop_nulls().unique()}
    rows = given.replace_strict(found, default=None, return_dtype=pl.Int64)
    if len(strangers := rows.is_null().arg_true()):
        raise InputError(
            f"{table.where(strangers[0], column)}: '{given[strangers[0]] or ''}' is not an id of "
            "this stream. `unfading generate` lists them."
        )
    return rows.to_numpy()


def _numbers(table: Table, column: str, sets: LabelSets, classes: list[str]) -> dict[str, int]:
    number = {name: i for i, name in enumerate(classes)}
    for i, labels in enumerate(sets.sets):
        unknown = [name for name in labels if name not in number]
        if unknown:
            where = table.where(int((sets.of_row == i).argmax()), column)
            raise unknown_name("class", unknown[0], classes, f" in {where}")
    return number
