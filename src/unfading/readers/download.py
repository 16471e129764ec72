"""A checked download into the cache."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from unfading.errors import InputError
from unfading.runtime.files import cache_folder, writable_folder
from unfading.runtime.progress import chore

RETRIES = 2


@dataclass
class _Progress:
    """What pooch takes for a progress bar."""

    what: str
    total: int = 0
    done: int = 0

    def update(self, size: int) -> None:
        self.done += size
        chore(self.what, min(self.done, self.total), self.total)

    def reset(self) -> None:
        self.done = 0

    close = reset


def download_unzipped(url: str, checksum: str, folder_name: str) -> Path:
    """The folder gets its final name only when all of the archive is in it."""
    folder = cache_folder(folder_name, "unpacked")
    if not folder.is_dir():
        archive = download(url, checksum, folder_name)
        with (
            FileLock(folder.with_suffix(".lock")),
            TemporaryDirectory(dir=folder.parent) as scratch,
        ):
            if not folder.is_dir():
                chore(f"Unpacking {archive.name}", 0, 0)
                shutil.unpack_archive(archive, Path(scratch, "all"), "zip")
                Path(scratch, "all").rename(folder)
    return folder


def download(url: str, checksum: str, folder_name: str) -> Path:
    """Only a whole file with the right checksum gets its final name."""
    import pooch

    name = url.rpartition("/")[2]
    folder = writable_folder(cache_folder(folder_name))
    pooch.get_logger().setLevel("WARNING")
    fetch = pooch.HTTPDownloader(_Progress(f"Downloading {name}"), chunk_size=2**18)
    advice = f"Fetch {url} yourself, and put it in {folder} or give its path with --data."
    try:
        with FileLock(folder.with_suffix(".lock")):
            store = pooch.create(
                folder, "", registry={name: checksum}, urls={name: url}, retry_if_failed=RETRIES
            )
            return Path(store.fetch(name, downloader=fetch))
    except OSError as error:
        status = getattr(getattr(error, "response", None), "status_code", None)
        reason = f"HTTP status {status}" if status else error.strerror or type(error).__name__
        raise InputError(f"Cannot download {name} ({reason}). {advice}") from None
    except ValueError:
        raise InputError(f"The download of {name} has the wrong checksum. {advice}") from None
