"""The commands that make or show results: run, study, score and report."""

import json
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from unfading.cli import options
from unfading.errors import InputError

if TYPE_CHECKING:
    from unfading.result import Results
    from unfading.study.config import Study

EveryRun = Annotated[
    bool, Option("--all", help="Every run stored in the folder, not only the last command's.")
]


def run(
    context: typer.Context,
    stream: options.StreamName,
    method: Annotated[
        list[str] | None,
        Option(
            "--method",
            "-m",
            metavar="METHOD[:KEY=VALUE,...]",
            help="A method, or file.py::Class. Repeat it to compare.",
        ),
    ] = None,
    seeds: Annotated[
        str | None, Option(metavar="0-4", help="Seeds, not a count: 7, 0-4 or 0,3.")
    ] = None,
    sets: options.Set = None,
    out: options.Out = None,
    as_json: options.Json = False,
    jobs: options.Jobs = None,
    device: Annotated[str, Option(metavar="D", help="auto, cpu, cuda, cuda:1 or mps.")] = "auto",
    threads: Annotated[int, Option(metavar="N", help="CPU threads for each run.")] = 1,
    baseline: options.Baseline = None,
    rank: options.Rank = None,
    save_predictions: Annotated[
        bool, Option("--save-predictions", help="Write DIR/predictions, for `score`.")
    ] = False,
    save_models: options.SaveModels = False,
    log: options.Log = None,
    metric: Annotated[
        list[str] | None,
        Option(metavar="file.py::function", help="A score of your own. Repeat it for several."),
    ] = None,
    score_every: Annotated[
        int | None, Option(metavar="N", help="Also score after every N steps of training.")
    ] = None,
    fresh: options.Fresh = False,
    no_report: options.NoReport = False,
    data: options.Data = None,
    backbone: options.Backbone = None,
    target: options.Target = None,
    task: options.Task = None,
    test: options.Test = None,
    features: options.Features = None,
    drop: options.Drop = None,
    categories: options.Categories = None,
    text: options.Text = None,
    kind: options.Kind = None,
    hierarchy: options.Hierarchy = None,
    holdout: options.Holdout = None,
    missing: options.Missing = None,
    dates: options.Dates = None,
    decimal: options.Decimal = None,
    sheet: options.Sheet = None,
) -> None:
    """Teach methods a stream's tasks in turn, and compare what they forget."""
    from unfading.cli.watching import watching
    from unfading.core.settings import parse_seeds
    from unfading.core.text import file_name
    from unfading.streams.registry import default_methods, default_seeds, short_name
    from unfading.study.config import Experiment, Study
    from unfading.study.jobs import MethodChoice, StreamChoice, forget_streams

    forget_streams()
    choice = StreamChoice(stream, options.data_settings(context.params, sets))
    listed = None if seeds is None else parse_seeds(seeds)
    methods = [MethodChoice.of(each) for each in method or ()]
    with watching():
        for each in methods:  # a misspelt method should not wait for the data
            each.build()
        first = choice.build(listed[0] if listed else 0)
    methods = methods or [MethodChoice(name) for name in default_methods(first)]
    experiment = Experiment(
        [choice], methods, listed or parse_seeds(default_seeds(first)), baseline=baseline, rank=rank
    )
    folder = Path(out or Path("results", file_name(Path(short_name(stream)).stem)))
    metrics = {each.rpartition("::")[2]: each for each in metric or ()}
    if len(metrics) < len(set(metric or ())):
        raise InputError("Two of the metrics have one name. Rename one of the functions.")
    planned = Study(
        [experiment], device=device, threads=threads, metrics=metrics, score_every=score_every
    )
    kept = {"save_predictions": save_predictions, "save_models": save_models, "log": log}
    results = _conduct(planned, folder, jobs=jobs, fresh=fresh, **kept)
    if save_predictions:
        print(f"Predictions: {folder / 'predictions'}", file=sys.stderr)
    _finish(results, folder, as_json, no_report, with_comparisons=False)


def study(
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
    out: options.Out = None,
    as_json: options.Json = False,
    jobs: options.Jobs = None,
    cluster: Annotated[
        str | None, Option(metavar="ADDRESS", help="A Dask scheduler to run on.")
    ] = None,
    check: Annotated[
        bool, Option("--check", help="Check the study and its data, and run nothing.")
    ] = False,
    data: options.Data = None,
    rank: options.Rank = None,
    save_models: options.SaveModels = False,
    log: options.Log = None,
    fresh: options.Fresh = False,
    no_report: options.NoReport = False,
) -> None:
    """Run a study. Only the runs that are not stored yet are made."""
    from unfading.core.settings import parse_seeds
    from unfading.core.text import count, file_name
    from unfading.study.config import read_study
    from unfading.study.jobs import MethodChoice, forget_streams
    from unfading.study.run import check_study
    from unfading.study.runner import Runner

    forget_streams()
    added = [MethodChoice.of(text) for text in method or ()]
    listed = None if seeds is None else parse_seeds(seeds)
    planned = read_study(file, data).amended(added, listed, rank)
    folder = Path(out or Path("results", "study-" + file_name(Path(file).stem)))
    if check:
        plans, searches = check_study(planned, Runner(metrics=planned.metrics))
        trials = len(searches) * planned.trials * len(planned.tuning_seeds)
        keys = {job.key for plan in plans for job in plan}
        runs, stored = len(keys), sum((folder / "runs" / f"{key}.json").is_file() for key in keys)
        print(
            json.dumps({"runs": runs, "tuning_runs": trials})
            if as_json
            else f"The study is valid: {count(runs, 'run')}, and {trials:,} for tuning."
            + f" Stored already: {stored:,}." * bool(stored)
        )
        return
    results = _conduct(
        planned, folder, jobs=jobs, cluster=cluster, fresh=fresh, save_models=save_models, log=log
    )
    _finish(results, folder, as_json, no_report, with_comparisons=True)


