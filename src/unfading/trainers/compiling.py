"""Getting the fused trainer's kernel ready, once for all processes."""

import sys
from contextlib import ExitStack, suppress
from functools import cache

import numpy as np
from filelock import FileLock
from numba.core import event

from unfading.runtime.files import cache_folder
from unfading.trainers.kernel import train_round

NOTICE = "Compiling the fast trainer. This takes up to a minute, once."


class _Notice(event.Listener):  # type: ignore[misc]
    """Numba starts a pass only when its cache has nothing."""

    is_given = False

    def on_start(self, happened: object) -> None:
        if not self.is_given:
            self.is_given = True
            print(NOTICE, file=sys.stderr, flush=True)

    def on_end(self, happened: object) -> None:
        pass


@cache
def load_kernel() -> None:
    """One process compiles. The others wait for it, and then load what it has cached."""
    one, index = np.ones((1, 1), np.float32), np.ones(1, np.int64)
    data = np.zeros((6, 2), np.float32), np.ones(2, np.int64), one, one
    with ExitStack() as stack:
        with suppress(OSError):  # without a cache folder, each process compiles for itself
            cache_folder().mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(cache_folder("kernel.lock")))
        stack.enter_context(event.install_listener("numba:run_pass", _Notice()))
        train_round(*data, index - 1, index, np.ones(1), 0, False, True, 0.0, False, False, False)
