"""The flags that a home remembers, so that `join --home DIR` and `seed --home DIR` resume the same node."""

import logging
import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from swarmnode.config import models
from swarmnode.config.settings import ENV_PREFIX, Settings, load_settings
from swarmnode.config.user_input import flag, validated
from swarmnode.envs.rewards.judge import chosen_judge, forget_judge
from swarmnode.errors import SwarmnodeError
from swarmnode.storage.files import Damaged, read_record, write_record
from swarmnode.storage.home import Home
from swarmnode.swarm.swarm_files import SwarmFiles

log = logging.getLogger(__name__)

_ONE_RUN = {"rounds", "seed", "peer", "from_adapter", "dashboard", "dashboard_port", "endpoint_key", "home"}
# node.json, membership.json, the manifest and the task store have these.
_KEPT_ELSEWHERE = {"model", "tuning", "lora_rank", "endpoint", "invite", "listen", "announce"}
_REMEMBERED = (
    Settings.model_fields.keys() - _ONE_RUN - _KEPT_ELSEWHERE - models.RulesSettings.model_fields.keys()
)
# These are about the machine, or about how the model learns, so they hold in any swarm. Every other flag
# is about one swarm, or lets its members do something, and is forgotten when the home moves to another.
_OF_THE_MACHINE = {
    *models.LimitSettings.model_fields,
    *models.ModelSettings.model_fields,
    *(models.LoopSettings.model_fields.keys() - {"max_new_tokens", "trust", "guards"}),
    *("max_disk", "max_bandwidth", "max_relay", "transport", "checkpoint_seconds"),
}
_SWARM_IDS = "swarms"  # the key in settings.json that says, by command, which swarm the flags were given for


def _holds_in_any_swarm(name: str, value: Any) -> bool:
    if (name, value) == ("recipe", "sapo"):  # it turns the guards off
        return False
    if name == "log_to":  # Weights & Biases would be sent the next swarm's task names
        return "wandb" not in value
    is_a_refusal = value is False or (name, value) == ("guards", "on")
    return is_a_refusal or name in _OF_THE_MACHINE


@dataclass
class Memory:
    home: Home
    command: str
    names: set[str]  # of the settings to store
    recalled: dict[str, Any]
    swarm: str | None  # the id of the swarm that the recalled flags were given for
    dropped: dict[str, Any] = field(default_factory=dict)

    def for_the_swarm(self, settings: Settings) -> Settings:
        """Takes back the recalled flags that were meant for another swarm than the one in `settings`."""
        if _swarm_id(self.home, settings.invite) == self.swarm:
            return settings
        dropped = {
            name: value for name, value in self.recalled.items() if not _holds_in_any_swarm(name, value)
        }
        for name in dropped:
            del self.recalled[name]
        self.names -= dropped.keys()
        self.dropped |= dropped
        kept = {name: value for name, value in settings if name not in dropped}
        return Settings.model_construct(settings.model_fields_set - dropped.keys(), **kept)

    def tell(self) -> None:
        if flags := as_flags(self.recalled):
            log.info("As before: %s. %s shows how to forget them.", flags, self.home.command("settings"))
        if flags := as_flags(self.dropped):
            log.info("These flags were given for another swarm, and do not hold in this one: %s.", flags)

    def save(self, settings: Settings) -> None:
        """Called once the node has started, so that a mistake is not remembered."""
        flags = settings.model_dump(mode="json", include=self.names)
        if str(flags.get("recipe")).lower().endswith(".py"):
            flags["recipe"] = str(Path(flags["recipe"]).expanduser().absolute())
        record = _read(self.home)
        swarms = record.get(_SWARM_IDS, {}) | {self.command: _swarm_id(self.home, settings.invite)}
        try:
            write_record(self.home.settings_file, record | {self.command: flags, _SWARM_IDS: swarms})
        except OSError as error:
            log.warning("These flags cannot be remembered in %s: %s.", self.home.path, error.strerror)


def recall(command: str, given: Mapping[str, Any], config: str | Path | None) -> tuple[Settings, Memory]:
    """What is given wins. A config file stands for all that is wanted, so with one nothing is recalled."""
    settings = load_settings(given, config)
    home = Home.at(settings.home)
    record, membership = _read(home), home.membership()
    earlier = {} if config or os.environ.get(f"{ENV_PREFIX}CONFIG") else dict(record.get(command, {}))
    if settings.tasks:
        earlier.pop("max_new_tokens", None)
    present = _swarm_id(home, membership.invite) if membership else None
    swarms = {"join": present, "seed": present} | record.get(_SWARM_IDS, {})
    if command == "seed" and "name" in record.get("join", ()) and swarms["join"] == swarms["seed"]:
        earlier.setdefault("name", record["join"]["name"])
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
    memory = Memory(home, command, names, earlier, swarms[command])
    return memory.for_the_swarm(settings), memory


def stored_flags(home: Home) -> dict[str, dict[str, Any]]:
    """By command. The judge and the budget, which every command uses, are shown among those of `join`."""
    stored = {command: flags for command, flags in _read(home).items() if command != _SWARM_IDS}
    if judge := chosen_judge(home.store):
        model = {"judge_model": judge.model} if judge.model else {}
        stored["join"] = stored.get("join", {}) | {"judge": judge.url} | model
    if (budget := home.ledger.given_budget()) is not None:
        stored["join"] = stored.get("join", {}) | {"token_budget": budget}
    return stored


def forget(home: Home, names: Sequence[str] | None) -> None:
    """None forgets all."""
    if names is None:
        forget_judge(home.store)
        home.ledger.set_budget(None)
        if home.settings_file.exists():
            write_record(home.settings_file, {})
        return
    keys = {name.lstrip("-").replace("-", "_").lower() for name in names}
    for key in sorted(keys.difference(*stored_flags(home).values())):
        raise SwarmnodeError(f"{home.path} remembers no {flag(key)}.")
    if keys & {"judge", "judge_model"}:
        forget_judge(home.store)
    if "token_budget" in keys:
        home.ledger.set_budget(None)
    kept = {part: {key: found[key] for key in found.keys() - keys} for part, found in _read(home).items()}
    write_record(home.settings_file, kept)


def _read(home: Home) -> dict[str, dict[str, Any]]:
    try:
        return {part: dict(found) for part, found in (read_record(home.settings_file) or {}).items()}
    except (Damaged, TypeError, ValueError):
        raise Damaged(f"{home.settings_file} is damaged.", "Delete it, and give the flags again.") from None


def _swarm_id(home: Home, invite: str | None) -> str | None:
    """Without an invite, that of the home's swarm."""
    if not invite and (membership := home.membership()):
        invite = membership.invite
    return SwarmFiles(home, invite).invite.swarm.hex() if invite else None


def as_flags(values: Mapping[str, Any]) -> str:
    words = []
    for name, value in sorted(values.items()):
        if isinstance(value, bool):
            words.append(flag(name if value else f"no_{name}"))
        elif value not in (None, []):
            words += [flag(name), ",".join(value) if isinstance(value, list) else str(value)]
    return shlex.join(words)