def _conduct(planned: "Study", folder: Path, **settings: Any) -> "Results":
    from unfading.cli.watching import watching
    from unfading.study.run import conduct
    from unfading.study.runner import Runner

    try:
        with (
            watching(not settings.get("cluster")) as watcher,
            Runner(folder, watcher=watcher, **planned.options, **settings) as runner,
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
            _write_report(results, folder)
    if any(each.status != "ok" for each in results.runs):
        raise typer.Exit(1)


def _write_report(results: "Results", folder: Path, *choices: str | None) -> None:
    from unfading.report.page import write_report
    from unfading.report.terminal import say

    say(f"Report: {write_report(results, folder, *choices)}", error=True)


def report(
    paths: Annotated[
        list[str], Argument(metavar="DIR...", help="Results folders, or files of `score --json`.")
    ],
    out: Annotated[
        str | None, Option(metavar="DIR", help="Where the report goes. Default: beside the first.")
    ] = None,
    every_run: EveryRun = False,
    baseline: options.Baseline = None,
    rank: options.Rank = None,
) -> None:
    """Write report.html, with its figures and tables, from stored results."""
    from unfading.report.analysis import analyse
    from unfading.report.terminal import show_results
    from unfading.store.results import load_results, merge_results

    results = merge_results([load_results(path, every_run) for path in paths])
    first = Path(paths[0]).expanduser()
    show_results(analyse(results, baseline, rank))
    _write_report(
        results, Path(out) if out else first if first.is_dir() else first.parent, baseline, rank
    )


def table(
    paths: Annotated[list[str], Argument(metavar="DIR...", help="Results folders.")],
    columns: Annotated[
        str, Option(metavar="A,B", help="Metrics or costs, such as acc,bwt.")
    ] = "acc",
    percent: Annotated[bool, Option("--percent", help="Give scores as percentages.")] = False,
    published: Annotated[
        bool, Option("--published", help="Put a study's published figures beside ours.")
    ] = False,
    format: Annotated[str, Option(metavar="latex|markdown|csv", help="How to write it.")] = "latex",
    every_run: EveryRun = False,
) -> None:
    """Print one table for a paper: streams side by side, and the best in bold."""
    from unfading.report import paper
    from unfading.store.results import load_results, merge_results

    results = merge_results([load_results(path, every_run) for path in paths])
    keys = [key.strip() for key in columns.split(",")]
    print(paper.table(results, keys, percent=percent, published=published, format=format), end="")


def _column(part: str) -> Any:
    return Option(metavar="COL", help=f"The column that holds {part}.", show_default=False)


def score(
    context: typer.Context,
    file: Annotated[str, Argument(metavar="FILE", help="A table of truths and predictions.")],
    as_json: options.Json = False,
    out: Annotated[
        str | None, Option(metavar="DIR", help="Also write results.json and a report here.")
    ] = None,
    y_true: Annotated[str | None, _column("the true numbers")] = None,
    y_pred: Annotated[str | None, _column("the predicted numbers")] = None,
    gold: Annotated[str | None, _column("the true labels")] = None,
    pred: Annotated[str | None, _column("the predicted labels")] = None,
    stage: Annotated[str | None, _column("the task learned last, from 0; -1 before any")] = None,
    task_id: Annotated[str | None, _column("the row's task, from 0")] = None,
    id: Annotated[str | None, _column("the sample's id")] = None,
    decimal: options.Decimal = None,
    sheet: options.Sheet = None,
    sets: options.Set = None,
    stream: Annotated[
        str | None,
        Option(
            metavar="NAME", help="Take the truth from this stream; FILE has stage, id and pred."
        ),
    ] = None,
    seeds: Annotated[
        str | None, Option("--seeds", "--seed", metavar="N", help="The stream's seed. Default: 0.")
    ] = None,
    data: options.Data = None,
) -> None:
    """Score predictions that any other program made."""
    from unfading.core.settings import parse_seeds
    from unfading.evaluation.prediction_files.scoring import ScoreSettings, score_predictions

    settings = options.data_settings(context.params, sets)
    if stream:
        from unfading.study.jobs import StreamChoice, forget_streams

        seed, *others = parse_seeds(seeds or "0")
        if others:
            raise InputError("A file holds the predictions for one seed. Score each file apart.")
        own = [key for key in settings if key not in ScoreSettings.model_fields]
        choice = StreamChoice(stream, {key: settings.pop(key) for key in own})
        forget_streams()
        settings["stream"] = choice.build(seed)
    elif seeds or data:
        raise InputError("--seeds and --data describe a stream, so they need --stream.")
    ScoreSettings.checked({key: settings[key] for key in settings.keys() - {"stream"}}, "score")
    scores = score_predictions(file, **settings)
    if stream:
        scores["stream_label"] = choice.label(settings["stream"])
    scores["label"] = Path(file).stem
    if as_json:
        print(json.dumps(scores, allow_nan=False))
    if not as_json or scores["warnings"]:
        from unfading.report.terminal import show_scores

        show_scores(scores, only_warnings=as_json)
    if out:
        from unfading.result import Results
        from unfading.store.results import save_results, scores_as_run

        results = Results(
            [scores_as_run(scores, "")], {"command": shlex.join(["unfading", *sys.argv[1:]])}
        )
        save_results(results, out)
        _write_report(results, Path(out))
