"""The commands that make runs: run and study."""

import json
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from unfading.cli import options as flags
from unfading.cli.options import with_flags
from unfading.cli.reports import write_report_into
from unfading.cli.users_code import printing_to_stderr
from unfading.settings.run_options import RUN, STUDY, RunOptions

if TYPE_CHECKING:
    from unfading.result import Results
    from unfading.study.config import Study


@with_flags(*flags.STREAM, run_options=RUN)
def run(
    settings: dict[str, Any],
    options: dict[str, Any],
    stream: flags.StreamName,
    method: Annotated[
        list[str] | None,
        Option(
            "--method",
            "-m",
            metavar="METHOD[:KEY=VALUE,...]",
            help="A method, or file.py::Class. Repeat it to compare. label=NAME names its row.",
        ),
    ] = None,
    seeds: Annotated[
        str | None, Option(metavar="0-4", help="Which seeds to run: 7, 0-4 or 0,3.")
    ] = None,
    out: flags.Out = None,
    as_json: flags.Json = False,
    baseline: flags.Baseline = None,
    rank: flags.Rank = None,
    no_report: flags.NoReport = False,
) -> None:
    """Train methods on a stream's tasks in turn, and compare what they forget."""
    from unfading.cli.watching import watching
    from unfading.data.text import file_name
    from unfading.settings.base import parse_seeds
    from unfading.streams.registry import default_methods, default_seeds, short_name
    from unfading.study.config import Experiment, Study
    from unfading.study.jobs import MethodChoice, StreamChoice, forget_streams

    forget_streams()
    chosen = RunOptions(**options)
    listed = None if seeds is None else parse_seeds(seeds)
    methods = [MethodChoice.of(each) for each in method or ()]
    with watching():
        for each in methods:  # a misspelt method should not wait for the data
            each.build()
        choice = StreamChoice(stream, settings).for_metrics(chosen.metrics)
        first = choice.build(listed[0] if listed else 0)
    if not methods:
        methods = [MethodChoice.of(name) for name in default_methods(first)]
    if not listed:
        listed = parse_seeds(default_seeds(first))
    experiment = Experiment([choice], methods, listed, baseline=baseline, rank=rank)
    folder = Path(out) if out else Path("results", file_name(Path(short_name(stream)).stem))
    results = _conduct(Study([experiment]), folder, chosen, not (as_json or no_report))
    if chosen.save_predictions or chosen.save_scores:
        print(f"Predictions: {folder / 'predictions'}", file=sys.stderr)
    _finish(results, folder, as_json, no_report, with_comparisons=False)


@with_flags("data", run_options=STUDY)
def study(
    settings: dict[str, Any],
    options: dict[str, Any],
    file: Annotated[
        str, Argument(metavar="STUDY", help="A name from `unfading list`, or a .toml file.")
    ],
    method: Annotated[
        list[str] | None,
        Option("--method", "-m", metavar="METHOD", help="Add a method to every experiment."),
    ] = None,
    seeds: Annotated[
        str | None, Option(metavar="0-4", help="Seeds in place of the study's.")
    ] = None,
    out: flags.Out = None,
    as_json: flags.Json = False,
    check: Annotated[
        bool, Option("--check", help="Check the study and its data, and run nothing.")
    ] = False,
    only: Annotated[
        list[str] | None,
        Option(
            metavar="METHOD",
            help="Run only these of its methods, and those of -m. The others' published figures "
            "are quoted.",
        ),
    ] = None,
    rank: flags.Rank = None,
    metric: flags.Metric = None,
    no_report: flags.NoReport = False,
) -> None:
    """Run a study. Only the runs that are not stored yet are made."""
    from unfading.data.text import file_name
    from unfading.metrics.chosen import named_metrics
    from unfading.settings.base import parse_seeds
    from unfading.study.amending import amended, on_other_streams, with_only
    from unfading.study.config import read_study
    from unfading.study.jobs import MethodChoice, forget_streams

    forget_streams()
    added = [MethodChoice.of(text) for text in method or ()]
    listed = None if seeds is None else parse_seeds(seeds)
    planned = read_study(file, settings.pop("data", None))
    if only:
        planned = with_only(planned, only, added)
    planned = on_other_streams(amended(planned, added, listed, rank), settings)
    options |= planned.options
    if metric:  # they come before the file's own
        given = named_metrics(metric)
        options["metrics"] = given | options["metrics"] | given
    folder = Path(out) if out else Path("results", "study-" + file_name(Path(file).stem))
    if check:
        _check(planned, folder, RunOptions(**options), as_json, not (as_json or no_report))
        return
    results = _conduct(planned, folder, RunOptions(**options), not (as_json or no_report))
    _finish(results, folder, as_json, no_report, with_comparisons=True)


def _check(
    planned: "Study", folder: Path, options: RunOptions, as_json: bool, reports: bool
) -> None:
    from dataclasses import replace

    from unfading.data.text import count
    from unfading.report.folder import check_report_folder
    from unfading.study.checks import check_study
    from unfading.study.runner import Runner

    if reports:
        check_report_folder(folder)
    # The machine that checks a study need not have its devices.
    runner = Runner(folder, replace(options, cluster="elsewhere"))
    with printing_to_stderr():
        _, plans, searches = check_study(planned, runner)
        trials = sum(each.trial_count(runner) for each in searches) * len(planned.tuning_seeds)
    keys = {job.key for plan in plans for job in plan}
    if as_json:
        print(json.dumps({"runs": len(keys), "tuning_runs": trials}))
        return
    message = f"The study is valid: {count(len(keys), 'run')}, and {trials:,} for tuning."
    if stored := sum((folder / "runs" / f"{key}.json").is_file() for key in keys):
        message += f" Stored already: {stored:,}."
    print(message)


def _conduct(planned: "Study", folder: Path, options: RunOptions, reports: bool) -> "Results":
    from unfading.cli.watching import watching
    from unfading.report.folder import check_report_folder
    from unfading.study.run import conduct
    from unfading.study.runner import Runner

    if reports:
        check_report_folder(folder)
    try:
        with (
            watching(not options.cluster) as watcher,
            Runner(folder, options, watcher=watcher) as runner,
        ):
            return conduct(planned, runner, shlex.join(["unfading", *sys.argv[1:]]))
    except KeyboardInterrupt:
        print("Interrupted. The same command goes on from here.", file=sys.stderr)
        raise typer.Exit(130) from None


def _finish(
    results: "Results", folder: Path, as_json: bool, no_report: bool, with_comparisons: bool
) -> None:
    from unfading.report.analysis import analyse
    from unfading.report.terminal import show_problems, show_results

    if as_json:
        print(results.to_json())
        show_problems(analyse(results))
    else:
        show_results(analyse(results), with_comparisons)
        if not no_report:
            write_report_into(results, folder)
    if any(each.status != "ok" for each in results.runs):
        raise typer.Exit(1)
