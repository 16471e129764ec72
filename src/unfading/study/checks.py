"""Every mistake in a study that can be found before its long work."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from unfading.errors import InputError, unknown_name
from unfading.evaluation.evaluator import metrics_for, run_header
from unfading.metrics.chosen import described, split_direction
from unfading.metrics.ranking import check_rank, ranking_metric
from unfading.metrics.run_metrics import expected_keys, is_expected
from unfading.result import Result
from unfading.streams.registry import is_named
from unfading.study.config import Experiment, Study
from unfading.study.jobs import Job, MethodChoice, StreamChoice
from unfading.study.references import check_figures
from unfading.study.runner import Runner
from unfading.study.tuning import Search, extremes

_NEED_A_BACKBONE = ("backbone", "image_size", "text_prefix")


def check_study(study: Study, runner: Runner) -> tuple[Study, list[list[Job]], list[Search]]:
    """The study as it will run, each experiment's untuned runs, and the searches to make."""
    for experiment in study.experiments:
        if experiment.spaces and (shared := set(experiment.seeds) & set(study.tuning_seeds)):
            raise InputError(f"Seed {min(shared)} is both tuned on and reported. Keep them apart.")
        _check_methods(experiment)
    if any(each.settings.get("backbone") for e in study.experiments for each in e.streams):
        for experiment in study.experiments:
            _check_before_features(experiment, runner)
    study = replace(study, experiments=[_with_one_split(each) for each in study.experiments])
    plans, searches = [], []
    for experiment in study.experiments:
        plans.append(plan := jobs_of(experiment, runner, {}))
        _check_names(experiment, plan)
        for header in {job.stream: job.header for job in plan}.values():
            _check_metrics(experiment, header, runner)
        searches += _checked_searches(study, experiment, runner)
    _check_quoted_once(study, plans)
    return study, plans, searches


def jobs_of(
    experiment: Experiment, runner: Runner, tuned: dict[tuple[StreamChoice, MethodChoice], Any]
) -> list[Job]:
    return [
        runner.maker.make(stream, tuned.get((stream, method), method), seed)
        for stream in experiment.streams
        for seed in experiment.seeds
        for method in experiment.methods
    ]


def _check_methods(experiment: Experiment) -> None:
    """All that needs no data."""
    names = dict.fromkeys(name for method in experiment.methods for name in method.names())
    if experiment.baseline and experiment.baseline not in names:
        raise unknown_name("baseline", experiment.baseline, names)
    for method, space in experiment.spaces.items():
        heirs = [heir for heir, tuned in experiment.inherits.items() if tuned is method]
        for chosen in extremes(space):
            replace(method, settings=method.settings | chosen).build()
            for heir in heirs:
                with _inheriting(heir, method):
                    heir.inheriting(chosen).build()


@contextmanager
def _inheriting(heir: MethodChoice, tuned: MethodChoice) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        names = heir.names()[0], tuned.names()[0]
        raise InputError(f"{names[0]} cannot inherit from {names[1]}. {error}") from None


def _check_before_features(experiment: Experiment, runner: Runner) -> None:
    """A backbone may take hours, so each stream is first checked without it."""
    for choice in experiment.streams:
        if "::" in str(choice.source):  # a function may have a backbone of its own
            continue
        settings = {k: v for k, v in choice.settings.items() if k not in _NEED_A_BACKBONE}
        try:
            stream = replace(choice, settings=settings).build(experiment.seeds[0])
        except InputError:
            if settings == choice.settings or is_named(str(choice.source)):
                raise
            continue  # a user's data may be readable only with its backbone
        metrics = described(metrics_for(stream, runner.options.metrics))
        header = replace(run_header(stream, "", 0, {}, False), chosen_metrics=metrics)
        _check_metrics(experiment, header, runner)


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


def _checked_searches(study: Study, experiment: Experiment, runner: Runner) -> list[Search]:
    searches = [
        Search(study, stream, method, space, experiment.rank)
        for stream in experiment.streams
        for method, space in experiment.spaces.items()
    ]
    for search in searches:
        search.check(runner)
        header = runner.maker.make(search.stream, search.method, experiment.seeds[0]).header
        _check_anytime(search.metric(header).name, runner)
        heirs = [heir for heir, tuned in experiment.inherits.items() if tuned is search.method]
        for heir in heirs:
            for chosen in (search.default(runner), *extremes(search.space)):
                with _inheriting(heir, search.method):
                    runner.maker.make(search.stream, heir.inheriting(chosen), header.seed)
    return searches


def _check_names(experiment: Experiment, jobs: list[Job]) -> None:
    """Tables tell runs apart by their labels, so two different runs must not share them."""
    runs: dict[tuple[str, str, int], object] = {}
    for job in jobs:
        header, method = job.header, job.method
        tuning = experiment.spaces.get(method), experiment.inherits.get(method)
        if any(tuning) and not method.title:  # its label will show the chosen settings
            continue
        name, content = (header.stream_label, header.label, header.seed), (job.key, tuning)
        if runs.setdefault(name, content) != content:
            raise InputError(
                f"Two different runs are both called {header.label} on {header.stream_label}. "
                "Give one of them another name or label."
            )


def _check_metrics(experiment: Experiment, header: Result, runner: Runner) -> None:
    if experiment.rank:
        key = split_direction(experiment.rank)[0]
        if not is_expected(header, key):
            check_rank(experiment.rank, expected_keys(header))
        ranking_metric(header, experiment.rank)
        _check_anytime(key, runner)
    is_whole = not experiment.departure
    for method, figures in experiment.published.items():
        check_figures(figures, header, method.names()[0], is_whole)
    for row in experiment.quoted:
        check_figures(row["figures"], header, row["label"], is_whole)


def _check_anytime(key: str, runner: Runner) -> None:
    if key == "anytime" and not runner.options.score_every:
        raise InputError("The metric anytime needs score_every.")


def _check_quoted_once(study: Study, plans: list[list[Job]]) -> None:
    figures: dict[tuple[str, ...], object] = {}
    for experiment, plan in zip(study.experiments, plans, strict=True):
        for row in experiment.quoted:
            for key, pair in row["figures"].items():
                cell = plan[0].header.stream_label, row["label"], row["source"], key
                if figures.setdefault(cell, pair) != pair:
                    raise InputError(
                        f"{row['label']} is quoted from {row['source']} with two figures for "
                        f"{key}. Give one of the rows another label."
                    )
