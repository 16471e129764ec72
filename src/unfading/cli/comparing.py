"""The command that shows what got worse: compare."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from unfading.cli import options
from unfading.cli.users_code import printing_to_stderr
from unfading.errors import InputError, unknown_name

if TYPE_CHECKING:
    from unfading.scoring.verdicts import Comparison

MOST_SHOWN, FORMATS = 20, ("text", "markdown")


@options.with_flags(*options.PREDICTIONS, "by")
def compare(
    settings: dict[str, Any],
    old: Annotated[
        str,
        Argument(
            metavar="OLD", help="One model's predictions with the truth, or its lm-eval logs."
        ),
    ],
    new: Annotated[str, Argument(metavar="NEW", help="Another model's, for the same rows.")],
    metric: options.Metric = None,
    max_drop: Annotated[
        float | None,
        Option(
            metavar="X",
            help="Exit with status 3 if a significant fall is larger than this, or if something "
            "could not be checked.",
        ),
    ] = None,
    ignore: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="A class or segment to leave out; for lm-eval logs, a task, metric, filter or "
            "setting. Repeat it for several.",
        ),
    ] = None,
    rows: Annotated[
        str | None,
        Option("--list", metavar="FILE.csv", help="Write the rows that went from right to wrong."),
    ] = None,
    out: Annotated[str | None, Option(metavar="DIR", help="Write a report here.")] = None,
    format: Annotated[str, Option(metavar="text|markdown", help="How to print it.")] = "text",
    as_json: options.Json = False,
) -> None:
    """Compare two models on the same rows: overall, by class and by segment."""
    from unfading.cli.output import check_rows_target, write_rows
    from unfading.report.changes import change_markdown, gate_verdict
    from unfading.report.folder import check_report_folder
    from unfading.report.terminal import say, say_warnings
    from unfading.scoring import comparing

    if format not in FORMATS:
        raise unknown_name("format", format, FORMATS)
    if as_json and format != "text":
        raise InputError("Give --json or --format, not both.")
    if ignore:
        settings["ignore"] = ignore
    check_rows_target("--list", rows, old, new, settings.get("hierarchy"), *(metric or ()))
    if out:
        check_report_folder(out)
    with printing_to_stderr():
        found = comparing.compare(old, new, max_drop=max_drop, metric=metric, **settings)
    if rows:
        if found.right_to_wrong is None:
            raise InputError(
                "--list is for classes: a predicted number is neither right nor wrong."
            )
        write_rows(found.right_to_wrong, rows)
    if as_json:
        print(json.dumps(found.to_dict(), allow_nan=False))
    elif format == "markdown":
        print(change_markdown(found))
    else:
        _show(found)
    say_warnings(found.warnings)
    if out:
        from unfading.report.changes_page import write_changes

        say(
            f"Report: {write_changes(found, out, f'{Path(new).name} against {Path(old).name}')}",
            error=True,
        )
    if verdict := gate_verdict(found):
        say(verdict, error=True)
    if found.refused:
        raise typer.Exit(3)


def _show(found: "Comparison") -> None:
    from unfading.report.changes import change_findings, change_note
    from unfading.report.terminal import say

    show_changes([found.overall, *found.groups])
    for sentence in change_findings(found):
        say(sentence)
    say(change_note(found), style="dim")


def show_changes(changes: list[dict[str, Any]]) -> None:
    from unfading.report.changes import change_table
    from unfading.report.terminal import say, show_table

    table = change_table(changes[:MOST_SHOWN])
    show_table(table.header, table.rows)
    if len(changes) > MOST_SHOWN:
        say(f"{len(changes) - MOST_SHOWN:,} more groups are in --json.", style="dim")
