"""Keeps a run independent of its process: of thread counts and of global random state."""

import random
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from unfading.state.hashing import generator

# Both belong to the whole process, so runs on threads must take turns.
one_run_at_a_time = threading.RLock()


@contextmanager
def isolated(threads: int = 1, loads_scipy: bool = True) -> Iterator[None]:
    """Fix the thread count, which decides the order of sums, and hand back the random state."""
    if loads_scipy:  # its BLAS must be there before the limit is set
        import scipy.linalg  # noqa: F401

    with one_run_at_a_time, ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        if torch := sys.modules.get("torch"):
            undo.callback(torch.set_rng_state, torch.get_rng_state())
            undo.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(threads)
        undo.enter_context(_thread_pools(len(sys.modules)).limit(limits=threads))
        yield


@lru_cache(maxsize=1)
def _thread_pools(modules_loaded: int) -> Any:
    """Searching the loaded libraries is slow, so it is repeated only after an import."""
    return ThreadpoolController()


def seed_globals(seed: int, purpose: str, *position: int) -> None:
    """Dropout and users' learners draw from the global generators."""
    number = int(generator(seed, purpose, *position).integers(2**32))
    random.seed(number)
    np.random.seed(number)
    if torch := sys.modules.get("torch"):
        # manual_seed is slow, and needed only where there is an accelerator to seed.
        seeder = torch if torch.accelerator.is_available() else torch.default_generator
        seeder.manual_seed(number)
