"""The commands for a user's own model: learn, predict, history and undo."""

import json
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from unfading.cli import options
from unfading.cli.comparing import show_changes
from unfading.cli.users_code import running
from unfading.errors import InputError, some_of

if TYPE_CHECKING:
    from unfading.updating.outcome import Update

ModelFolder = Annotated[str, Argument(metavar="MODEL", help="The model's folder.")]
Data = Annotated[str, Argument(metavar="DATA", help="A table, or a folder of images.")]

Rename = Annotated[
    list[str] | None,
    Option(metavar="OLD=NEW", help="The model's column or class OLD is called NEW in DATA."),
]


@options.with_flags(*options.COLUMNS, *options.READING)
def learn(
    settings: dict[str, Any],
    model: ModelFolder,
    source: Annotated[
        list[str],
        Argument(metavar="DATA...", help="Tables or folders of images, one batch each, in order."),
    ],
    method: Annotated[
        str | None,
        Option(
            "--method",
            "-m",
            metavar="METHOD",
            help="Default: ridge, or unmix for images and hierarchies.",
        ),
    ] = None,
    max_drop: Annotated[
        float | None,
        Option(
            metavar="X",
            help="Refuse an update that makes earlier batches significantly worse, by more than X. "
            "The model remembers it, and inf lifts it.",
        ),
    ] = None,
    metric: options.Metric = None,
    fresh: Annotated[
        bool, Option("--fresh", help="Build the model again from DATA alone, with its settings.")
    ] = False,
    no_holdout: Annotated[
        bool, Option("--no-holdout", help="Learn every row, and store none.")
    ] = False,
    refuse_unusual: Annotated[
        bool | None,
        Option(
            "--refuse-unusual/--no-refuse-unusual",
            help="Refuse a broken batch, such as one in other units. Default: on.",
            show_default=False,
        ),
    ] = None,
    accept: Annotated[
        bool, Option("--accept", help="Learn this command's batches even if a gate refuses them.")
    ] = False,
    rename: Rename = None,
    undo_steps: Annotated[
        int | None, Option(metavar="N", help="How many earlier models to keep. Default: 3.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Create a model from a batch of data, or update it and show what it lost."""
    from unfading.report.terminal import say, say_warnings
    from unfading.updating import learning

    settings = _with_renaming(settings, rename)
    if no_holdout:
        settings["no_holdout"] = True
    settings |= {"max_drop": max_drop, "refuse_unusual": refuse_unusual, "undo_steps": undo_steps}
    with running(method):
        update = learning.learn(
            model, source, method, metric=metric, fresh=fresh, accept=accept, **settings
        )
    if as_json:
        print(json.dumps({"format": 1, **vars(update)}, allow_nan=False))
    elif update.batches:
        _show_update(update)
    say(update.message, error=as_json or update.status == "refused")
    say_warnings(update.warnings)
    if update.status == "refused":
        raise typer.Exit(3)


def _with_renaming(settings: dict[str, Any], rename: list[str] | None) -> dict[str, Any]:
    if "data" in settings:
        raise InputError("The data is the command's second argument, not a setting.")
    pairs = [each.split("=") for each in rename or ()]
    if any(len(pair) != 2 for pair in pairs) or len(dict(pairs)) < len(pairs):
        raise InputError("Write --rename OLD=NEW, with one = and each OLD once.")
    return settings | {"rename": dict(pairs)}


def _show_update(update: "Update") -> None:
    from unfading.report.findings import number
    from unfading.report.terminal import say, show_table

    score = update.title
    rows = [
        [
            batch["name"],
            f"{batch['scored_rows']:,}",
            number(batch["before"]),
            number(batch["after"]),
            " to ".join(map(number, batch["interval"])) if batch["interval"] else "n/a",
            number(None if batch["drop"] is None else max(batch["drop"], 0)),
        ]
        for batch in update.batches
    ]
    show_table(
        ["batch", "rows scored", f"{score} before", "after", "95% interval", "worse than best by"],
        rows,
    )
    for name, value in update.batches[-1].get("metrics", {}).items():
        say(f"On the held-out rows of {update.batches[-1]['name']}, {name} is {number(value)}.")
    if update.classes:
        show_changes(update.classes)
    if update.on_arrival is not None and update.status != "refused":
        name, arrival = update.batches[-1]["name"], number(update.on_arrival)
        say(f"Before learning {name}, the model's {score} on all its rows was {arrival}.")
    say("The table's scores are on each batch's held-out rows.")


@options.with_flags(*options.DIALECT)
def predict(
    settings: dict[str, Any],
    model: ModelFolder,
    source: Data,
    out: Annotated[
        str | None,
        Option(metavar="FILE", help="A .csv, .parquet or .jsonl file. Default: standard output."),
    ] = None,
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
    probabilities: Annotated[
        bool, Option("--probabilities", help="Add each class's probability.")
    ] = False,
    rename: Rename = None,
) -> None:
    """Write the rows of DATA, in order, with a prediction column."""
    from unfading.cli.output import check_rows_target, write_rows
    from unfading.updating import predicting

    check_rows_target("--out", out, source, method)
    settings = _with_renaming(settings, rename)
    with running(method):
        rows = predicting.predict(
            model, source, method, std=std, probabilities=probabilities, **settings
        )
    write_rows(rows, out)


def history(model: ModelFolder, as_json: options.Json = False) -> None:
    """List the batches that a model has learned, with their scores."""
    from unfading.data.text import count
    from unfading.metrics.built_in import built_in, is_built_in
    from unfading.report.findings import number
    from unfading.report.terminal import say, show_table
    from unfading.settings.base import spell
    from unfading.updating.history import history

    found = history(model)
    if as_json:
        print(json.dumps({"format": 1, **found}))
        return
    title = built_in(found["metric"]).title if is_built_in(found["metric"]) else found["metric"]
    scores = ("on_arrival", "when_learned", "now", "best")
    rows = [
        [
            batch["name"],
            batch["learned_at"][:16].replace("T", " ") if batch["learned_at"] else "n/a",
            f"{batch['learned_rows']:,}",
            *(number(batch[key]) for key in scores),
        ]
        for batch in found["batches"]
    ]
    show_table(["batch", "learned (UTC)", "rows", *(key.replace("_", " ") for key in scores)], rows)
    say(
        f"The scores are {title}, and the method is {found['method']}. On arrival is the score on "
        "a whole batch before it was learned. The other columns use its held-out rows. "
        "`unfading undo` can take back "
        f"{count(found['undo_steps'], 'command')}."
    )
    limit = "no --max-drop" if found["max_drop"] is None else f"--max-drop {found['max_drop']:g}"
    broken = "refuses" if found["refuse_unusual"] else "takes"
    say(f"The model has {limit}, and {broken} broken batches.")
    if found["method_settings"]:
        settings = [spell({name: value}) for name, value in found["method_settings"].items()]
        say(f"The method's stored settings are {', '.join(settings)}.")


def undo(
    model: ModelFolder,
    steps: Annotated[int, Option(metavar="N", help="How many commands to take back.")] = 1,
    as_json: options.Json = False,
) -> None:
    """Put a model back as it was before the last `learn`."""
    from unfading.report.terminal import say
    from unfading.updating.history import undo

    undone = undo(model, steps)
    if as_json:
        print(json.dumps({"format": 1, "undone": undone}))
    else:
        say(f"The model is as it was before {some_of(undone)}.")
