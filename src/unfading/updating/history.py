"""What a model has learned, and going back. Neither needs its learner, so no code is run."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from warnings import warn

from filelock import FileLock, Timeout

from unfading.data.text import count
from unfading.errors import DamagedFile, InputError
from unfading.metrics.kinds import KINDS
from unfading.runtime.files import replacing, user_path, writable_folder
from unfading.updating.model_file import (
    EARLIER,
    MODEL_FILE,
    earlier_copies,
    model_file,
    read_content,
)

REFUSED_FILE = "refused.safetensors"


def history(model: str | Path) -> dict[str, Any]:
    """The `batches` in order, with their scores, and how many steps `undo` can go back."""
    folder = user_path(model)
    content = read_content(model_file(folder))
    learned, keys = len(content["batches"]), ("name", "learned_at", "learned_rows", "on_arrival")
    batches = [
        {key: batch.get(key) for key in (*keys, "when_learned", "now", "best")}
        | {"held_out_rows": len(batch["y"])}
        for batch in content["batches"]
    ]
    steps = next(n for n in range(learned) if not _earlier(folder, learned - n - 1).is_file())
    if not steps and _replaced(folder, learned).is_file():
        steps = 1
    kind = content["spec"]["kind"]
    return {
        "method": content["method"],
        "method_settings": content["settings"],
        "kind": kind,
        "metric": next(iter(content.get("metrics", {})), KINDS[kind].metric),
        "batches": batches,
        "undo_steps": steps,
    }


def undo(model: str | Path, steps: int = 1) -> list[str]:
    """Put the model back as it was before its last batches. Returns their names.

    If the model's file is damaged or lost, the newest whole copy is put back.
    """
    folder = user_path(model)
    path = folder / MODEL_FILE if earlier_copies(folder) else model_file(folder)
    if not isinstance(steps, int) or steps < 1:
        raise InputError(f"The steps to undo are a whole number from 1, not {steps!r}.")
    with locked(folder):
        if not _is_whole(path) and earlier_copies(folder):
            return _recover(folder, steps)
        batches = read_content(path)["batches"]
        if steps == 1 and _replaced(folder, len(batches)).is_file():
            _put_back(_replaced(folder, len(batches)), folder, range(0))
            return ["it was built again"]
        left = len(batches) - steps
        if left < 1 or not _earlier(folder, left).is_file():
            raise InputError(
                f"{folder} can go back {count(history(folder)['undo_steps'], 'step')}, not "
                f"{steps}. `learn --undo-steps N` keeps more from now on. The first batch is "
                "never undone."
            )
        before = read_content(_earlier(folder, left))["batches"]
        if [b["fingerprint"] for b in before] != [b["fingerprint"] for b in batches[:left]]:
            raise InputError(
                f"{_earlier(folder, left)} is another model's. The model is unchanged."
            )
        _put_back(_earlier(folder, left), folder, range(left))
    return [batch["name"] for batch in batches[left:]]


def _is_whole(path: Path) -> bool:
    try:
        return path.is_file() and bool(read_content(path))
    except DamagedFile:
        return False


def _recover(folder: Path, steps: int) -> list[str]:
    whole = [(learned, path) for learned, path in earlier_copies(folder).items() if _is_whole(path)]
    if len(whole) < steps:
        raise InputError(
            f"The model in {folder} is damaged or lost, and {EARLIER}/ has {len(whole)} whole "
            f"copies, not {steps}."
        )
    batches, copy = whole[-steps]
    if (folder / MODEL_FILE).exists():
        (folder / MODEL_FILE).replace(folder / f"{MODEL_FILE}.damaged")
        warn(f"The damaged file is kept as {folder / MODEL_FILE}.damaged.", stacklevel=3)
    _put_back(copy, folder, range(batches))
    return [f"batch {batches + 1}"]


def _put_back(copy: Path, folder: Path, kept: range) -> None:
    current = (folder / MODEL_FILE).resolve()
    if current.exists():
        shutil.copymode(current, copy)
    copy.replace(current)  # one rename, so a kill leaves either model whole
    keep_only(folder, kept)


def keep_for_undo(folder: Path, batches: int, is_replaced: bool = False) -> None:
    """Before an update. A kill after this leaves a spare copy, which the next update replaces.

    A model that `is_replaced` is kept under the number of batches of the one that replaces it.
    """
    writable_folder(folder / EARLIER)
    copy = _replaced(folder, batches) if is_replaced else _earlier(folder, batches)
    with replacing(copy, like=folder / MODEL_FILE) as temporary:
        shutil.copyfile(folder / MODEL_FILE, temporary)


def keep_only(folder: Path, batches: range, rebuilt: range | None = None) -> None:
    """Of the copies after so many `batches`, and of those from before the model was `rebuilt`."""
    rebuilt = range(batches.start, batches.stop + 1) if rebuilt is None else rebuilt
    for learned, path in earlier_copies(folder).items():
        if learned not in batches:
            path.unlink()
    for path in (folder / EARLIER).glob("before-fresh-*.safetensors"):
        if not any(path == _replaced(folder, learned) for learned in rebuilt):
            path.unlink()
    (folder / REFUSED_FILE).unlink(missing_ok=True)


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


def _earlier(folder: Path, batches: int) -> Path:
    return folder / EARLIER / f"{batches}.safetensors"


def _replaced(folder: Path, batches: int) -> Path:
    return folder / EARLIER / f"before-fresh-{batches}.safetensors"
