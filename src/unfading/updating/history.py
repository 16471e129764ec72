"""What a model has learned, and going back. Neither needs its learner, so no code is run."""

from pathlib import Path
from typing import Any
from warnings import warn

from unfading.data.text import count
from unfading.errors import DamagedFile, InputError
from unfading.runtime.files import user_path
from unfading.updating.generations import (
    EARLIER,
    MODEL_FILE,
    earlier_generations,
    has_model,
    locked,
    model_file,
    step_back,
)
from unfading.updating.model_file import read_content
from unfading.updating.record import Record


def history(model: str | Path) -> dict[str, Any]:
    """The `batches` in order, with their scores, and how many steps `undo` can go back."""
    folder = user_path(model)
    content = read_content(model_file(folder))
    keys = ("name", "learned_at", "learned_rows", "on_arrival", "when_learned", "now", "best")
    batches = [
        {key: batch[key] for key in keys} | {"held_out_rows": len(batch["y"])}
        for batch in content["batches"]
    ]
    record = Record.from_json(content["record"])
    kind, settings = record.kind(content["spec"]["kind"]), record.remembered()
    return {
        "method": content["method"],
        "method_settings": content["settings"],
        "kind": kind.name,
        "metric": next(iter(record.metrics), kind.metric),
        "max_drop": settings.max_drop,
        "refuse_unusual": settings.refuse_unusual,
        "batches": batches,
        "undo_steps": len(earlier_generations(folder)),
    }


def undo(model: str | Path, steps: int = 1) -> list[str]:
    """Put the model back as it was before its last commands. Returns the batches taken back.

    If the model's file is damaged or lost, the newest whole copy is put back.
    """
    folder = user_path(model)
    if not has_model(folder):
        model_file(folder)
    if not isinstance(steps, int) or steps < 1:
        raise InputError(f"The steps to undo are a whole number from 1, not {steps!r}.")
    with locked(folder):
        copies = earlier_generations(folder)
        if copies and not _is_whole(folder / MODEL_FILE):
            return _recover(folder, steps)
        now = _batches_in(folder / MODEL_FILE)
        if steps > len(copies):
            raise InputError(
                f"{folder} can go back {count(len(copies), 'step')}, not {steps}. `learn "
                "--undo-steps N` keeps more from now on. The first command is never undone."
            )
        then = _batches_in(copies[-steps])
        step_back(folder, copies[-steps])
    if now[: len(then)] != then:
        return ["it was built again"]
    return [name for name, _ in now[len(then) :]] or ["it was last changed"]


def _batches_in(path: Path) -> list[tuple[str, str]]:
    return [(batch["name"], batch["learned_at"]) for batch in read_content(path)["batches"]]


def _is_whole(path: Path) -> bool:
    try:
        return path.is_file() and bool(read_content(path))
    except DamagedFile:
        return False


def _recover(folder: Path, steps: int) -> list[str]:
    whole = [path for path in earlier_generations(folder) if _is_whole(path)]
    if len(whole) < steps:
        raise InputError(
            f"The model in {folder} is damaged or lost, and {EARLIER}/ has {len(whole)} whole "
            f"copies, not {steps}."
        )
    if (folder / MODEL_FILE).exists():
        (folder / MODEL_FILE).replace(folder / f"{MODEL_FILE}.damaged")
        warn(f"The damaged file is kept as {folder / MODEL_FILE}.damaged.", stacklevel=3)
    learned = len(_batches_in(whole[-steps]))
    step_back(folder, whole[-steps])
    return [f"batch {learned + 1}"]
