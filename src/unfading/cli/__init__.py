"""The command line: parse, call the library, print. Heavy imports wait inside the commands."""

import atexit
import gc
import io
import json
import os
import signal
import sys
import warnings
from collections.abc import Callable
from typing import Annotated

import typer

from unfading import __version__
from unfading.cli import comparing, models, reports, runs, scoring, streams
from unfading.data.text import printable
from unfading.errors import InputError, UnfadingError, describe_crash
from unfading.runtime.allocator import tune_allocator

app = typer.Typer(
    help="Measure what a model forgets as it learns task after task.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
COMMANDS: tuple[Callable[..., None], ...] = (
    runs.run,
    streams.describe,
    streams.generate,
    scoring.score,
    runs.study,
    reports.report,
    reports.table,
    models.learn,
    models.predict,
    models.history,
    models.undo,
    comparing.compare,
)
for command in COMMANDS:
    app.command()(command)
app.command("list")(streams.list_all)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"unfading {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def main() -> None:
    """Exit status: 0 done, 1 a run failed, 2 bad input, 3 refused by a gate, 130 interrupted."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # A file or a pipe gets UTF-8 on every system.
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="replace")
    # Libraries make a million lasting objects as they load. Searching those for garbage, then and
    # at exit, takes a quarter of a short command.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    tune_allocator()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            app(prog_name="unfading")
    except KeyboardInterrupt:
        sys.exit(130)
    except SystemExit as leaving:
        if hasattr(leaving.__context__, "format_message"):  # a mistake in the flags, now printed
            _print_as_json(leaving.__context__.format_message(), 2)  # type: ignore[union-attr]
        raise
    except UnfadingError as error:
        _fail(str(error), 2 if isinstance(error, InputError) else 1)
    except MemoryError:
        _fail("This job needs more than the limit of this machine's memory.", 2)
    except OSError as error:
        reason = error.strerror if error.strerror else str(error)
        _fail(f"{reason}: {error.filename}" if error.filename else reason, 2)
    except Exception as error:
        if os.environ.get("UNFADING_DEBUG"):
            raise
        reason = " ".join(describe_crash(error).split())
        _fail(f"Unforeseen {reason}. Set UNFADING_DEBUG=1 to get the traceback.", 1)


def _show_warning(message: Warning | str, *details: object, **more: object) -> None:
    print(f"Warning: {printable(str(message))}", file=sys.stderr)


def _fail(message: str, status: int) -> None:
    print(f"Error: {printable(message)}", file=sys.stderr)
    _print_as_json(message, status)
    sys.exit(status)


def _print_as_json(message: str, status: int) -> None:
    if "--json" in sys.argv[1:]:
        print(json.dumps({"format": 1, "error": message, "status": status}))
