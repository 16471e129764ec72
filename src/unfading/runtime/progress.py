"""Progress of slow chores, such as a download, for whoever listens."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Listener = Callable[[str, int, int], None]
SECONDS_BETWEEN_LINES = 30.0


class PlainLines:
    """A line now and then on standard error, with no animation."""

    def __init__(self) -> None:
        self.last = -SECONDS_BETWEEN_LINES

    def __call__(self, what: str, done: float, total: int) -> None:
        if time.monotonic() - self.last >= SECONDS_BETWEEN_LINES:
            self.last = time.monotonic()
            print(f"{what}: {done / total:.0%}" if total else what, file=sys.stderr, flush=True)


_listeners: list[Listener] = [PlainLines()]


def chore(what: str, done: int, total: int) -> None:
    _listeners[-1](what, done, total)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.pop()
