"""A whole study: check everything, tune, run what is missing."""

from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

from unfading.errors import InputError
from unfading.metrics.chosen import Metrics
from unfading.result import Results
from unfading.runtime.files import user_path
from unfading.settings.base import spell
from unfading.settings.run_options import RunOptions
from unfading.store.results import save_results, with_earlier_references
from unfading.study.checks import check_study, jobs_of
from unfading.study.config import Experiment, Study, read_seeds, read_study
from unfading.study.jobs import Job, MethodChoice, StreamChoice, forget_streams
from unfading.study.runner import Runner


def run_study(
    path: str | Path,
    out: str | Path | None = None,
    *,
    jobs: int | None = None,
    executor: Executor | None = None,
    cluster: str | None = None,
    fresh: bool = False,
    save_models: bool = False,
    log: str | None = None,
    data: str | Path | None = None,
    **options: Any,
) -> Results:
    """Run a study, by name or file, on local workers, any executor or a Dask cluster."""
    forget_streams()
    study = read_study(path, data)
    options |= {"jobs": jobs, "cluster": cluster, "fresh": fresh}
    options |= {"save_models": save_models, "log": log}
    with Runner(out, RunOptions.of(**study.options | options), executor) as runner:
        return conduct(study, runner)


def run(
    stream: Any,
    methods: Sequence[Any],
    seeds: Iterable[int] | int | str = range(5),
    out: str | Path | None = None,
    *,
    jobs: int | None = 1,
    executor: Executor | None = None,
    device: str = "auto",
    settings: dict[str, Any] | None = None,
    metrics: Metrics | None = None,
    fresh: bool = False,
    save_models: bool = False,
    log: str | None = None,
    score_every: int | None = None,
    **options: Any,
) -> Results:
    """Each method with each seed, as `unfading run` does.

    `stream` is a name or path (with its `settings`), a Stream, or a function from a seed to one.
    A method is spelled as on the command line, or is a learner. The other options are
    the command's, such as `threads` and `save_predictions`.
    """
    if settings and not isinstance(stream, str | Path):
        raise InputError("`settings` is for a stream that is given by name or path.")
    forget_streams()
    choice = StreamChoice(str(stream) if isinstance(stream, Path) else stream, settings or {})
    choice = choice.for_metrics(metrics)
    listed = methods if isinstance(methods, list | tuple) else [methods]
    experiment = Experiment([choice], [MethodChoice.of(each) for each in listed], read_seeds(seeds))
    options |= {"jobs": jobs, "device": device, "metrics": metrics, "fresh": fresh}
    options |= {"save_models": save_models, "log": log, "score_every": score_every}
    with Runner(out, RunOptions.of(**options), executor) as runner:
        return conduct(Study([experiment]), runner)


def conduct(study: Study, runner: Runner, command: str = "") -> Results:
    study, plans, searches = check_study(study, runner)
    outcomes = {(search.stream, search.method): search.run(runner) for search in searches}
    tuned = {pair: method for pair, (method, _) in outcomes.items()}
    for experiment in study.experiments:
        for stream in experiment.streams:
            for ablation, original in experiment.inherits.items():
                chosen = outcomes[stream, original][1]["chosen"]
                tuned[stream, ablation] = ablation.inheriting(chosen)
    plans = [
        jobs_of(experiment, runner, tuned) if experiment.spaces else plan
        for experiment, plan in zip(study.experiments, plans, strict=True)
    ]
    jobs = {(job.key, job.header.stream_label, job.header.label): job for p in plans for job in p}
    runs = runner.run(list(jobs.values()))

    about = {
        "title": study.title,
        "command": command,
        "study": study.text,
        "experiments": [_outline(*pair) for pair in zip(study.experiments, plans, strict=True)],
        "tuning": [record for _, record in outcomes.values()],
    }
    results = Results(runs, {key: value for key, value in about.items() if value})
    if runner.out:
        save_results(with_earlier_references(results, user_path(runner.out)), runner.out)
    return results


def _outline(experiment: Experiment, jobs: list[Job]) -> dict[str, Any]:
    figures = experiment.published
    return {
        "published": {j.header.label: figures[j.method] for j in jobs if j.method in figures},
        "source": experiment.source,
        "quoted": experiment.quoted,
        "departure": spell(experiment.departure),
        "rank": experiment.rank,
        "title": experiment.title,
        "baseline": experiment.baseline,
        "keys": [job.key for job in jobs],
        "streams": list(dict.fromkeys(job.header.stream_label for job in jobs)),
        "methods": list(dict.fromkeys(job.header.label for job in jobs)),
    }
