"""The commands for a user's own model: learn and predict."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from unfading.cli import options
from unfading.cli.users_code import running
from unfading.errors import InputError

if TYPE_CHECKING:
    import polars as pl

    from unfading.models.updating import Update

Model = Annotated[str, Argument(metavar="MODEL", help="The model's folder.")]
Data = Annotated[str, Argument(metavar="DATA", help="A table, or a folder of images.")]


def learn(
    context: typer.Context,
    model: Model,
    source: Data,
    method: Annotated[
        str | None,
        Option(
            "--method",
            "-m",
            metavar="METHOD",
            help="Default: ridge for numbers, unmix for labels.",
        ),
    ] = None,
    max_drop: Annotated[
        float | None,
        Option(
            metavar="X",
            help="Refuse an update that leaves an earlier batch this far below its best.",
        ),
    ] = None,
    no_holdout: Annotated[
        bool, Option("--no-holdout", help="Learn every row, and keep none for scoring.")
    ] = False,
    as_json: options.Json = False,
    sets: options.Set = None,
    backbone: options.Backbone = None,
    target: options.Target = None,
    features: options.Features = None,
    drop: options.Drop = None,
    categories: options.Categories = None,
    kind: options.Kind = None,
    hierarchy: options.Hierarchy = None,
    holdout: options.Holdout = None,
    missing: options.Missing = None,
    dates: options.Dates = None,
    decimal: options.Decimal = None,
    sheet: options.Sheet = None,
) -> None:
    """Create a model from a batch of data, or update it and show what it lost."""
    from unfading.models import updating
    from unfading.report.terminal import say

    settings = _own_settings(context, sets)
    if no_holdout:
        settings["test_share"] = 0
    with running(method):
        update = updating.learn(model, source, method, max_drop=max_drop, **settings)
    if as_json:
        print(json.dumps({"format": 1, **vars(update)}, allow_nan=False))
    else:
        _show_update(update)
    say(update.message, error=as_json or update.status == "refused")
    for warning in update.warnings:
        say(f"Warning: {warning}", error=True, style="yellow")
    if update.status == "refused":
        raise typer.Exit(3)


def _own_settings(context: typer.Context, sets: list[str] | None) -> dict[str, Any]:
    settings = options.data_settings(context.params, sets)
    if "data" in settings:
        raise InputError("The data is the command's second argument, not a setting.")
    return settings


def _show_update(update: "Update") -> None:
    from unfading.metrics.kinds import KINDS
    from unfading.report.sentences import number
    from unfading.report.terminal import show_table

    score = KINDS[update.kind].title
    rows = [
        [
            batch["name"],
            f"{batch['held_out_rows']:,}",
            number(batch["before"]),
            number(batch["after"]),
            " to ".join(map(number, batch["interval"] or ())) or "n/a",
            number(batch["drop"] and max(batch["drop"], 0)),
        ]
        for batch in update.batches
    ]
    show_table(
        ["batch", "rows scored", f"{score} before", "after", "95% interval", "below best"], rows
    )


def predict(
    context: typer.Context,
    model: Model,
    source: Data,
    out: Annotated[str | None, Option(metavar="FILE.csv", help="Default: standard output.")] = None,
    method: Annotated[
        str | None,
        Option(
            "--method",
            "-m",
            metavar="METHOD",
            help="Needed only if the model was made with your own code.",
        ),
    ] = None,
    std: Annotated[bool, Option("--std", help="Add the prediction's standard deviation.")] = False,
    sets: options.Set = None,
    missing: options.Missing = None,
    dates: options.Dates = None,
    decimal: options.Decimal = None,
    sheet: options.Sheet = None,
) -> None:
    """Write the rows of DATA, in order, with a prediction column."""
    from unfading.models import predicting
    from unfading.runtime.files import writable_folder, write_text

    if out:
        writable_folder(Path(out).parent)
        if Path(out).suffix.lower() in (".xlsx", ".parquet", ".jsonl", ".tsv", ".safetensors"):
            raise InputError(f"Predictions are written as CSV, so {out} would be misnamed.")
        if Path(out).resolve() == Path(source).resolve():
            raise InputError(f"--out would overwrite the input, {source}. Choose another name.")
    with running(method):
        rows = predicting.predict(model, source, method, std=std, **_own_settings(context, sets))
    if out:
        write_text(Path(out).expanduser(), _as_csv(rows))
    else:
        sys.stdout.buffer.write(_as_csv(rows).encode())


def _as_csv(rows: "pl.DataFrame") -> str:
    import polars as pl

    from unfading.core.text import csv_text

    columns = []
    for cells in rows:
        if not (
            cells.dtype.is_numeric() or cells.dtype in (pl.Date, pl.Datetime, pl.Time, pl.Boolean)
        ):
            texts = [None if cell is None else csv_text(str(cell)) for cell in cells.to_list()]
            cells = pl.Series(cells.name, texts, pl.String)
        columns.append(cells.alias(csv_text(cells.name)))
    return pl.DataFrame(columns).write_csv()
