"""Options that several commands share. A flag means the same on every command that has it."""

import inspect
from collections.abc import Callable
from dataclasses import fields
from functools import wraps
from typing import Annotated, Any

from typer import Argument, Option

from unfading.errors import InputError
from unfading.settings.run_options import RunOptions


def _text(help: str, metavar: str, *names: str) -> Any:
    return Annotated[str | None, Option(*names, help=help, metavar=metavar, show_default=False)]


def _texts(help: str, metavar: str, *names: str) -> Any:
    """A flag that may be repeated."""
    option = Option(*names, help=help, metavar=metavar, show_default=False)
    return Annotated[list[str] | None, option]


StreamName = Annotated[
    str,
    Argument(
        metavar="STREAM",
        help="A name from `unfading list`, or the path of your data, or file.py::function.",
    ),
]
Json = Annotated[bool, Option("--json", help="Print JSON and nothing else.")]
Out = Annotated[str | None, Option(metavar="DIR", help="Where results go. Default: results/NAME.")]
NoReport = Annotated[bool, Option("--no-report", help="Do not write report.html.")]
EveryRun = Annotated[
    bool, Option("--all", help="Every run stored in the folder, not only the last command's.")
]
Baseline = Annotated[
    str | None, Option(metavar="METHOD", help="Compare each method with this one, not all pairs.")
]
Rank = Annotated[
    str | None,
    Option(
        metavar="METRIC", help="What ranks the methods, such as next. Default: --metric, or acc."
    ),
]
Metric = Annotated[
    list[str] | None,
    Option(
        metavar="NAME",
        help="Such as wape, auc or file.py::function. Repeat it for several. "
        "Rankings and gates use the first one.",
    ),
]

# Each is short for the `--set` of the same name.
DATA_FLAGS = {
    "data": _text("The folder or file that holds a benchmark's data.", "PATH"),
    "backbone": _text(
        "Fixed features: patches, or a Hugging Face model of images or text.", "NAME"
    ),
    "target": _texts("The column of true values.", "COL"),
    "task": _text(
        "The column of tasks. A date takes :year, :quarter, :month, :week or :day. For images "
        "in TASK/CLASS/FILE, give `folder`.",
        "COL[:PERIOD]",
    ),
    "test": _text("The test rows. Default: a fifth of each task.", "PATH"),
    "features": _texts("The input columns. Default: all the others.", "A,B"),
    "drop": _texts("Columns to leave out.", "A,B"),
    "categories": _texts("Inputs to read as categories, not numbers.", "A,B"),
    "text": _texts("Columns of free text. --set text_prefix=... goes before each text.", "A,B"),
    "kind": _text("How to read the target. Default: by its values.", "regression|classification"),
    "hierarchy": _text("The classes' parents: JSON, or a child,parent table.", "FILE"),
    "holdout": _text(
        "Which rows to hold out. Default: random, or last where tasks are periods.", "random|last"
    ),
    "missing": _texts("A value that marks a gap, such as -200.", "VALUE"),
    "dates": _text("How to read dates such as 03/04/2024.", "day-first|month-first|year-first"),
    "decimal": _text("How to read numbers such as 1,234.", "point|comma"),
    "sheet": _text("The sheet of a workbook.", "NAME"),
    "pred": _text("The column of predictions. Default: prediction, y_pred or pred.", "COL"),
    "id": _text("The column that names each row. Default: id.", "COL"),
    "stage": _text("The column of the task learned last, from 0, or -1 before any.", "COL"),
    "task_id": _text("The column of each row's task, from 0.", "COL"),
    "by": _texts("Also compare each value of this column. Repeat it for several.", "COL[:PERIOD]"),
}
DIALECT = ("missing", "dates", "decimal", "sheet")
READING = ("kind", *DIALECT)
COLUMNS = ("target", "features", "drop", "categories", "text", "backbone", "hierarchy", "holdout")
STREAM = ("data", "task", "test", *COLUMNS, *READING)
PREDICTIONS = ("target", "pred", "id", "hierarchy", *READING)
_SET = _texts("A setting of the data; see `unfading list`.", "KEY=VALUE", "--set")

Command = Callable[..., None]


def with_flags(*data_flags: str, run_options: str = "") -> Callable[[Command], Command]:
    """Adds flags to a command, and hands them to it whole.

    Its argument `settings` gets the data flags and `--set`. Its argument `options` gets those of
    RunOptions that the command named by `run_options` offers.
    """
    added: dict[str, tuple[Any, Any]] = {name: (DATA_FLAGS[name], None) for name in data_flags}
    if data_flags:
        added["sets"] = _SET, None
    offered = [each for each in fields(RunOptions) if each.name in RunOptions.names(run_options)]
    for each in offered:
        about = each.metadata
        flag = about["flag"] if about["flag"] else "--" + each.name.replace("_", "-")
        kind = list[str] | None if each.type is Any else each.type
        option = Option(flag, help=about["help"], metavar=about["metavar"])
        added[each.name] = Annotated[kind, option], each.default

    def decorate(command: Command) -> Command:
        declared = inspect.signature(command).parameters
        own = [each for each in declared.values() if each.name not in ("settings", "options")]
        keyword = inspect.Parameter.KEYWORD_ONLY
        more = [
            inspect.Parameter(n, keyword, default=d, annotation=a) for n, (a, d) in added.items()
        ]

        @wraps(command)
        def call(**given: Any) -> None:
            if data_flags:
                flags = {name: given.pop(name) for name in data_flags}
                reserved = [each.name for each in own if each.name != "seed"]
                given["settings"] = _data_settings(flags, given.pop("sets"), reserved)
            if offered:
                given["options"] = {each.name: given.pop(each.name) for each in offered}
            command(**given)

        parameters = [each.replace(kind=keyword) for each in own] + more
        call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        call.__annotations__ = {each.name: each.annotation for each in parameters}
        return call

    return decorate


def _data_settings(
    flags: dict[str, Any], sets: list[str] | None, reserved: list[str]
) -> dict[str, Any]:
    from unfading.settings.base import parse_settings

    settings = {}
    for key, value in flags.items():
        if isinstance(value, list | tuple) and value:
            settings[key] = value[0] if len(value) == 1 else list(value)
        elif value:
            settings[key] = value
    for text in sets or ():
        for key, value in parse_settings(text).items():
            if key in reserved:
                raise InputError(f"'{key}' is no setting of the data. See --help for its own flag.")
            if key in settings:
                raise InputError(f"The setting '{key}' is given twice.")
            settings[key] = value
    return settings
