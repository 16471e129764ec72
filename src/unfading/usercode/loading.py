"""Loading `file.py::Name` and `package.module::Name`."""

import importlib
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any

from unfading.errors import InputError, unknown_name
from unfading.runtime.files import user_path
from unfading.state.hashing import fingerprint

_helpers: list[str] = []  # the modules that the last file imported from beside it


def load_object(reference: str) -> Any:
    source, _, name = reference.rpartition("::")
    if not source or not name:
        raise InputError(f"Cannot read '{reference}': write file.py::Name or module::Name.")
    try:
        module = _load_file(Path(source)) if source.endswith(".py") else _load_module(source)
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"Cannot load {source}: {type(error).__name__}: {error}") from error
    if not hasattr(module, name):
        offered = [key for key, value in vars(module).items() if callable(value)]
        raise unknown_name("class", name, offered, f" in {source}")
    return getattr(module, name)


def _load_module(name: str) -> ModuleType:
    # A console script, unlike `python -m`, does not search the current folder.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    return importlib.import_module(name)


def _load_file(path: Path) -> ModuleType:
    path = user_path(path)
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    files = source_files(f"{path}::")
    name = f"{path.stem.replace('.', '_')}_{fingerprint(*files.values())[:8]}"
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path.resolve())
        try:
            with _own_helpers(path.resolve().parent):
                # Compiled from the bytes that were hashed: cached bytecode can lag a quick edit.
                exec(compile(files[path.name], module.__file__, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


@contextmanager
def _own_helpers(folder: Path) -> Iterator[None]:
    """A file gets the current helpers beside it, and not another file's of the same name."""
    while _helpers:
        sys.modules.pop(_helpers.pop(), None)
    importlib.invalidate_caches()
    before, wrote_bytecode = set(sys.modules), sys.dont_write_bytecode
    sys.path.insert(0, str(folder))
    sys.dont_write_bytecode = True
    try:
        yield
    finally:
        sys.dont_write_bytecode = wrote_bytecode
        for name in set(sys.modules) - before:
            top = folder / name.partition(".")[0]
            file = Path(getattr(sys.modules[name], "__dict__", {}).get("__file__") or "")
            if file == top.with_suffix(".py") or top in file.parents:
                _helpers.append(name)


def source_files(reference: str) -> dict[str, bytes]:
    """The file behind a reference, and the files beside it that it imports, directly or not."""
    source = reference.rpartition("::")[0]
    if source.endswith(".py"):
        root, first = user_path(source).parent, user_path(source)
    else:
        first = Path(_load_module(source).__file__ or "")
        root = first.parents[source.count(".") + (first.name == "__init__.py")]
        if root.name in ("site-packages", "dist-packages"):  # its version speaks for the rest
            version = getattr(sys.modules[source.partition(".")[0]], "__version__", "")
            return {first.relative_to(root).as_posix(): first.read_bytes() + str(version).encode()}
    return _with_imports(first, root)


def files_of_module(file: Path, package: str) -> list[bytes]:
    """A loaded module's file, and all the user's files that it imports, wherever they lie."""
    files = _with_imports(file, file.parents[len(package.split(".")) if package else 0])
    return [*files.values(), *helpers_elsewhere(files)]


def _with_imports(first: Path, root: Path) -> dict[str, bytes]:
    found: dict[str, bytes] = {}
    waiting = [first]
    while waiting:
        path = waiting.pop()
        name = path.relative_to(root).as_posix()
        if name not in found and path.is_file() and not name.startswith("unfading/"):
            found[name] = path.read_bytes()
            waiting += _imported_paths(found[name], root, path)
    return found


def _imported_paths(source: bytes, root: Path, path: Path | None) -> list[Path]:
    """Every file under `root` that an import could mean. Relative ones start from `path`."""
    modules = [
        (path.parents[level - 1] if path and level else root, dotted)
        for level, dotted in _imports(source)
        if path or not level
    ]
    paths = []
    for folder, dotted in modules:
        for part in filter(None, dotted.split(".")):
            paths.append(folder / f"{part}.py")
            folder = folder / part
            if not folder.is_dir():
                break
            paths.append(folder / "__init__.py")
    return paths


@lru_cache(maxsize=1000)
def _imports(source: bytes) -> list[tuple[int, str]]:
    """Each imported name, with the number of dots before it."""
    import ast

    found = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            found += [(0, alias.name) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            found += [(node.level, f"{node.module or ''}.{alias.name}") for alias in node.names]
    return found


@cache
def is_installed(path: Path) -> bool:
    """Whether a file or folder belongs to Python or to a library, and not to the user."""
    libraries = (*site.getsitepackages(), sysconfig.get_path("stdlib"))
    return "site-packages" in path.parts or any(map(path.is_relative_to, libraries))


def helpers_elsewhere(files: dict[str, bytes]) -> list[bytes]:
    """What these files import from outside their folder and outside the installed libraries."""
    found: dict[Path, bytes] = {}
    folders = [path for path in map(Path, dict.fromkeys(sys.path)) if path.is_absolute()]
    folders = [folder for folder in folders if not is_installed(folder)]
    waiting = list(files.values())
    while waiting:
        source = waiting.pop()
        for folder in folders:
            for path in _imported_paths(source, folder, None):
                if path in found or not path.is_file():
                    continue
                name = path.relative_to(folder)
                # A file of that name beside the importer is the one that Python takes.
                if name.parts[0] != "unfading" and name.as_posix() not in files:
                    found[path] = path.read_bytes()
                    waiting.append(found[path])
    return sorted(set(found.values()) - set(files.values()))
