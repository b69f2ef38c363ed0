"""node.json: what a home remembers between runs, which is its model, its swarm and the user's flags."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

from filelock import FileLock
from pydantic import JsonValue, TypeAdapter, ValidationError

from swarmnode.storage.files import Damaged, write_record
from swarmnode.storage.migrations.home import delete_merged_files, read_config

_FORMAT = 2


@dataclass(frozen=True)
class Profile:
    """The model that the home's checkpoints belong to, and how the node last ran."""

    model: str
    revision: str | None
    tuning: str
    lora_rank: int
    invite: str
    tasks: Sequence[str]
    max_new_tokens: int | None
    endpoint: str | None = None
    fingerprint: str | None = None  # a hash of the model's weights
    from_adapter: str | None = None


@dataclass(frozen=True)
class Membership:
    """The swarm that the home is in, and the addresses that `create` chose for it."""

    invite: str
    listen: Sequence[str] = ()
    announce: Sequence[str] = ()


@dataclass(frozen=True)
class CommandFlags:
    """The flags of a command's last run, and the invite of the swarm that they were given for."""

    values: dict[str, JsonValue] = field(default_factory=dict)
    invite: str | None = None


@dataclass
class SavedConfig:
    profile: Profile | None = None
    membership: Membership | None = None
    flags: dict[str, CommandFlags] = field(default_factory=dict)  # by command: join or seed


_ADAPTER = TypeAdapter(SavedConfig)


def load_config(path: Path) -> SavedConfig:
    try:
        return _ADAPTER.validate_python(read_config(path, _FORMAT))
    except ValidationError as error:
        raise Damaged.of(path) from error


@contextmanager
def editing_config(path: Path) -> Iterator[SavedConfig]:
    """Yields the config and saves it afterwards. A lock keeps commands from undoing each other's edits."""
    with FileLock(path.with_name(".swarmnode-config.lock"), mode=0o600):
        config = load_config(path)
        yield config
        write_record(path, asdict(config), version=_FORMAT)
        delete_merged_files(path.parent)
