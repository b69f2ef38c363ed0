"""Records why a node could not start, for `status` and the dashboard.

A refused command must neither create nor change a home, so the record goes in the temporary folder.
"""

import hashlib
import os
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from swarmnode.config.settings import load_settings
from swarmnode.errors import SwarmnodeError
from swarmnode.storage.files import read_as, write_record
from swarmnode.storage.records import Record

COULD_NOT_START = "It could not start."


class Refusal(Record):
    time: float
    message: str
    started: float | None = None  # when the command began
    given: tuple[str, ...] = ()  # the settings that its flags gave


def noting_failed_start(flags: Mapping[str, object], config: str | None) -> AbstractContextManager[None]:
    """For the whole of a command that runs a node, so that its latest failure is always the one shown."""
    home = load_settings({"home": flags["home"]}, config).home
    return noting_refusal(home, [name for name, value in flags.items() if value is not None])


@contextmanager
def noting_refusal(home: Path, given: Sequence[str] = ()) -> Iterator[None]:
    started = time.time()
    try:
        yield
    except SwarmnodeError as error:
        with suppress(OSError):  # the error itself is still printed
            _folder().mkdir(mode=0o700, exist_ok=True)
            refusal = Refusal(time=time.time(), message=str(error), started=started, given=tuple(given))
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
