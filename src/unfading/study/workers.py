"""Local worker processes. Each has a pool of its own, so a crash fails only its own run."""

import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import suppress
from typing import Any

import psutil

from unfading.result import Result
from unfading.runtime.allocator import tune_allocator
from unfading.runtime.devices import as_worker
from unfading.study.jobs import Job, run_job

# A job's key, the task it is in, and the share of that task that is done.
JobProgress = Callable[[str, int, float], None]
SECONDS_TO_CHECKPOINT = 20
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")

_to_parent: Any = None
_is_running = False


class LocalWorkers:
    def __init__(self, threads: int = 1) -> None:
        from loky.backend import get_context

        self.environment = dict.fromkeys(THREAD_VARIABLES, str(threads))
        # A worker keeps its data between runs, which loky would take for a leak.
        self.environment["LOKY_MAX_MEMORY_LEAK_SIZE"] = "1e15"
        self.messages = get_context().SimpleQueue()
        self.pools: list[Any] = []

    def grow(self, count: int) -> None:
        self.pools += [None] * (count - len(self.pools))

    def run(self, jobs: Sequence[Job], on_progress: JobProgress) -> Iterator[tuple[Job, Result]]:
        waiting = deque(jobs)
        running: dict[Future[Result], tuple[int, Job]] = {}
        for slot in range(len(self.pools)):
            self._start_next(slot, waiting, running)
        try:
            while running:
                finished = wait(running, timeout=0.2, return_when=FIRST_COMPLETED).done
                while not self.messages.empty():
                    on_progress(*self.messages.get())
                for future in finished:
                    slot, job = running.pop(future)
                    result = self._outcome(future, slot, job)
                    self._start_next(slot, waiting, running)
                    yield job, result
        finally:
            if running:
                self._interrupt(list(running))

    def close(self) -> None:
        for pool in filter(None, self.pools):
            pool.shutdown(kill_workers=True)

    def _start_next(
        self, slot: int, waiting: deque[Job], running: dict[Future[Result], tuple[int, Job]]
    ) -> None:
        from loky import ProcessPoolExecutor

        if not waiting:
            return
        if self.pools[slot] is None:
            arguments = (self.messages, os.getpid())
            self.pools[slot] = ProcessPoolExecutor(
                1, initializer=_set_up_worker, initargs=arguments, env=self.environment
            )
        job = waiting.popleft()
        running[self.pools[slot].submit(_work, job, slot)] = slot, job

    def _outcome(self, future: Future[Result], slot: int, job: Job) -> Result:
        try:
            return future.result()
        except BrokenExecutor:
            self.pools[slot].shutdown(kill_workers=True)
            self.pools[slot] = None
            return job.failed(
                "Its worker process crashed or was killed, perhaps for lack of memory."
            )
        except Exception as error:
            return job.failed(f"Cannot send the run to a worker: {error}")

    def _interrupt(self, running: list[Future[Result]]) -> None:
        """Let each run write its checkpoint."""
        for pool in filter(None, self.pools):
            for process in list(pool._processes):  # loky has no public way to signal a worker
                with suppress(OSError):
                    os.kill(process, signal.SIGTERM)
        wait(running, timeout=SECONDS_TO_CHECKPOINT)


def _set_up_worker(messages: Any, parent: int) -> None:
    global _to_parent
    _to_parent = messages
    tune_allocator()
    os.dup2(2, 1)  # a learner's prints must not mix with the results
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent passes Ctrl-C on, once
    signal.signal(signal.SIGTERM, _stop_run)
    threading.Thread(target=_leave_with, args=(psutil.Process(parent),), daemon=True).start()


def _stop_run(number: int, frame: object) -> None:
    global _is_running
    if _is_running:
        _is_running = False
        raise KeyboardInterrupt


def _leave_with(parent: Any) -> None:
    """A killed parent must not leave workers that train on."""
    with suppress(psutil.Error):
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(1)
    os._exit(1)


def _work(job: Job, slot: int) -> Result:
    global _is_running
    sent = time.monotonic()

    def report(task: int, share_done: float) -> None:
        nonlocal sent
        if time.monotonic() - sent > 0.5:
            sent = time.monotonic()
            _to_parent.put((job.key, task, share_done))

    _is_running = True
    try:
        with as_worker(slot):
            return run_job(job, report)
    finally:
        _is_running = False
