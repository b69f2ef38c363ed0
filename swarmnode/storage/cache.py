"""Machine code that is slow to build, kept in the user's cache folder with a checksum.

Loading damaged machine code would crash the process, so a file is loaded only if its checksum matches.
"""

import hashlib
import logging
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TypeVar

from filelock import FileLock

from swarmnode.errors import first_line
from swarmnode.machine import cache_folder
from swarmnode.storage.files import write_atomically

log = logging.getLogger(__name__)

T = TypeVar("T")


def load_cached(name: str, build: Callable[[], bytes], load: Callable[[Path], T]) -> T:
    """Loads the cached file `name`, building it first if it is absent, damaged or does not load.

    If the cache cannot be written, the file is built for this process alone.
    `build` must not raise OSError, which is taken to mean that the cache cannot be written.
    """
    path, build = cache_folder() / name, cache(build)
    if (loaded := _load_if_whole(path, load)) is not None:
        return loaded
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            if (loaded := _load_if_whole(path, load)) is not None:  # another process has just built it
                return loaded
            write_atomically(path, build())
            write_atomically(_checksum_file(path), hashlib.sha256(build()).hexdigest().encode())
            return load(path)
    except OSError as error:
        _warn_once(path.parent, error.strerror or first_line(error))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        uncached = Path(folder, path.name)
        uncached.write_bytes(build())
        return load(uncached)


def warn_if_unwritable(name: str) -> None:
    """Warns at start-up, not at first use, if the cache's subfolder `name` is empty and unwritable."""
    folder = cache_folder() / name
    try:
        if not any(folder.glob("*.sha256")):
            nearest = next(one for one in (folder, *folder.parents) if one.exists())
            tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        _warn_once(folder, error.strerror or first_line(error))


@cache
def _warn_once(folder: Path, cause: str) -> None:
    log.warning(
        "Cannot use the cache folder %s (%s), so its files are built again at every start. "
        "Set XDG_CACHE_HOME to a folder that you can write to.",
        folder,
        cause,
    )


def _load_if_whole(path: Path, load: Callable[[Path], T]) -> T | None:
    try:
        with path.open("rb") as file:
            checksum = hashlib.file_digest(file, "sha256").hexdigest().encode()
        if checksum == _checksum_file(path).read_bytes():
            return load(path)
        log.info("%s is damaged, so it is built again.", path)
    except Exception as error:  # noqa: BLE001 - absent, unreadable, or built for another CPU
        log.debug("%s was not loaded: %s", path, first_line(error))
    return None


def _checksum_file(path: Path) -> Path:
    return path.with_suffix(".sha256")
