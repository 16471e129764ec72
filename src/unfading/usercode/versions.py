"""Which version of a user's code an object runs, wherever that code lives.

Unlike `identity`, this leaves out all that changes while a program runs, such as a list of losses.
So the runs that one script makes in a loop have one version.
"""

import dis
import gc
import inspect
import sys
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from unfading.contract import Learner
from unfading.state.hashing import fingerprint
from unfading.usercode.identity import identity, lives_in_a_file
from unfading.usercode.loading import files_of_module, helpers_elsewhere, is_installed, source_files


def method_version(learner: Learner) -> str:
    """Of a learner's classes, and of the functions, networks and estimators that it was given."""
    network = getattr(learner.settings, "network", "")
    is_reference = isinstance(network, str) and "::" in network
    files = source_files(network).values() if is_reference else ()
    template = getattr(learner, "template", None)
    return fingerprint(code_version(*learner.method_classes(), learner.given, template), *files)


def code_version(*roots: object) -> str:
    """Of all the user's code that these objects lead to. Libraries and Unfading are left out.

    It covers both the files and the code that is loaded, which in a notebook may be older.
    """
    parts: set[str] = set()
    modules: set[tuple[str, str]] = set()  # each file with its package
    seen: dict[int, object] = {}  # it holds each object, so that no id is used twice
    waiting = list(roots)
    while waiting:
        thing = waiting.pop()
        if id(thing) in seen or _is_constant(thing):
            continue
        seen[id(thing)] = thing
        if not isinstance(thing, ModuleType | type | FunctionType):
            waiting += gc.get_referents(thing)
            continue
        names = _module_names(thing)
        if isinstance(thing, FunctionType):  # a library's decorator may hide the user's function
            waiting.append(getattr(thing, "__wrapped__", None))
        if not _is_users(names):
            continue
        if names["__name__"] != "__main__":
            modules.add((names["__file__"], names.get("__package__") or ""))
        own, others = _definition(thing)
        parts.update(own)
        waiting += others
    files = (each for file, package in modules for each in files_of_module(Path(file), package))
    return fingerprint(sorted(parts | set(map(fingerprint, files))))


def _is_constant(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_constant, value))
    return value is None or isinstance(value, str | bytes | int | float | complex)


def _module_names(thing: ModuleType | type | FunctionType) -> dict[str, Any]:
    """The globals of the module that defines it. Two users' modules may have had one name."""
    if isinstance(thing, ModuleType):
        return vars(thing)
    if isinstance(thing, FunctionType):
        return thing.__globals__
    for member in vars(thing).values():
        if inspect.isfunction(member) and member.__globals__.get("__name__") == thing.__module__:
            return member.__globals__
    return getattr(sys.modules.get(thing.__module__), "__dict__", {})


def _is_users(names: dict[str, Any]) -> bool:
    name, file = names.get("__name__", ""), Path(names.get("__file__") or "")
    if name.partition(".")[0] == "unfading":
        return False
    return name == "__main__" or (
        file.suffix == ".py" and file.is_file() and not is_installed(file)
    )


def _definition(thing: ModuleType | type | FunctionType) -> tuple[list[str], list[Any]]:
    """Fingerprints of its own code, and the objects that it leads to."""
    if isinstance(thing, ModuleType):
        return [], [each for each in vars(thing).values() if isinstance(each, type | FunctionType)]
    if isinstance(thing, type):
        members = vars(thing).items()
        held = {name: each for name, each in members if callable(each) or name[:2] != "__"}
        own, others = [], [*thing.__bases__, *held.values()]
    else:
        held = _values_used_by(thing)
        own, others = [identity(thing.__code__), *_imported_files(thing)], list(held.values())
    if not lives_in_a_file(thing):  # or the file holds these values
        own.append(identity({name: each for name, each in held.items() if _is_constant(each)}))
    return own, others


def _imported_files(function: FunctionType) -> list[str]:
    """Of the imports in its body."""
    lines, module = [], ""
    for step in _steps(function.__code__):
        if step.opname == "IMPORT_NAME" and (module := step.argval):
            lines.append(f"import {module}")
        elif step.opname == "IMPORT_FROM" and module:
            lines.append(f"import {module}.{step.argval}")
    files = helpers_elsewhere({"": "\n".join(lines).encode()}) if lines else []
    return [fingerprint(file) for file in files]


def _values_used_by(function: FunctionType) -> dict[str, Any]:
    """Its globals, its defaults and what it closes over."""
    steps = _steps(function.__code__)
    names = [each.argval for each in steps if each.opname in ("LOAD_GLOBAL", "LOAD_NAME")]
    values = {name: function.__globals__.get(name) for name in names}
    values |= {f"default {i}": value for i, value in enumerate(function.__defaults__ or ())}
    values |= {f"default {name}": value for name, value in (function.__kwdefaults__ or {}).items()}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        values[name] = next(iter(gc.get_referents(cell)), None)  # a cell may be empty
    return values


def _steps(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _steps(inner)
