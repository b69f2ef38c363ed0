"""Moves a node's key between homes. The node's identity and any swarm that it organises move with the key."""

import os
from itertools import count
from pathlib import Path

from swarmnode.errors import SwarmnodeError
from swarmnode.protocol.identity import Identity
from swarmnode.storage.files import write_atomically
from swarmnode.storage.home import Home


def export_key(home: Home, file: Path) -> str:
    """Copies the home's key to a new file, and returns the key's peer id."""
    if not home.key_file.exists():
        raise SwarmnodeError(f"{home.path} has no key yet. Check --home.")
    if os.path.lexists(file):
        raise SwarmnodeError(f"{file} exists already. Choose another name.")
    identity = home.identity()
    write_atomically(file, identity.to_key_file())
    return identity.peer_id


def import_key(home: Home, file: Path, replace: bool) -> str:
    try:
        with file.open("rb") as source:
            identity = Identity.from_key_file(source.read(1024))
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise SwarmnodeError(
            f"Cannot import {file}: {cause}. Give a file from `swarmnode key export`."
        ) from None
    with home.locked():
        if home.key_file.exists() and home.key_file.read_bytes() != identity.to_key_file():
            if not replace:
                raise SwarmnodeError(
                    f"{home.path} has another key. Add --replace; the old one is kept beside it."
                )
            names = (home.path / f"identity.{number}.key" for number in count(1))
            home.key_file.rename(next(name for name in names if not os.path.lexists(name)))
        write_atomically(home.key_file, identity.to_key_file())
    return identity.peer_id
