"""Options that several commands share."""

from typing import Annotated, Any

from typer import Argument, Option

from unfading.errors import InputError


def _text(help: str, metavar: str, *names: str) -> Any:
    return Option(*names, help=help, metavar=metavar, show_default=False)


StreamName = Annotated[
    str,
    Argument(
        metavar="STREAM",
        help="A name from `unfading list`, or the path of your data, or file.py::function.",
    ),
]
Set = Annotated[
    list[str] | None, _text("A setting of the data; see `unfading list`.", "KEY=VALUE", "--set")
]
Json = Annotated[bool, Option("--json", help="Print JSON and nothing else.")]
Out = Annotated[str | None, _text("Where results go. Default: results/NAME.", "DIR")]
Jobs = Annotated[int | None, _text("Local worker processes. Default: one a core.", "N")]
NoReport = Annotated[bool, Option("--no-report", help="Do not write report.html.")]
Fresh = Annotated[bool, Option("--fresh", help="Run again what is already stored.")]
SaveModels = Annotated[
    bool, Option("--save-models", help="Write each run's final learner to DIR/models.")
]
Log = Annotated[str | None, _text("Write losses and scores to DIR/logs.", "tensorboard")]
Baseline = Annotated[
    str | None, _text("Compare each method with this one, not all pairs.", "METHOD")
]

Rank = Annotated[
    str | None, _text("What ranks and compares the methods, such as next. Default: acc.", "METRIC")
]
Data = Annotated[str | None, _text("Where the benchmark's images are.", "PATH")]
Backbone = Annotated[
    str | None, _text("Fixed features: patches, or a Hugging Face model of images or text.", "NAME")
]
Target = Annotated[list[str] | None, _text("The column to predict.", "COL")]
Task = Annotated[
    str | None,
    _text(
        "The column of tasks. Dates take :year, :quarter, :month, :week or :day.", "COL[:PERIOD]"
    ),
]
Test = Annotated[str | None, _text("Test rows. Default: a fifth of each task.", "PATH")]
Features = Annotated[list[str] | None, _text("The input columns. Default: all the others.", "A,B")]
Drop = Annotated[list[str] | None, _text("Columns to leave out.", "A,B")]
Categories = Annotated[list[str] | None, _text("Inputs to read as categories, not numbers.", "A,B")]
Text = Annotated[list[str] | None, _text("Free text, for a sentence model as --backbone.", "A,B")]
Kind = Annotated[str | None, _text("Default: by the target's values.", "regression|classification")]
Hierarchy = Annotated[
    str | None, _text("The classes' parents: JSON, or a child,parent table.", "FILE")
]
Holdout = Annotated[
    str | None, _text("Which rows to hold out. Use last for time series.", "random|last")
]
Missing = Annotated[list[str] | None, _text("A value that marks a gap, such as -200.", "VALUE")]
Dates = Annotated[
    str | None, _text("Settles dates such as 03/04/2024.", "day-first|month-first|year-first")
]
Decimal = Annotated[str | None, _text("Settles numbers such as 1,234.", "point|comma")]
Sheet = Annotated[str | None, _text("The sheet of a workbook.", "NAME")]

DATA_FLAGS = (
    "data", "backbone", "target", "task", "test", "features", "drop", "categories", "kind",
    "hierarchy", "holdout", "missing", "dates", "decimal", "sheet",
    "y_true", "y_pred", "gold", "pred", "stage", "task_id", "id", "text", "by",
)  # fmt: skip


def data_settings(flags: dict[str, Any], sets: list[str] | None) -> dict[str, Any]:
    """Each data flag is short for the `--set` of the same name."""
    from unfading.core.settings import parse_settings

    settings = {key: flags[key] for key in DATA_FLAGS if flags.get(key)}
    settings = {
        key: (value[0] if len(value) == 1 else list(value))
        if isinstance(value, list | tuple)
        else value
        for key, value in settings.items()
    }
    for key, value in (pair for text in sets or () for pair in parse_settings(text).items()):
        if key in flags and key in (
            "model",
            "method",
            "max_drop",
            "std",
            "stream",
            "source",
            "rename",
            "undo_steps",
            "refuse_unusual",
            "probabilities",
            "old",
            "new",
        ):
            raise InputError(f"'{key}' is no setting of the data. See --help for its own flag.")
        if key in settings:
            raise InputError(f"The setting '{key}' is given twice.")
        settings[key] = value
    return settings
