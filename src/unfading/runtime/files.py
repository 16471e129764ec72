"""Writes that never leave half a file, and the cache folder."""

import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from unfading.errors import InputError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary name, which becomes `path` only if the block succeeds."""
    temporary = path.with_name(f".{uuid.uuid4().hex[:12]}.tmp{path.suffix}")
    try:
        yield temporary
        with temporary.open("r+b") as written:
            os.fsync(written.fileno())
        temporary.replace(path)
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
