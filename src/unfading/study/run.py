"""A whole study: check everything, tune, run what is missing."""

from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from pathlib import Path
from typing import Any

from unfading.errors import InputError, unknown_name
from unfading.metrics.chosen import Metrics
from unfading.metrics.kinds import KINDS
from unfading.metrics.ranking import check_rank, ranking_metric
from unfading.metrics.run_metrics import chosen_summaries
from unfading.result import Results
from unfading.settings.run_options import RunOptions
from unfading.store.results import save_results
from unfading.study.config import Experiment, Study, read_seeds, read_study
from unfading.study.jobs import Job, MethodChoice, StreamChoice, forget_streams
from unfading.study.runner import Runner
from unfading.study.tuning import Search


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


def check_study(study: Study, runner: Runner) -> tuple[list[list[Job]], list[Search]]:
    """Each experiment's runs with untuned settings, and the searches to make."""
    plans = [_jobs(experiment, runner, {}) for experiment in study.experiments]
    searches = [
        Search(study, stream, method, space, experiment.rank)
        for experiment in study.experiments
        for stream in experiment.streams
        for method, space in experiment.spaces.items()
    ]
    for search in searches:
        search.check(runner)
    for experiment, plan in zip(study.experiments, plans, strict=True):
        _check_names(experiment, plan)
        header = plan[0].header
        known = ["acc", *KINDS[header.kind].columns, *chosen_summaries(header)]
        if experiment.rank:
            check_rank(experiment.rank, known)
            ranking_metric(header, experiment.rank)
        for figures in experiment.published.values():
            for metric in figures:
                if metric not in known:
                    raise unknown_name("published metric", metric, known)
        if experiment.spaces and (shared := set(experiment.seeds) & set(study.tuning_seeds)):
            raise InputError(f"Seed {min(shared)} is both tuned on and reported. Keep them apart.")
    return plans, searches


def conduct(study: Study, runner: Runner, command: str = "") -> Results:
    study = replace(study, experiments=[_with_one_split(each) for each in study.experiments])
    plans, searches = check_study(study, runner)
    outcomes = {(search.stream, search.method): search.run(runner) for search in searches}
    tuned = {pair: method for pair, (method, _) in outcomes.items()}
    for experiment in study.experiments:
        for stream in experiment.streams:
            for ablation, original in experiment.inherits.items():
                chosen = outcomes[stream, original][1]["chosen"]
                tuned[stream, ablation] = replace(ablation, settings=chosen | ablation.settings)
    plans = [
        _jobs(experiment, runner, tuned) if experiment.spaces else plan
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
        save_results(results, runner.out)
    return results


def _with_one_split(experiment: Experiment) -> Experiment:
    """If each seed drew its own test rows, one seed's tuning rows would be another's test rows."""

    def pinned(choice: StreamChoice) -> StreamChoice:
        drawn = choice.build(experiment.seeds[0]).settings
        is_drawn = drawn.get("holdout") == "random" and not drawn.get("test")
        if not is_drawn or "seed" in choice.settings or drawn.get("split_seed") is not None:
            return choice
        if "::" in str(choice.source):
            raise InputError(
                f"{choice.source} draws its test rows by the seed, so tuning would train on other "
                "seeds' test rows. Build its stream with a fixed split_seed."
            )
        return replace(choice, settings={"split_seed": experiment.seeds[0]} | choice.settings)

    streams = map(pinned, experiment.streams) if experiment.spaces else experiment.streams
    return replace(experiment, streams=list(streams))


def _jobs(
    experiment: Experiment, runner: Runner, tuned: dict[tuple[StreamChoice, MethodChoice], Any]
) -> list[Job]:
    return [
        runner.maker.make(stream, tuned.get((stream, method), method), seed)
        for stream in experiment.streams
        for seed in experiment.seeds
        for method in experiment.methods
    ]


def _check_names(experiment: Experiment, jobs: list[Job]) -> None:
    """Tables tell runs apart by their labels, so two different runs must not share them."""
    keys: dict[tuple[str, str, int], str] = {}
    for job in jobs:
        header = job.header
        if job.method not in experiment.spaces and job.method not in experiment.inherits:
            name = header.stream_label, header.label, header.seed
            if keys.setdefault(name, job.key) != job.key:
                raise InputError(
                    f"Two different runs are both called {header.label} on {header.stream_label}. "
                    "Give one of them another name or label."
                )
    names = dict.fromkeys(name for job in jobs for name in (job.header.label, job.header.method))
    if experiment.baseline and experiment.baseline not in names:
        raise unknown_name("baseline", experiment.baseline, names)


def _outline(experiment: Experiment, jobs: list[Job]) -> dict[str, Any]:
    figures = experiment.published
    return {
        "published": {j.header.label: figures[j.method] for j in jobs if j.method in figures},
        "source": experiment.source,
        "quoted": experiment.quoted,
        "rank": experiment.rank,
        "title": experiment.title,
        "baseline": experiment.baseline,
        "keys": [job.key for job in jobs],
        "streams": list(dict.fromkeys(job.header.stream_label for job in jobs)),
        "methods": list(dict.fromkeys(job.header.label for job in jobs)),
    }
