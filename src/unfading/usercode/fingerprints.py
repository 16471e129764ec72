"""Fingerprints of the code that a result depends on."""

import inspect
from functools import cache
from pathlib import Path

from unfading.contract import Learner
from unfading.settings.presets import HUGGING_FACE
from unfading.state.hashing import fingerprint
from unfading.usercode.identity import compiled_methods, identity, lives_in_a_file
from unfading.usercode.loading import helpers_elsewhere, source_files

# These cannot change a score.
PRESENTATION = ("cli", "report", "figures.py")


@cache
def own_code() -> str:
    """For a result's provenance, and to see that a remote worker has the same code."""
    package = Path(__file__).parents[1]
    files = [
        p for p in package.rglob("*.py") if p.relative_to(package).parts[0] not in PRESENTATION
    ]
    return fingerprint(*(path.read_bytes() for path in sorted(files)))


def users_code(learner: Learner) -> str:
    """Of a learner's own classes and network, and of the files beside them that they import."""
    network = getattr(learner.settings, "network", "")
    classes = dict.fromkeys(each for method in learner.method_classes() for each in method.__mro__)
    kinds: list[object] = [*classes, type(getattr(learner, "template", None))]
    kinds.append(
        network if inspect.isroutine(network) or inspect.isclass(network) else type(network)
    )
    parts = [part for kind in kinds for part in _source_of(kind)]
    if isinstance(network, str) and "::" in network:
        parts += source_files(network).values()
    if isinstance(network, str) and network.startswith(HUGGING_FACE):
        parts.append(folder_listing(network.removeprefix(HUGGING_FACE)))
    return fingerprint(*parts)


def folder_listing(name: str) -> bytes:
    """A local model's files by name, size and time. Reading them would take too long."""
    files = sorted(path for path in Path(name).glob("*") if path.is_file())
    return repr([(f.name, f.stat().st_size, f.stat().st_mtime_ns) for f in files]).encode()


def code_of(function: object) -> str:
    """Of a user's function, with what it closes over and the files that it imports."""
    return fingerprint(identity(function), *_source_of(function))


def _source_of(thing: object) -> list[bytes]:
    module = inspect.getmodule(thing)
    name = getattr(module, "__name__", "")
    if name.partition(".")[0] in ("unfading", "builtins"):
        return []
    file = Path(getattr(module, "__file__", None) or "")
    if not (file.is_file() and lives_in_a_file(thing)):
        return [identity(thing).encode()]
    is_importable = getattr(module, "__spec__", None) is not None
    loaded = [compiled_methods(thing).encode()] if inspect.isclass(thing) else []
    files = source_files(f"{name if is_importable else file}::")
    elsewhere = [] if "site-packages" in file.parts else helpers_elsewhere(files)
    return [*files.values(), *elsewhere, *loaded]
