"""The command that shows what got worse: compare."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from unfading.cli import options
from unfading.errors import InputError

if TYPE_CHECKING:
    from unfading.evaluation.prediction_files.comparing import Comparison

MOST_SHOWN = 20


def compare(
    context: typer.Context,
    old: Annotated[str, Argument(metavar="OLD", help="One model's predictions, with the truth.")],
    new: Annotated[str, Argument(metavar="NEW", help="Another's, for the same rows.")],
    target: Annotated[
        str | None,
        Option(
            "--target",
            "--y-true",
            "--gold",
            metavar="COL",
            help="The truth. Default: y_true or gold.",
        ),
    ] = None,
    pred: Annotated[
        str | None,
        Option("--pred", "--y-pred", metavar="COL", help="Default: prediction, y_pred or pred."),
    ] = None,
    id: Annotated[
        str | None, Option(metavar="COL", help="Pairs the rows. Default: id, or their order.")
    ] = None,
    by: Annotated[
        list[str] | None,
        Option(metavar="COL[:PERIOD]", help="Also compare each segment. Repeat it for several."),
    ] = None,
    max_drop: Annotated[
        float | None,
        Option(metavar="X", help="Exit with status 3 if an established fall is larger than this."),
    ] = None,
    rows: Annotated[
        str | None,
        Option("--list", metavar="FILE.csv", help="Write the rows that went from right to wrong."),
    ] = None,
    out: Annotated[str | None, Option(metavar="DIR", help="Write a report here.")] = None,
    as_json: options.Json = False,
    kind: options.Kind = None,
    hierarchy: options.Hierarchy = None,
    sets: options.Set = None,
    missing: options.Missing = None,
    dates: options.Dates = None,
    decimal: options.Decimal = None,
    sheet: options.Sheet = None,
) -> None:
    """Compare two models on the same rows: overall, by class and by segment."""
    from unfading.cli.output import check_csv_target, write_csv
    from unfading.evaluation.prediction_files import comparing
    from unfading.report.terminal import say, say_warnings

    check_csv_target("--list", rows, old, new)
    found = comparing.compare(
        old, new, max_drop=max_drop, **options.data_settings(context.params, sets)
    )
    if rows:
        if found.right_to_wrong is None:
            raise InputError(
                "--list is for classes: a predicted number is neither right nor wrong."
            )
        write_csv(found.right_to_wrong, rows)
    if as_json:
        print(json.dumps(found.to_dict(), allow_nan=False))
    else:
        _show(found)
    say_warnings(found.warnings)
    if out:
        from unfading.report.changes_page import write_changes

        say(
            f"Report: {write_changes(found, out, f'{Path(new).name} against {Path(old).name}')}",
            error=True,
        )
    if found.refused:
        say(f"Refused: an established fall is larger than --max-drop {max_drop:g}.", error=True)
        raise typer.Exit(3)


def _show(found: "Comparison") -> None:
    from unfading.report.changes import change_findings, change_note
    from unfading.report.terminal import say

    show_changes([found.overall, *found.groups])
    for sentence in change_findings(found.kind, found.overall, found.groups):
        say(sentence)
    say(change_note(found.kind, len(found.groups)), style="dim")


def show_changes(changes: list[dict[str, Any]]) -> None:
    from unfading.report.changes import change_table
    from unfading.report.terminal import say, show_table

    table = change_table(changes[:MOST_SHOWN])
    show_table(table.header, table.rows)
    if len(changes) > MOST_SHOWN:
        say(f"{len(changes) - MOST_SHOWN:,} more groups are in --json.", style="dim")
