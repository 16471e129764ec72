"""Writes that never leave half a file, and the cache folder."""

import os
import platform
import shutil
import tempfile
import time
import uuid
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from unfading.errors import InputError

_HOST = f"{zlib.crc32(platform.node().encode()):08x}"


def user_path(path: str | Path) -> Path:
    """With ~ as the home folder. A name such as ~sales.csv, which is nobody's home, stays."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 (pathlib's raises an error for those)


@contextmanager
def replacing(path: Path, like: Path | None = None, is_private: bool = False) -> Iterator[Path]:
    """Yield a temporary name, whose content becomes that of `path` only if the block succeeds.

    The file keeps its permissions, or gets those of `like`. A new one that `is_private` is its
    owner's alone. A link stays a link, and a pipe or a device is written to.
    """
    is_special = path.exists() and not path.is_file() and not path.is_dir()
    target = Path(tempfile.gettempdir(), path.name) if is_special else path.resolve()
    name = f".{_HOST}-{os.getpid()}-{uuid.uuid4().hex[:8]}.tmp{path.suffix}"
    temporary = target.parent / name
    model = target if like is None else like
    try:
        keeps_permissions = not is_special and model.is_file()
        temporary.touch(0o600 if keeps_permissions or is_special or is_private else 0o666)
        yield temporary
        if is_special:
            with path.open("wb") as pipe:
                pipe.write(temporary.read_bytes())
            return
        with temporary.open("r+b") as written:
            os.fsync(written.fileno())
        if keeps_permissions:
            _copy_permissions(model, temporary)
        replace_file(temporary, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None
    finally:
        temporary.unlink(missing_ok=True)


def replace_file(new: Path, old: Path) -> None:
    """Windows refuses while a reader has `old` open, so it gets two seconds to finish."""
    for _ in range(20):
        with suppress(PermissionError):
            new.replace(old)
            return
        time.sleep(0.1)
    new.replace(old)


def _copy_permissions(source: Path, copy: Path) -> None:
    status = source.stat()
    if hasattr(os, "chown"):
        for owner in (status.st_uid, -1):  # only root can give a file away, but others its group
            with suppress(OSError):
                os.chown(copy, owner, status.st_gid)
                break
    shutil.copymode(source, copy)


def not_ours(path: Path) -> InputError:
    return InputError(
        f"{path} was not written by Unfading, or has been changed, and would be overwritten. "
        "Move it, or choose another --out."
    )


def write_unless_there(path: Path, content: bytes) -> None:
    """For data that is generated again. A file that the user has edited since is kept."""
    if not path.exists():
        with replacing(path) as temporary:
            temporary.write_bytes(content)
    elif path.read_bytes() != content:
        warnings.warn(f"{path} has been changed, so it is left as it is.", stacklevel=2)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(text.encode("utf-8", errors="backslashreplace"))


def writable_folder(path: str | Path) -> Path:
    """Create the folder and prove that it takes files, before any work is spent on it."""
    folder = user_path(path)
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
    return user_path(root).joinpath(*parts)
