"""The commands that show or write streams: describe, generate and list."""

import json
import textwrap
import tomllib
from typing import Annotated, Any

from typer import Argument, Option

from unfading.cli import options
from unfading.cli.users_code import printing_to_stderr
from unfading.errors import InputError, some_of


@options.with_flags(*options.STREAM)
def describe(
    settings: dict[str, Any],
    stream: options.StreamName,
    seed: Annotated[
        int, Option("--seed", "--seeds", metavar="N", help="The draw, split or task order.")
    ] = 0,
    method: Annotated[
        list[str] | None,
        Option("--method", "-m", metavar="METHOD", help="Also show this method's settings here."),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Show a stream's tasks, their sizes, and how the input was read."""
    from unfading.report.terminal import say_warnings
    from unfading.streams.registry import load
    from unfading.study.jobs import describe_method

    settings = {"seed": seed} | settings
    loaded = load(stream, **settings)
    about = loaded.describe()
    if method:
        with printing_to_stderr():
            about["methods"] = [describe_method(each, loaded) for each in method]
    if as_json:
        print(json.dumps({"format": 1, **about}))
    else:
        _show_stream(about)
        for each in about.get("methods", ()):
            _show_method(each)
    say_warnings(about["warnings"])
    for each in about.get("methods", ()):
        say_warnings(each["warnings"])


def _show_method(about: dict[str, Any]) -> None:
    from unfading.report.terminal import say, show_table
    from unfading.settings.base import spell_value

    say(about["method"], style="bold")
    rows = [
        [key, spell_value(each["value"]), each["source"]] for key, each in about["settings"].items()
    ]
    show_table(["setting", "value", "from"], rows, names=3)


def _show_stream(about: dict[str, Any]) -> None:
    from unfading.data.text import count
    from unfading.report.terminal import say, show_table

    read = dict(about["read"])
    shape = " x ".join(map(str, about["input_shape"]))
    kind = {"numbers": "regression", "class": "one class a row", "labels": "labels"}[about["kind"]]
    say(
        f"{about['stream']}: {count(len(about['tasks']), 'task')}, {kind}, {shape} inputs",
        style="bold",
    )
    for file in read.pop("files", []):
        details = (
            f"{key.replace('_', ' ')} {value!r}" for key, value in file.items() if key != "name"
        )
        say(f"{file['name']}: {', '.join(details)}")
    inputs = read.pop("inputs", [])
    for key, value in (read | read.pop("conventions", {})).items():
        if value not in (None, [], {}) and key != "conventions":
            say(
                f"{key.replace('_', ' ')}: "
                f"{some_of(value, 20) if isinstance(value, list) else value}"
            )
    say()
    if inputs:
        plain_kinds = {"text": "category"}  # to users, text means the free text of --text
        show_table(
            ["input", "read as", "missing"],
            [
                [c["name"], plain_kinds.get(c["kind"], c["kind"]), f"{c['missing']:,}"]
                for c in inputs
            ],
            2,
        )
    sizes = ("train_rows", "test_rows", "test_rows_so_far")
    header = ["task", *(key.replace("_", " ") for key in sizes)]
    rows = [[task["name"], *(f"{task[key]:,}" for key in sizes)] for task in about["tasks"]]
    if about["kind"] != "numbers":
        header.append("classes")
        for row, task in zip(rows, about["tasks"], strict=True):
            row.append(some_of(task["classes"]))
    show_table(header, rows)


@options.with_flags("data")
def generate(
    settings: dict[str, Any],
    stream: Annotated[str, Argument(metavar="STREAM", help="ten-part, or a stream of labels.")],
    out: Annotated[str, Option(metavar="DIR", help="The folder of the data set.")],
    seeds: Annotated[str, Option(metavar="0-4", help="The seeds: 7, 0-4 or 0,3.")] = "0-4",
) -> None:
    """Write ten-part's data, or for a stream of labels each task's rows and what to predict."""
    from unfading.report.terminal import say
    from unfading.scoring.benchmark import write_rows
    from unfading.settings.base import parse_seeds
    from unfading.streams.registry import BENCHMARKS, open_source, split_for

    if "seed" in settings:
        raise InputError("generate writes a folder for each seed. Choose them with --seeds.")
    benchmark = BENCHMARKS.get(stream)
    if benchmark and benchmark.write:
        say(f"Wrote {benchmark.write(out, parse_seeds(seeds), **settings)}")
        return
    split = settings.pop("split", "test")
    build = open_source(stream, **settings)
    for seed in parse_seeds(seeds):
        say(f"Wrote {write_rows(split_for(split, build(seed)), out)}")


def list_all(as_json: options.Json = False) -> None:
    """List the streams, methods and studies, with their settings."""
    from unfading.report.terminal import say

    listing = _listing()
    if as_json:
        print(json.dumps({"format": 1, **listing}))
        return
    titles = {
        "streams": "Streams (settings go in --set)",
        "methods": "Methods (settings go after a colon: -m replay:keep=64)",
        "metrics": "Metrics (--metric NAME, or --metric file.py::function)",
        "studies": "Studies (unfading study NAME)",
        "recipes": "Recipes (every gradient method also takes these; a stream sets their defaults)",
    }
    for part, title in titles.items():
        say(title, style="bold")
        for name, entry in listing[part].items():
            say(f"  {name}: {entry['summary']}".rstrip(": "))
            if settings := " ".join(
                _spelled(key, value) for key, value in entry["settings"].items()
            ):
                say(
                    textwrap.fill(
                        settings,
                        96,
                        initial_indent=" " * 6,
                        subsequent_indent=" " * 6,
                        break_on_hyphens=False,
                    ),
                    style="dim",
                )
        say()


def _spelled(key: str, value: Any) -> str:
    from unfading.settings.base import spell

    return key if value is None else spell({key: value})


def _listing() -> dict[str, dict[str, Any]]:
    from unfading.learners.registry import ALIASES, METHODS, method_class
    from unfading.metrics.built_in import BUILT_IN, built_in
    from unfading.networks.recipes import Recipe
    from unfading.settings.base import plain
    from unfading.streams.image_folders import FolderSettings
    from unfading.streams.presets import all_presets
    from unfading.streams.registry import BENCHMARKS
    from unfading.streams.tables import TableSettings
    from unfading.study.config import shipped_studies

    def entry(summary: str, settings: dict[str, Any]) -> dict[str, Any]:
        return {"summary": summary, "settings": plain(settings)}

    streams = {
        name: entry(each.summary, each.settings().as_json()) for name, each in BENCHMARKS.items()
    }
    streams["a table"] = entry(
        "A file, or a folder with one file a task.", TableSettings().as_json()
    )
    streams["image folders"] = entry("One folder a class.", FolderSettings().as_json())
    methods = {}
    for name in METHODS:
        method = method_class(name)
        own = {k: v for k, v in method.Settings() if k not in Recipe.model_fields}
        notes = [f"Also called {alias}." for alias, meant in ALIASES.items() if meant == name]
        if len(method.targets) == 1:
            notes.append(f"For {method.targets[0]} only.")
        methods[name] = entry(" ".join([method.__doc__.splitlines()[0], *notes]), own)
    metrics = {name: entry(metric.definition, {}) for name, metric in BUILT_IN.items()}
    metrics["recall:CLASS"] = entry(built_in("recall:CLASS").definition, {})
    recipes = {}
    for name, preset in all_presets().items():
        recipes[name] = entry("", preset.recipe if preset.recipe else Recipe().as_json())
    studies = {
        name: entry(tomllib.loads(path.read_text(encoding="utf-8"))["title"], {})
        for name, path in shipped_studies().items()
    }
    return {
        "streams": streams,
        "methods": methods,
        "metrics": metrics,
        "studies": studies,
        "recipes": recipes,
    }
