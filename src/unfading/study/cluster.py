"""Runs on any `concurrent.futures` executor, and on a Dask cluster."""

import os
import tempfile
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, wait
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock, Timeout

from unfading.errors import InputError
from unfading.learners.registry import method_parts
from unfading.metrics.chosen import named_metrics, split_direction
from unfading.result import Result
from unfading.runtime.devices import as_worker
from unfading.runtime.files import replacing
from unfading.runtime.isolation import one_run_at_a_time
from unfading.state.hashing import fingerprint
from unfading.study.jobs import Job, MethodChoice, run_job
from unfading.study.workers import JobProgress
from unfading.usercode.fingerprints import own_code
from unfading.usercode.loading import source_files

Files = dict[str, dict[str, bytes]]


class ExecutorWorkers:
    """The executor stays its owner's to shut down."""

    def __init__(self, executor: Executor) -> None:
        self.executor = executor

    def run(self, jobs: Sequence[Job], on_progress: JobProgress) -> Iterator[tuple[Job, Result]]:
        read, waiting = cache(source_files), deque(jobs)
        running: dict[Any, Job] = {}
        try:
            while waiting or running:
                for _ in range(min(len(waiting), self.capacity() - len(running))):
                    job = waiting.popleft()
                    files = {name: read(name) for name in job.references() if ".py::" in name}
                    running[self.submit(job, files)] = job
                for future in self.finished(list(running)):
                    job = running.pop(future)
                    try:
                        result = future.result()
                    except Exception as error:
                        result = job.failed(f"Its worker failed: {type(error).__name__}: {error}")
                    yield job, result
        finally:
            for future in running:
                future.cancel()

    def capacity(self) -> int:
        return 1000

    def submit(self, job: Job, files: Files) -> Any:
        return self.executor.submit(run_far_away, job, files, own_code())

    def finished(self, futures: list[Any]) -> Iterable[Any]:
        return wait(futures, return_when=FIRST_COMPLETED).done

    def close(self) -> None:
        pass


class DaskWorkers(ExecutorWorkers):
    """When a worker dies, the scheduler hands its runs to another."""

    def __init__(self, address: str, gpus_per_run: int) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise InputError(
                "--cluster needs the extra 'cluster': pip install distributed."
            ) from None
        try:
            self.client = Client(address, timeout=15, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot reach a Dask scheduler at {address}: {error}") from None
        self.resources = {"GPU": gpus_per_run} if gpus_per_run else None
        offered = [w["resources"].get("GPU", 0) for w in self._workers()]
        # A process runs one run at a time, on one GPU, so more GPUs in it would idle.
        if gpus_per_run and offered and max(offered) != gpus_per_run:
            self.close()
            raise InputError(
                f"The workers at {address} offer up to {max(offered):g} GPUs each. Start one "
                f"worker process for each GPU, with --resources GPU={gpus_per_run}."
            )

    def _workers(self) -> list[dict[str, Any]]:
        return list(self.client.scheduler_info(n_workers=-1)["workers"].values())

    def submit(self, job: Job, files: Files) -> Any:
        arguments = (job, files, own_code())
        return self.client.submit(run_far_away, *arguments, resources=self.resources, pure=False)

    def capacity(self) -> int:
        """One run a worker: Dask counts a worker's death against every run queued on it."""
        return max(len(self._workers()), 1)

    def finished(self, futures: list[Any]) -> Iterable[Any]:
        """Returns now and then with none, since the cluster may have grown."""
        deadline = time.monotonic() + 2
        while not any(future.done() for future in futures) and time.monotonic() < deadline:
            time.sleep(0.01)
        return [future for future in futures if future.done()]

    def close(self) -> None:
        self.client.close()


def run_far_away(job: Job, files: Files, code: str) -> Result:
    """A user's files come along with the job, and the result goes back by value."""
    # Threads would race to make the scratch folder and import from it.
    with one_run_at_a_time, as_worker(_own_slot(os.getpid())[0]):
        return _run_here(job, files, code)


@cache
def _own_slot(process: int) -> tuple[int, BaseFileLock]:
    """The lowest number that no other worker with the same GPUs holds. It lasts for the process."""
    visible = fingerprint(os.environ.get("CUDA_VISIBLE_DEVICES"), str(Path.home()))
    number = 0
    while True:
        path = Path(tempfile.gettempdir(), f"unfading-worker-{visible}-{number}.lock")
        lock = FileLock(path, thread_local=False)
        with suppress(Timeout):
            lock.acquire(blocking=False)
            return number, lock
        number += 1


def _run_here(job: Job, files: Files, code: str) -> Result:
    if code != own_code():
        return job.failed("Its worker has another version of Unfading installed.")
    moved = {reference: _unpack(reference, content) for reference, content in files.items()}

    def local(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        reference = split_direction(value)[0]
        return moved.get(reference, reference) + value.removeprefix(reference)

    settings = {key: local(value) for key, value in job.method.all_settings.items()}
    source, stream = job.method.source, replace(job.stream, source=local(job.stream.source))
    metrics = {name: local(each) for name, each in named_metrics(job.options.metrics).items()}
    if isinstance(source, str):
        source = "+".join(map(local, method_parts(source)))
    folder = job.folder
    if folder and not folder.is_dir():  # no shared disk
        if job.files():
            return job.failed("Its worker cannot see the results folder, to save a model or log.")
        folder = None
    here = replace(
        job,
        stream=stream,
        method=MethodChoice(source, settings),
        options=replace(job.options, metrics=metrics),
        folder=folder,
    )
    return replace(run_job(here), method_settings=job.header.method_settings)


def _unpack(reference: str, files: dict[str, bytes]) -> str:
    folder = Path(_scratch().name) / fingerprint(list(files), *files.values())
    for name, content in files.items():
        if not (folder / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with replacing(folder / name) as temporary:
                temporary.write_bytes(content)
    return f"{folder / next(iter(files))}::{reference.rpartition('::')[2]}"


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="unfading-")
