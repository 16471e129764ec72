"""Progress on standard error: a bar on a terminal, and a plain line now and then elsewhere."""

import shlex
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from unfading.cli.users_code import printing_to_stderr
from unfading.data.text import count, printable
from unfading.result import Result
from unfading.runtime.devices import pick_device
from unfading.runtime.progress import PlainLines, listening
from unfading.streams.registry import is_named
from unfading.study.estimate import estimate_seconds
from unfading.study.jobs import Job
from unfading.study.runner import Watcher


class ProgressWatcher(Watcher):
    def __init__(self, bar: Progress | None, is_local: bool) -> None:
        self.bar, self.is_local, self.lines = bar, is_local, PlainLines()
        self.lines.last = time.monotonic()
        self.row = bar.add_task("Checking", total=None) if bar else None
        self.work: dict[str, tuple[float, ...]] = {}
        self.running: dict[str, float] = {}
        self.what, self.ended = "", 0

    def show(self, what: str, done: float, total: int) -> None:
        if self.bar and self.row is not None:
            self.bar.update(
                self.row,
                description=printable(what),
                completed=done,
                total=total if total else None,
            )
        else:
            self.lines(what, done, total)

    def planned(self, what: str, missing: Sequence[Job], stored: int, workers: int) -> None:
        super().planned(what, missing, stored, workers)
        self.work = {job.key: job.work for job in missing}
        self.what, self.ended = what, 0
        if missing and self.is_local and (seconds := estimate_seconds(list(missing))):
            print(_how_long(missing, seconds / workers), file=sys.stderr)
            job = missing[0]
            on_images = len(job.stream.build(job.header.seed).x.shape) > 2
            on_cpu = pick_device(job.options.device).type == "cpu"
            if is_named(job.header.stream) and on_images and on_cpu:
                print(_quicker_way(job), file=sys.stderr)

    def progress(self, key: str, task: int, share_done: float) -> None:
        if work := self.work.get(key):
            done = sum(work[:task]) + share_done * work[task]
            self.running[key] = min(done / sum(work), 0.999) if done else 0.0
            self._show_runs()

    def finished(self, job: Job, result: Result) -> None:
        self.running.pop(job.key, None)
        del self.work[job.key]
        self.ended += 1
        self._show_runs()

    def _show_runs(self) -> None:
        total = self.ended + len(self.work)
        self.show(
            f"{self.what} ({self.ended} of {count(total, 'run')} finished)",
            self.ended + sum(self.running.values()),
            total,
        )


def _how_long(jobs: Sequence[Job], seconds: float) -> str:
    if any(job.header.method_settings.get("stop_lr") for job in jobs):
        return (
            f"Training for all epochs would take roughly {_duration(seconds)}, but stop_lr may end "
            "tasks far sooner. The same command resumes it."
        )
    has_own_first = any(job.header.method_settings.get("first_task_epochs") for job in jobs)
    shorter = "epochs=N,first_task_epochs=N" if has_own_first else "epochs=N"
    return (
        f"This will take roughly {_duration(seconds)}. A method's {shorter} shortens it, and the "
        "same command resumes it."
    )


def _quicker_way(job: Job) -> str:
    data = job.stream.settings.get("data")
    words = ["unfading", "run", job.stream.source, *(["--data", data] if data else [])]
    command = shlex.join(map(str, [*words, "--backbone", "patches"]))
    return f"Without a GPU, fixed features without pretraining take minutes: {command}"


def _duration(seconds: float) -> str:
    for unit, length in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds >= 1.5 * length:
            return count(round(seconds / length), unit)
    return "a minute or less"


@contextmanager
def watching(is_local: bool = True) -> Iterator[ProgressWatcher]:
    """Also sends what a user's code prints to standard error, away from the results."""
    console = Console(stderr=True)
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
    )
    animates = sys.stderr.isatty()
    with Progress(*columns, console=console, transient=True, disable=not animates) as bar:
        watcher = ProgressWatcher(bar if animates else None, is_local)
        with printing_to_stderr(), listening(watcher.show):
            yield watcher
