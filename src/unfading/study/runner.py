"""Runs what is not stored yet, and stores each run as it ends."""

import sys
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Protocol, Self

from unfading.data import text
from unfading.data.limits import memory_limit
from unfading.errors import InputError
from unfading.result import Result
from unfading.runtime.devices import pick_device
from unfading.runtime.files import user_path
from unfading.settings.run_options import RunOptions
from unfading.store.results import RunStore, check_results_folder
from unfading.study.cluster import DaskWorkers, ExecutorWorkers
from unfading.study.jobs import Job, JobMaker, run_job
from unfading.study.tensorboard import check_tensorboard
from unfading.study.workers import JobProgress, LocalWorkers


class Workers(Protocol):
    def run(
        self, jobs: Sequence[Job], on_progress: JobProgress
    ) -> Iterator[tuple[Job, Result]]: ...
    def close(self) -> None: ...


class Watcher:
    """Is told how the runs are getting on. This one only says when stored runs are reused."""

    def planned(self, what: str, missing: Sequence[Job], stored: int, workers: int) -> None:
        if stored and what == "Running":  # a change in code that we cannot follow goes unnoticed
            print(
                f"Reusing {text.count(stored, 'stored run')}; {len(missing):,} to go. --fresh "
                "(fresh=True) repeats them.",
                file=sys.stderr,
            )

    def progress(self, key: str, task: int, share_done: float) -> None: ...
    def finished(self, job: Job, result: Result) -> None: ...


class Runner:
    """Without `out`, nothing is stored. `fresh` runs again what is."""

    def __init__(
        self,
        out: str | Path | None,
        options: RunOptions,
        executor: Executor | None = None,
        watcher: Watcher | None = None,
    ) -> None:
        self.out, self.options = out, options
        self.is_local = executor is None and options.cluster is None
        if self.is_local and options.device not in ("auto", "cpu"):
            pick_device(options.device)
        if options.log:
            check_tensorboard()
        saves = options.save_models or options.save_predictions or options.save_scores
        if (saves or options.log) and not out:
            raise InputError("Saving models, predictions or a log needs a folder: give `out`.")
        folder = None
        if out:
            folder = user_path(out).absolute()
            check_results_folder(folder)
        self.watcher = Watcher() if watcher is None else watcher
        # The machine that plans a study need not have the devices of those that run it.
        self.maker = JobMaker(options, folder, options.device if self.is_local else "cpu")
        self.done: dict[str, Result] = {}
        self.workers: Workers | None = ExecutorWorkers(executor) if executor else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self.workers:
            self.workers.close()

    def run(self, jobs: Sequence[Job], what: str = "Running") -> list[Result]:
        store = RunStore(self.out) if self.out else None
        distinct = {job.key: job for job in jobs}
        for key, job in distinct.items():
            may_reuse = store and not (key in self.done or self.options.fresh or job.lacks_files)
            if store and may_reuse and (stored := store.get(key)) and stored.status == "ok":
                self.done[key] = stored
        missing = [job for key, job in distinct.items() if key not in self.done]
        count = self._worker_count(missing)
        self.watcher.planned(what, missing, len(distinct) - len(missing), count)
        with closing(self._outcomes(missing, count)) as outcomes:
            for job, result in outcomes:
                if store:
                    store.put(job.key, result)
                self.done[job.key] = result
                self.watcher.finished(job, result)
        return [job.named(self.done[job.key]) for job in jobs]

    def _worker_count(self, jobs: Sequence[Job]) -> int:
        if not jobs:
            return 0
        if self.options.jobs:
            return min(self.options.jobs, len(jobs))
        if not self.is_local:
            return 1
        return min(default_workers(jobs, self.options.threads), len(jobs))

    def _outcomes(
        self, jobs: Sequence[Job], count: int
    ) -> Generator[tuple[Job, Result], None, None]:
        # A user's code may bring its process down, so it never runs in this one.
        is_own_code = not any(job.method.references() for job in jobs)
        if not jobs or (self.is_local and not self.workers and count == 1 and is_own_code):
            for job in jobs:
                yield job, run_job(job, partial(self.watcher.progress, job.key))
            return
        if self.workers is None and self.options.cluster:
            self.workers = DaskWorkers(self.options.cluster, self.options.gpus_per_run)
        if self.workers is None:
            self.workers = LocalWorkers(self.options.threads)
        if isinstance(self.workers, LocalWorkers):
            self.workers.grow(count)
        yield from self.workers.run(jobs, self.watcher.progress)


def default_workers(jobs: Sequence[Job], threads: int) -> int:
    """One for each core or GPU, as far as the memory goes."""
    import psutil
    from loky import cpu_count

    job = next((each for each in jobs if each.fills_a_gpu), jobs[0])
    stream = job.stream.build(job.header.seed)
    count = cpu_count(only_physical_cores=True) // threads
    if job.fills_a_gpu and pick_device(job.options.device).type != "cpu":
        import torch

        count = torch.accelerator.device_count() if job.options.device == "auto" else 1
    each = stream.preset.worker_bytes + 5 * getattr(stream.x, "nbytes", 0)
    return max(
        1, min(int(count), int(min(psutil.virtual_memory().available, memory_limit()) // each))
    )
