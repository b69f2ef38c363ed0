"""Records why a node could not start, for `status` and the dashboard.

A refused command must neither create nor change a home, so the record goes in the temporary folder.
"""

import hashlib
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from swarmnode.errors import SwarmnodeError
from swarmnode.storage.files import read_as, write_record
from swarmnode.storage.records import Record

COULD_NOT_START = "It could not start."


class Refusal(Record):
    time: float
    message: str


@contextmanager
def noting_refusal(home: Path) -> Iterator[None]:
    try:
        yield
    except SwarmnodeError as error:
        with suppress(OSError):  # the error itself is still printed
            _folder().mkdir(mode=0o700, exist_ok=True)
            refusal = Refusal(time=time.time(), message=str(error))
            write_record(_file_for(home), refusal.as_json(), durable=False)
        raise


def last_refusal(home: Path) -> Refusal | None:
    with suppress(OSError, SwarmnodeError):
        return read_as(Refusal, _file_for(home))
    return None


def forget_refusal(home: Path) -> None:
    with suppress(OSError):
        _file_for(home).unlink()


def _folder() -> Path:
    user = "" if sys.platform == "win32" else f"-{os.getuid()}"  # Windows has a folder for each user
    return Path(tempfile.gettempdir(), f"swarmnode-refusals{user}")


def _file_for(home: Path) -> Path:
    found = _folder().lstat()
    if sys.platform != "win32" and (found.st_uid != os.getuid() or found.st_mode & 0o077):
        raise PermissionError("Another user can write there.")
    return _folder() / f"{hashlib.sha256(os.fsencode(os.path.realpath(home))).hexdigest()[:32]}.json"
