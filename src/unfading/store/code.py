"""Fingerprints of the code that a result depends on."""

import inspect
from functools import cache
from pathlib import Path

from unfading.contract import Learner
from unfading.hashing import fingerprint
from unfading.usercode import source_files

# These cannot change a score.
PRESENTATION = ("cli", "report")


@cache
def own_code() -> str:
    package = Path(__file__).parents[1]
    files = [
        p for p in package.rglob("*.py") if p.relative_to(package).parts[0] not in PRESENTATION
    ]
    return fingerprint(*(path.read_bytes() for path in sorted(files)))


def users_code(learner: Learner) -> str:
    """Of a learner's own classes and network, and of the files beside them that they import."""
    network = getattr(learner.settings, "network", "")
    kinds: list[object] = [*type(learner).__mro__, type(getattr(learner, "template", None))]
    kinds.append(
        network if inspect.isroutine(network) or inspect.isclass(network) else type(network)
    )
    parts = [part for kind in kinds for part in _source_of(kind)]
    if isinstance(network, str) and "::" in network:
        parts += source_files(network).values()
    return fingerprint(*parts)


def _source_of(thing: object) -> list[bytes]:
    module = inspect.getmodule(thing)
    name = getattr(module, "__name__", "")
    if name.partition(".")[0] in ("unfading", "builtins"):
        return []
    file = Path(getattr(module, "__file__", None) or "")
    if file.is_file() and name != "__main__":
        is_importable = getattr(module, "__spec__", None) is not None
        return list(source_files(f"{name if is_importable else file}::").values())
    # A script or a notebook holds much else, so only the definition itself counts.
    members = vars(thing).values() if inspect.isclass(thing) else [thing]
    return [_compiled(each.__code__) for each in members if hasattr(each, "__code__")]


def _compiled(code: object) -> bytes:
    if isinstance(code, frozenset):
        return repr(sorted(map(repr, code))).encode()
    if not inspect.iscode(code):
        return repr(code).encode()
    return code.co_code + repr(code.co_names).encode() + b"".join(map(_compiled, code.co_consts))
