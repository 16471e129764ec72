"""A model's folder: the model, and below it a stack of the models that it replaced.

Each change is one rename, so a crash leaves a whole model on top of a true stack.
"""

import filecmp
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from unfading.errors import InputError
from unfading.runtime.files import replace_file, replacing, writable_folder
from unfading.state.migrations.models import OBSOLETE_FILES, generation_of
from unfading.state.stateful import State
from unfading.store.state_file import write_state

MODEL_FILE = "model.safetensors"
EARLIER = "earlier"


def has_model(folder: Path) -> bool:
    """True too if only copies are left, since starting anew would push them out."""
    return (folder / MODEL_FILE).exists() or bool(_numbered(folder))


def model_file(folder: Path) -> Path:
    if (folder / MODEL_FILE).is_file():
        return folder / MODEL_FILE
    if has_model(folder):
        raise InputError(
            f"{folder} has lost its {MODEL_FILE}, but has copies in {EARLIER}/. `unfading undo` "
            "puts the newest back. To start another model, choose another folder."
        )
    raise InputError(f"{folder} holds no model. `unfading learn` makes one.")


def earlier_generations(folder: Path) -> list[Path]:
    """Oldest first. A command that was killed may have left a copy of the model itself."""
    copies, current = list(_numbered(folder).values()), folder / MODEL_FILE
    if copies and current.is_file() and filecmp.cmp(copies[-1], current, shallow=False):
        copies.pop()
    return copies


def add_generation(folder: Path, state: State, kept: int) -> None:
    """`kept` is how many earlier generations remain."""
    current, copies = folder / MODEL_FILE, earlier_generations(folder)
    number = generation_of(copies[-1].stem) if copies else 0
    copy = folder / EARLIER / f"{(number or 0) + 1}.safetensors"
    try:
        if kept and current.is_file():
            writable_folder(copy.parent)
            with replacing(copy, like=current) as temporary:
                shutil.copyfile(current, temporary)
            copies.append(copy)
        write_state(current, state, is_private=True)
    except OSError as error:
        with suppress(OSError):
            copy.unlink()
        raise InputError(
            f"Cannot write to {folder}: {error.strerror}. The model is as it was."
        ) from None
    _keep_only(folder, copies[-kept:] if kept else [])


def step_back(folder: Path, copy: Path) -> None:
    """Makes `copy` the model, by way of each newer generation."""
    current, copies = (folder / MODEL_FILE).resolve(), earlier_generations(folder)
    _keep_only(folder, copies)
    for each in reversed(copies[copies.index(copy) :]):
        if current.exists():
            shutil.copymode(current, each)
        replace_file(each, current)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """A second change waits, and then starts from the first one's model."""
    lock = FileLock(writable_folder(folder) / ".lock")
    try:
        held = lock.acquire(blocking=False)
    except Timeout:
        print(f"Waiting for another update of {folder} to end.", file=sys.stderr, flush=True)
        held = lock.acquire()
    with held:
        for place in (folder, folder / EARLIER):
            for leftover in place.glob(".*.tmp.safetensors"):  # of an update that was killed
                leftover.unlink()
        yield


def _numbered(folder: Path) -> dict[int, Path]:
    paths = {generation_of(path.stem): path for path in (folder / EARLIER).glob("*.safetensors")}
    return {number: paths[number] for number in sorted(n for n in paths if n is not None)}


def _keep_only(folder: Path, copies: list[Path]) -> None:
    for path in _numbered(folder).values():
        if path not in copies:
            path.unlink()
    for name in OBSOLETE_FILES:
        (folder / name).unlink(missing_ok=True)
