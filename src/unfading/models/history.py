"""What a model has learned, and going back. Neither needs its learner, so no code is run."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from unfading.core.text import count
from unfading.errors import InputError
from unfading.models.model_file import MODEL_FILE, model_file, read_content
from unfading.runtime.files import replacing, writable_folder

EARLIER = "earlier"  # its file N is the model as it was after N batches


def history(model: str | Path) -> dict[str, Any]:
    """The `batches` in order, with their scores, and how many steps `undo` can go back."""
    folder = Path(model).expanduser()
    content = read_content(model_file(folder))
    learned, keys = len(content["batches"]), ("name", "learned_at", "learned_rows", "on_arrival")
    batches = [
        {key: batch.get(key) for key in (*keys, "when_learned", "now", "best")}
        | {"held_out_rows": len(batch["y"])}
        for batch in content["batches"]
    ]
    steps = next(n for n in range(learned) if not _earlier(folder, learned - n - 1).is_file())
    kind = content["spec"].get("kind") or ("labels" if content["classes"] else "numbers")
    return {"method": content["method"], "kind": kind, "batches": batches, "undo_steps": steps}


def undo(model: str | Path, steps: int = 1) -> list[str]:
    """Put the model back as it was before its last batches. Returns their names."""
    folder = Path(model).expanduser()
    path = model_file(folder)
    if not isinstance(steps, int) or steps < 1:
        raise InputError(f"The steps to undo are a whole number from 1, not {steps!r}.")
    with locked(folder):
        batches = read_content(path)["batches"]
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
        _earlier(folder, left).replace(path)  # one rename, so a kill leaves either model whole
        keep_only(folder, range(left))
    return [batch["name"] for batch in batches[left:]]


def keep_for_undo(folder: Path, batches: int) -> None:
    """Before an update. A kill after this leaves a spare copy, which the next update replaces."""
    writable_folder(folder / EARLIER)
    with replacing(_earlier(folder, batches)) as temporary:
        shutil.copyfile(folder / MODEL_FILE, temporary)


def keep_only(folder: Path, batches: range) -> None:
    for path in (folder / EARLIER).glob("*.safetensors"):
        if path.stem.isdecimal() and int(path.stem) not in batches:
            path.unlink()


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
