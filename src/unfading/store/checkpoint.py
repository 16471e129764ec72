"""Checkpoints of a run in progress."""

import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from unfading.contract import Learner
from unfading.errors import InputError
from unfading.result import RESULTS_VERSION
from unfading.runtime.files import user_path, writable_folder
from unfading.state.hashing import fingerprint
from unfading.state.stateful import State
from unfading.store.state_file import read_state, write_state
from unfading.usercode.fingerprints import own_code, users_code
from unfading.usercode.versions import method_version


class Checkpoint:
    """Pass one to `evaluate`, and the same call later goes on where this one stopped.

    The newest whole state is written at most every `every` seconds, and when the run is
    interrupted. Its file is named after the data, the settings and the user's code, so no other
    run can pick it up.
    """

    def __init__(self, folder: str | Path, every: float = 30.0, resume: bool = True) -> None:
        self.folder, self.every, self.resume = user_path(folder), every, resume
        self.unwritten: State | None = None

    def open(self, identity: str, learner: Learner) -> State | None:
        name = fingerprint(identity, users_code(learner))
        self.path = writable_folder(self.folder) / f"{name}.safetensors"
        self.method = method_version(learner)
        self.unwritten = None
        self.written_at = time.monotonic()
        self.warnings: list[str] = []
        if not (self.resume and self.path.is_file()):
            return None
        try:
            state, about = read_state(self.path)
        except InputError as error:
            raise InputError(f"{error} Delete it to start this run again.") from None
        if about.get("method", self.method) != self.method:  # a module that it calls was edited
            return None
        if about.get("results_version") != RESULTS_VERSION:
            self.warnings.append(
                "Resumed from a checkpoint that another release of Unfading wrote."
            )
        return state

    def is_due(self) -> bool:
        return time.monotonic() - self.written_at >= self.every

    def offer(self, state: State) -> None:
        self.unwritten = state
        if self.is_due():
            self._write()

    def close(self, finished: bool) -> None:
        if finished:
            self.path.unlink(missing_ok=True)
        else:
            self._write()

    def shared(self, name: str, compute: Callable[[], State]) -> State:
        """What `compute` gave in the first run to ask for `name`. Others wait for that run."""
        if not self.resume:
            return compute()
        name = fingerprint(name, RESULTS_VERSION)
        path = writable_folder(self.folder / "shared") / f"{name}.safetensors"
        with FileLock(path.with_suffix(".lock")):
            if path.is_file():
                with suppress(InputError):  # a damaged file is made again
                    return read_state(path)[0]
            state = compute()
            _write_or_warn(path, state)
            return state

    def _write(self) -> None:
        if self.unwritten is None:
            return
        _write_or_warn(self.path, self.unwritten, method=self.method)
        self.unwritten, self.written_at = None, time.monotonic()


def _write_or_warn(path: Path, state: State, **about: Any) -> None:
    try:
        write_state(path, state, code=own_code(), results_version=RESULTS_VERSION, **about)
    except OSError as error:  # a full disk must not end hours of training
        warnings.warn(f"Cannot write a checkpoint: {error.strerror}.", stacklevel=2)
