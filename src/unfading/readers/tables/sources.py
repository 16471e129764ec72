"""Which files are for training and which for testing, in what order, and how they pair."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from unfading.data.limits import check_limit
from unfading.errors import InputError, some_of
from unfading.readers.tables.grid import Dialect, Sheet
from unfading.readers.tables.sheets import is_list_of_tables, read_sheet, table_files
from unfading.readers.tables.spellings import month_in
from unfading.runtime.files import user_path


def read_sources(
    source: Any, test: Any, settings: Dialect, files_are_tasks: bool, warnings: list[str]
) -> tuple[list[Sheet], list[Sheet]]:
    if isinstance(source, Mapping) and set(source) >= {"train", "test"} and test is None:
        source, test = source["train"], source["test"]  # a Hugging Face DatasetDict
    train_parts, test_parts = _parts(source), [] if test is None else _parts(test)
    if test is None and isinstance(source, str | Path) and user_path(source).is_dir():
        held = [part for part in train_parts if _is_split(part, "test")]
        if held and (kept := [part for part in train_parts if _is_split(part, "train")]):
            if others := [part.name for part in train_parts if part not in (*kept, *held)]:
                warnings.append(
                    f"Left out, as neither train nor test is in the name: {some_of(others)}."
                )
            train_parts, test_parts = kept, held
    if files_are_tasks and all(isinstance(part, Path) for part in train_parts + test_parts):
        test_parts = _paired(train_parts, test_parts, warnings)
        warnings += _order_of_files([part.name for part in train_parts])
    check_limit("tasks", len(train_parts), "The folder")
    return (
        [
            read_sheet(part, settings, str(i) if len(train_parts) > 1 else "the table")
            for i, part in enumerate(train_parts)
        ],
        [read_sheet(part, settings, "the test table") for part in test_parts],
    )


def _parts(source: Any) -> list[Any]:
    if isinstance(source, str | Path) and "://" not in str(source) and user_path(source).is_dir():
        return table_files(user_path(source))
    if isinstance(source, list | tuple) and not source:
        raise InputError("The list of tables is empty.")
    return list(source) if is_list_of_tables(source) else [source]


def _paired(train: list[Path], test: list[Path], warnings: list[str]) -> list[Path]:
    """The test files in the order of the training files whose names they share."""
    if len(train) < 2 or len(test) < 2:
        return test
    own, theirs = ({_task_key(path): path for path in paths} for paths in (train, test))
    if own.keys().isdisjoint(theirs) or len(own) + len(theirs) < len(train + test):
        pairs = (f"{a.name} with {b.name}" for a, b in zip(train, test, strict=False))
        warnings.append(f"Test files are paired by their order: {some_of(pairs)}.")
        return test
    if lone := [
        path.name for key, path in (own | theirs).items() if key not in own.keys() & theirs
    ]:
        raise InputError(f"Training and test files pair by name, which leaves {some_of(lone)}.")
    return [theirs[key] for key in own]


def _task_key(path: Path) -> tuple[str, ...]:
    words = re.findall(r"[^\W\d_]+|\d+", path.stem.casefold())
    return tuple(word.lstrip("0") for word in words if word not in ("train", "test"))


def _order_of_files(names: list[str]) -> list[str]:
    """A warning where dates in the names could be meant in another order."""

    def is_doubtful(name: str) -> bool:
        numbers = re.findall(r"\d+", name)
        if numbers and re.fullmatch(r"(19|20)\d\d(\d\d)*", numbers[0]):
            return False
        return bool(month_in(name)) or len(numbers) > 1 or len("".join(numbers)) in (6, 8)

    if len(names) > 1 and any(map(is_doubtful, names)):
        return [
            f"The files run in the order {some_of(names, 12)}. Names like 2024-03 make it sure."
        ]
    return []


def _is_split(path: Path, split: str) -> bool:
    return split in re.split(r"[^a-z]+", path.name.lower())
