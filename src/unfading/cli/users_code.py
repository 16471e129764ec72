"""Keeps a user's code from spoiling a command's output, or ending it with a traceback."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

from unfading.errors import InputError, UnfadingError, describe_crash


@contextmanager
def printing_to_stderr() -> Iterator[None]:
    """Also what compiled code and child processes write to file descriptor 1."""
    sys.stdout.flush()
    results = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        if os.name == "posix":  # printf keeps a buffer of its own
            import ctypes

            ctypes.CDLL(None).fflush(None)
        os.dup2(results, 1)
        os.close(results)


@contextmanager
def running(method: str | None) -> Iterator[None]:
    with printing_to_stderr():
        try:
            yield
        except (UnfadingError, OSError, MemoryError):
            raise
        except (Exception, SystemExit) as error:
            if "::" not in (method or ""):
                raise
            raise InputError(f"{method} failed: {describe_crash(error)}") from error
