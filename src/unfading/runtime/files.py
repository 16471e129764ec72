"""Writes that never leave half a file, and the cache folder."""

import os
import platform
import tempfile
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from unfading.errors import InputError

_HOST = f"{zlib.crc32(platform.node().encode()):08x}"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary name, which becomes `path` only if the block succeeds."""
    temporary = path.with_name(f".{_HOST}-{os.getpid()}-{uuid.uuid4().hex[:8]}.tmp{path.suffix}")
    try:
        yield temporary
        with temporary.open("r+b") as written:
            os.fsync(written.fileno())
        temporary.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(text.encode("utf-8", errors="backslashreplace"))


def writable_folder(path: str | Path) -> Path:
    """Create the folder and prove that it takes files, before any work is spent on it."""
    folder = Path(path).expanduser()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for leftover in folder.glob(f".{_HOST}-*-*.tmp*"):  # of a process that was killed
            if (owner := leftover.name.split("-")[1]).isdigit() and not psutil.pid_exists(
                int(owner)
            ):
                leftover.unlink(missing_ok=True)
        with tempfile.TemporaryFile(dir=folder):
            return folder
    except FileExistsError:
        raise InputError(f"Cannot write to the folder {folder}: it is a file.") from None
    except OSError as error:
        raise InputError(f"Cannot write to the folder {folder}: {error.strerror}.") from None


def cache_folder(*parts: str) -> Path:
    """Where downloads and features are kept. UNFADING_CACHE moves it."""
    root = os.environ.get("UNFADING_CACHE")
    if not root:
        from platformdirs import user_cache_dir

        root = user_cache_dir("unfading", appauthor=False)
    return Path(root).expanduser().joinpath(*parts)
