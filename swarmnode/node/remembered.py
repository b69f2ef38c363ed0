"""The flags that a home remembers, so that `join --home DIR` and `seed --home DIR` resume the same node."""

import logging
import os
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from swarmnode.config import models
from swarmnode.config.settings import ENV_PREFIX, Settings, load_settings
from swarmnode.config.user_input import flag, validated
from swarmnode.errors import SwarmnodeError
from swarmnode.storage.files import Damaged, read_record, write_record
from swarmnode.storage.home import Home

log = logging.getLogger(__name__)

_ONE_RUN = {"rounds", "seed", "peer", "from_adapter", "dashboard", "dashboard_port", "endpoint_key", "home"}
# node.json, membership.json, the manifest and the task store have these.
_KEPT_ELSEWHERE = {"model", "tuning", "lora_rank", "endpoint", "invite", "listen", "announce"}
_REMEMBERED = (
    Settings.model_fields.keys() - _ONE_RUN - _KEPT_ELSEWHERE - models.RulesSettings.model_fields.keys()
)
_OF_ONE_SWARM = ("tasks", "max_new_tokens")


@dataclass(frozen=True)
class Memory:
    home: Home
    command: str
    names: Collection[str] = ()  # of the settings to store
    recalled: Mapping[str, Any] | None = None

    def tell(self) -> None:
        if self.recalled:
            command = self.home.command("settings")
            log.info("As before: %s. %s shows how to forget them.", as_flags(self.recalled), command)

    def save(self, settings: Settings) -> None:
        """Called once the node has started, so that a mistake is not remembered."""
        flags = settings.model_dump(mode="json", include=set(self.names))
        if str(flags.get("recipe")).lower().endswith(".py"):
            flags["recipe"] = str(Path(flags["recipe"]).expanduser().absolute())
        try:
            write_record(self.home.settings_file, stored_flags(self.home) | {self.command: flags})
        except OSError as error:
            log.warning("These flags cannot be remembered in %s: %s.", self.home.path, error.strerror)


def recall(command: str, given: Mapping[str, Any], config: str | Path | None) -> tuple[Settings, Memory]:
    """What is given wins. A config file stands for all that is wanted, so with one nothing is recalled."""
    settings = load_settings(given, config)
    home = Home(settings.home)
    home.check()  # before a file of the user's is read as ours
    stored = stored_flags(home)
    earlier = {} if config or os.environ.get(f"{ENV_PREFIX}CONFIG") else dict(stored.get(command, {}))
    if command == "seed" and "name" in stored.get("join", ()):
        earlier.setdefault("name", stored["join"]["name"])
    membership = home.membership()
    if settings.tasks or settings.invite not in (None, membership and membership.invite):
        earlier = {name: value for name, value in earlier.items() if name not in _OF_ONE_SWARM}
    earlier = {name: earlier[name] for name in earlier if name in _REMEMBERED - settings.model_fields_set}
    try:
        checked = validated(Settings, {name: (value, flag(name)) for name, value in earlier.items()})
    except SwarmnodeError as error:
        raise SwarmnodeError(
            f"As this home remembers it, {error}", f"See {home.command('settings')}."
        ) from None
    settings = settings.model_copy(update={name: getattr(checked, name) for name in earlier})
    # A variable is there again next time, or has been taken away on purpose.
    variables = {
        name for name in _REMEMBERED if os.environ.get(ENV_PREFIX + name.upper()) and given.get(name) is None
    }
    names = (
        (settings.model_fields_set & _REMEMBERED) - variables - ({"tasks"} if command == "seed" else set())
    )
    return settings, Memory(
        home, command, names, {name: value for name, value in earlier.items() if value != []}
    )


def stored_flags(home: Home) -> dict[str, dict[str, Any]]:
    """By command."""
    try:
        record = read_record(home.settings_file) or {}
        return {command: dict(flags) for command, flags in record.items()}
    except (Damaged, TypeError, ValueError):
        raise Damaged(f"{home.settings_file} is damaged.", "Delete it, and give the flags again.") from None


def forget(home: Home, names: Sequence[str] | None) -> None:
    """None forgets all."""
    keys = None if names is None else {name.lstrip("-").replace("-", "_").lower() for name in names}
    stored = {} if keys is None else stored_flags(home)
    for key in sorted((keys or set()).difference(*stored.values())):
        raise SwarmnodeError(f"{home.path} remembers no {flag(key)}.")
    kept = {
        command: {key: flags[key] for key in flags.keys() - (keys or ())} for command, flags in stored.items()
    }
    if home.settings_file.exists():
        write_record(home.settings_file, kept)


def as_flags(values: Mapping[str, Any]) -> str:
    words = []
    for name, value in sorted(values.items()):
        if isinstance(value, bool):
            words.append(flag(name if value else f"no_{name}"))
        elif value not in (None, []):
            words += [flag(name), ",".join(value) if isinstance(value, list) else str(value)]
    return shlex.join(words)
