"""Arrays as a stream."""

from functools import cache
from typing import Any

import numpy as np

from unfading.contract import Array
from unfading.data.label_sets import label_sets, with_whole_numbers
from unfading.data.limits import check_limit
from unfading.errors import InputError
from unfading.metrics.kinds import NUMBERS, KindFlag, infer_kind
from unfading.readers.hierarchies import read_hierarchy
from unfading.settings.base import checked_seed
from unfading.state.hashing import fingerprint
from unfading.streams.assembly import (
    RefinementSettings,
    class_warnings,
    in_task_order,
    label_tasks,
    refinement_tasks,
    rows_by_class,
    rows_by_group,
    split_tasks,
)
from unfading.streams.image_inputs import ImageSettings
from unfading.streams.leaks import with_leak_warning
from unfading.streams.scenarios import in_scenario
from unfading.streams.stream import Stream, kind_of


class ArraySettings(ImageSettings, RefinementSettings):
    kind: KindFlag = None


def from_arrays(
    x: Any,
    y: Any,
    task: Any = None,
    *,
    test: tuple[Any, ...] | None = None,
    name: str = "arrays",
    seed: int = 0,
    **settings: Any,
) -> Stream:
    """Rows `x` with targets `y`, in the tasks that `task` names.

    Numbered tasks run in the order of their numbers, and others in order of first appearance.
    `task_order` lists them in another order.

    `y` holds numbers, class names or sets of labels. Images are uint8, of shape
    (rows, height, width, 3); with a `backbone`, grey ones may be (rows, height, width).
    `test` is (x, y, task); without it, a fifth of each task is held out. With a `hierarchy` and
    no `task`, IIRC's rule cuts the tasks.
    """
    chosen, seed = ArraySettings.checked(settings, "from_arrays"), checked_seed(seed)
    parts = [(x, y, task)] + ([(*test, None)[:3]] if test is not None else [])
    if test is not None and (len(test) not in (2, 3) or (parts[1][2] is None) != (task is None)):
        raise InputError("test is (x, y, task) if the training rows have tasks, and else (x, y).")
    parts = [(inputs, targets, _for_each_row(tasks, targets)) for inputs, targets, tasks in parts]
    for part in parts:
        lengths = [_rows(each) for each in part if each is not None]
        if len(set(lengths)) > 1 or not lengths[0]:
            raise InputError(f"x, y and task need the same number of rows, not {lengths}.")
    inputs = _inputs([part[0] for part in parts], chosen)
    train, held = np.arange(_rows(y)), np.arange(_rows(y), len(inputs))
    hierarchy = None if chosen.hierarchy is None else read_hierarchy(chosen.hierarchy)
    warnings: list[str] = []
    known = list(hierarchy.parents) if hierarchy else []
    targets, given = _targets([part[1] for part in parts], chosen, known, warnings)
    warnings += class_warnings(hierarchy, sorted({name for row in given for name in row}))
    origin = fingerprint(inputs[:: len(inputs) // 1000 + 1], targets, given)
    warnings += chosen.unused(has_tasks=task is not None, has_test=test is not None)

    labels = None
    if task is not None:
        owners = [str(each) for part in parts for each in np.asarray(part[2]).ravel()]
        ordered = in_task_order(list(dict.fromkeys(owners)), chosen.task_order)
        names = {owner: i for i, owner in enumerate(ordered)}
        check_limit("tasks", len(names), name)
        number = np.array([names[owner] for owner in owners])
        train_rows, test_rows = (rows_by_group(number, len(names), rows) for rows in (train, held))
        given_test, groupings = test_rows if test else None, [targets] if given else []
        tasks = tuple(split_tasks(ordered, train_rows, given_test, chosen, seed, None, groupings))
        if given:
            (targets, tasks, labels), more = label_tasks(tasks, targets, given, hierarchy)
            warnings += more
    elif given and {len(row) for row in given} == {1} and (hierarchy or chosen.classes_per_task):
        classes = [row[0] for row in given]
        by_class = [rows_by_class(classes, targets, rows) for rows in (train, held)]
        targets, tasks, labels = refinement_tasks(
            by_class[0], by_class[1] if test else None, hierarchy, chosen, seed, len(inputs)
        )
    else:
        raise InputError("Give each row's task, or one class a row and a hierarchy.")

    seen = "features" if chosen.backbone else "images" if inputs.dtype == np.uint8 else "table"
    stream = Stream(
        name,
        chosen.loaded_backbone().features(inputs) if chosen.backbone else inputs,
        targets,
        tasks,
        labels,
        kind_of(labels).recipes[seen],
        seed,
        chosen.as_json(),
        pretrained=chosen.pretrained,
        warnings=tuple(warnings),
        origin=origin,
    )
    return in_scenario(with_leak_warning(stream, inputs), chosen.scenario)


def _for_each_row(task: Any, y: Any) -> Any:
    """One number or name may stand for the task of all rows."""
    is_one = np.isscalar(task) or getattr(task, "shape", None) == ()
    return np.full(_rows(y), task) if is_one else task


def _rows(part: Any) -> int:
    if np.isscalar(part) or getattr(part, "shape", None) == ():
        raise InputError("x and y need one entry for each row, not a single value.")
    return int(part.shape[0]) if hasattr(part, "toarray") else len(part)


def _inputs(parts: list[Any], chosen: ArraySettings) -> Array:
    if chosen.image_size and not chosen.backbone:
        raise InputError("Arrays are not resized for training: image_size needs a backbone.")
    try:
        x = np.concatenate([p.toarray() if hasattr(p, "toarray") else np.asarray(p) for p in parts])
        if not (chosen.backbone or (x.dtype == np.uint8 and x.ndim == 4 and x.shape[3] == 3)):
            x = _as_floats(x)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"x must be numbers of one shape ({error}). from_table reads text."
        ) from None
    if chosen.backbone:
        return _images(x)
    _check_finite(x, "x")
    return x[:, None] if x.ndim == 1 else x


def _as_floats(x: Array) -> Array:
    """float32, unless that would blur a column of large values that lie close together."""
    x = x if x.dtype.kind in "biuf" else x.astype(np.float64)
    with np.errstate(over="ignore", invalid="ignore"):
        narrow = x.astype(np.float32)
        if x.dtype.itemsize < 4 or x.dtype == np.float32:
            return narrow
        spread, blur = x.std(axis=0), np.abs(x - narrow).max(axis=0)
        is_blurred = np.isfinite(blur) & (np.ptp(x, axis=0) > 0) & (blur > 1e-3 * spread)
    return x.astype(np.float64) if is_blurred.any() else narrow


def _images(x: Array) -> Array:
    if x.dtype != np.uint8 or x.ndim < 3 or x.shape[3:] not in ((), (1,), (3,)) or not x.size:
        raise InputError(
            "A backbone takes uint8 pixels from 0 to 255, of shape (rows, height, width, 3) or, "
            f"if grey, (rows, height, width). x is {x.dtype} of shape {x.shape}."
        )
    return x[..., 0] if x.shape[3:] == (1,) else x


def _targets(
    parts: list[Any], chosen: ArraySettings, known: list[str], warnings: list[str]
) -> tuple[Array, list[tuple[str, ...]]]:
    """Values; or each row's position in the list of distinct label sets."""
    parts = [part.toarray() if hasattr(part, "toarray") else part for part in parts]
    rows = [row for part in parts for row in (np.asarray(part) if hasattr(part, "shape") else part)]
    first = next((cell for row in rows for cell in _cells(row)), None)
    is_labels = isinstance(rows[0], set | frozenset) or isinstance(first, str | bool | np.bool_)

    @cache
    def values() -> Array:
        try:
            found = np.array(rows, dtype=np.float64).reshape(len(rows), -1)
        except (TypeError, ValueError) as error:
            raise InputError(f"y must be numbers of one shape: {error}.") from None
        _check_finite(found, "y")
        return found

    inferred = infer_kind(
        chosen.kind,
        lambda: None if is_labels else [values()],
        needs_classes=chosen.that_needs_classes(),
        spelling='kind="{}"',
    )
    warnings += inferred.warnings
    if inferred.kind is NUMBERS:
        return values(), []
    if isinstance(rows[0], np.ndarray) and len(rows[0]) > 1 and not isinstance(first, str):
        rows = [set(np.flatnonzero(row)) for row in rows]  # an indicator matrix
    for i, row in enumerate(rows):
        if any(cell is None or cell != cell for cell in _cells(row)):
            raise InputError(f"Row {i} of y is missing.")
    cells = (str(row) if isinstance(row, float | np.floating) else row for row in rows)
    (sets,) = with_whole_numbers([label_sets(cells, "y")], known)
    pairs = zip(rows, sets, strict=True)
    if split := next((row for row, own in pairs if isinstance(row, str) and len(own) > 1), None):
        warnings.append(f"y is read as sets of labels, such as '{split}'.")
    number = {labels: i for i, labels in enumerate(sorted(set(sets)))}
    return np.array([number[labels] for labels in sets]), list(number)


def _cells(row: Any) -> Any:
    return row if isinstance(row, set | frozenset | list | tuple | np.ndarray) else [row]


def _check_finite(values: Array, name: str) -> None:
    if not np.isfinite(values).all():
        row = np.argwhere(~np.isfinite(values))[0][0]
        raise InputError(f"Row {row} of {name} is not finite. from_table fills missing inputs.")
