"""The commands that show stored results: report and table."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from unfading.cli import options

if TYPE_CHECKING:
    from unfading.result import Results


def write_report_into(results: "Results", folder: Path, *choices: str | None) -> None:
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
    every_run: options.EveryRun = False,
    baseline: options.Baseline = None,
    rank: options.Rank = None,
) -> None:
    """Write report.html, with its figures and tables, from stored results."""
    from unfading.report.analysis import analyse
    from unfading.report.terminal import show_results
    from unfading.runtime.files import user_path
    from unfading.store.results import as_results, load_results

    results = as_results(load_results(path, every_run) for path in paths)
    first = user_path(paths[0])
    show_results(analyse(results, baseline, rank))
    folder = first if first.is_dir() else first.parent
    write_report_into(results, Path(out) if out else folder, baseline, rank)


def table(
    paths: Annotated[list[str], Argument(metavar="DIR...", help="Results folders.")],
    columns: Annotated[
        str | None,
        Option(
            metavar="A,B",
            help="Metrics or costs, such as acc,bwt,after_10. Default: the ranking metric.",
        ),
    ] = None,
    percent: Annotated[bool, Option("--percent", help="Give scores as percentages.")] = False,
    published: Annotated[
        bool, Option("--published", help="Put a study's published figures beside ours.")
    ] = False,
    format: Annotated[str, Option(metavar="latex|markdown|csv", help="How to write it.")] = "latex",
    math: Annotated[bool, Option("--math", help="Keep $...$ in labels as LaTeX.")] = False,
    every_run: options.EveryRun = False,
) -> None:
    """Print one table for a paper: streams side by side, and the best in bold."""
    from unfading.report import paper
    from unfading.store.results import load_results

    results = [load_results(path, every_run) for path in paths]
    keys = [key.strip() for key in columns.split(",")] if columns else paper.RANKING
    text = paper.table(
        results, keys, percent=percent, published=published, format=format, math=math
    )
    sys.stdout.flush()
    sys.stdout.buffer.write(text.encode(errors="replace"))  # the same bytes on every system
