"""Programs written against a release must keep working, so nothing here may disappear."""

import inspect
from importlib import import_module

import pytest
import typer

from helpers import ROOT
from unfading.cli import app
from unfading.cli.streams import _listing
from unfading.scoring.scoring import ScoreSettings
from unfading.updating.batches import BatchSettings

PACKAGES = ["unfading", *(f"unfading.{m}" for m in ("streams", "learners", "metrics", "figures"))]
PINNED = ROOT / "tests/public_surface.txt"


def arguments(name, function):
    yield name
    for i, each in enumerate(inspect.signature(function).parameters.values()):
        position = f"{i}:" if each.kind <= each.POSITIONAL_OR_KEYWORD else ""
        is_plain = isinstance(each.default, str | int | float | None)
        yield f"{name}({position}{each.name}{f'={each.default!r}' if is_plain else ''})"


def methods_of(thing):
    """The public ones, with those that it inherits from a class of ours."""
    if not inspect.isclass(thing):
        return
    for key in dir(thing):
        member = inspect.getattr_static(thing, key)
        is_public = inspect.isfunction(member) and not key.startswith("_")
        if is_public and member.__module__.startswith("unfading"):
            yield key, member


def surface():
    for package in PACKAGES:
        for name in import_module(package).__all__:
            thing, name = getattr(import_module(package), name), f"{package}.{name}"
            has_signature = callable(thing) and not name.endswith("Error")
            yield from (
                arguments(name, thing.__init__ if inspect.isclass(thing) else thing)
                if has_signature
                else [name]
            )
            if package == "unfading" or name.endswith(("GradientLearner", "Ridge")):
                for key, member in methods_of(thing):
                    yield from arguments(f"{name}.{key}", member)
    for name, command in typer.main.get_command(app).commands.items():
        yield from (f"unfading {name} {flag}" for each in command.params for flag in each.opts)
    for part, entries in _listing().items():
        for name, entry in entries.items():
            yield from (f"{part} {name} {key}".strip() for key in ("", *entry["settings"]))
    for command, settings in (("score", ScoreSettings), ("learn", BatchSettings)):
        yield from (f"{command} setting {key}" for key in settings.model_fields)


def test_the_public_surface_is_as_pinned():
    now, pinned = set(surface()), set(PINNED.read_text().splitlines())
    assert not pinned - now, "these were public, and are gone"
    if now - pinned:
        pytest.fail(f"Add to {PINNED.name}:\n" + "\n".join(sorted(now - pinned)))
