"""The flags that a home remembers, so that `join --home DIR` and `seed --home DIR` resume the same node."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

from pydantic import JsonValue

from swarmnode.config import models
from swarmnode.config.settings import ENV_PREFIX, Settings, load_settings
from swarmnode.config.user_input import as_flags, flag, validated
from swarmnode.envs.rewards.judge import chosen_judge, forget_judge
from swarmnode.errors import SwarmnodeError
from swarmnode.storage.home import Home
from swarmnode.storage.saved_config import CommandFlags, editing_config
from swarmnode.swarm.organising.file_flags import files_among, recall_file_flags, remember_file_flags
from swarmnode.swarm.swarm_files import SwarmFiles

log = logging.getLogger(__name__)

_ONE_RUN = {
    *("rounds", "minutes", "epochs", "seed", "peer", "from_adapter"),
    *("dashboard", "dashboard_port", "endpoint_key", "home"),
}
# The profile, the membership, the manifest and the task store hold these settings.
_KEPT_ELSEWHERE = {"model", "tuning", "lora_rank", "endpoint", "invite", "listen", "announce"}
_REMEMBERED = (
    Settings.model_fields.keys() - _ONE_RUN - _KEPT_ELSEWHERE - models.RulesSettings.model_fields.keys()
)
# These settings are about the machine, or about how the model learns, so they hold in any swarm. Every other
# flag is about one swarm, or lets its members do something, and is forgotten when the home changes swarm.
_FOR_ANY_SWARM = {
    *models.LimitSettings.model_fields,
    *models.ModelSettings.model_fields,
    *(models.LoopSettings.model_fields.keys() - {"max_new_tokens", "trust", "guards"}),
    *("max_disk", "max_bandwidth", "max_relay", "transport", "checkpoint_seconds"),
}


def _holds_in_any_swarm(name: str, value: JsonValue) -> bool:
    if (name, value) == ("recipe", "sapo"):  # this recipe turns the guards off
        return False
    if name == "log_to":  # Weights & Biases would be sent the next swarm's task names
        return not (isinstance(value, list) and "wandb" in value)
    is_a_refusal = value is False or (name, value) == ("guards", "on")
    return is_a_refusal or name in _FOR_ANY_SWARM


@dataclass
class SavedFlags:
    """The flags that one command recalled from its last run, and will save for its next."""

    home: Home
    command: str
    names: set[str]  # the settings to save
    recalled: dict[str, JsonValue]
    invite: str | None  # the swarm that the recalled flags were given for
    may_recall: bool = True  # False with a config file
    dropped: dict[str, JsonValue] = field(default_factory=dict)
    names_files: bool = False  # this run reads task files, so the flags for reading them are saved too

    def with_file_flags(self, settings: Settings) -> Settings:
        """Adds the flags with which earlier task files were read, if `settings` names files like them."""
        self.names_files = bool(files := files_among(settings.tasks))
        return recall_file_flags(settings, self.home, files, "train") if self.may_recall else settings

    def drop_if_swarm_changed(self, settings: Settings) -> Settings:
        """Removes from `settings` the recalled flags that were given for a different swarm."""
        if _swarm_id(self.home, _invite_in_use(self.home, settings)) == _swarm_id(self.home, self.invite):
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

    def log_recalled(self) -> None:
        if flags := as_flags(self.recalled):
            log.info("As before: %s. %s shows how to forget them.", flags, self.home.command("settings"))
        if flags := as_flags(self.dropped):
            log.info("These flags were given for another swarm, and do not hold in this one: %s.", flags)

    def save(self, settings: Settings) -> None:
        """Saves the flags. Call this after the node has started, so that a mistake is not remembered."""
        values = settings.model_dump(mode="json", include=self.names)
        if str(values.get("recipe")).lower().endswith(".py"):
            values["recipe"] = str(Path(values["recipe"]).expanduser().absolute())
        flags = CommandFlags(values, _invite_in_use(self.home, settings))
        try:
            with editing_config(self.home.config_file) as config:
                config.flags[self.command] = flags
            if self.names_files:
                remember_file_flags(settings, self.home)
        except OSError as error:
            log.warning("These flags cannot be remembered in %s: %s.", self.home.path, error.strerror)


def recall(command: str, given: Mapping[str, Any], config: str | Path | None) -> tuple[Settings, SavedFlags]:
    """Merges the given settings over the command's saved flags. With a config file, no flag is recalled."""
    settings = load_settings(given, config)
    home = Home.at(settings.home)
    saved = home.config()
    no_flags = CommandFlags(invite=saved.membership.invite if saved.membership else None)
    last, last_join = saved.flags.get(command, no_flags), saved.flags.get("join", no_flags)
    may_recall = not (config or os.environ.get(f"{ENV_PREFIX}CONFIG"))
    earlier = dict(last.values) if may_recall else {}
    if settings.tasks:
        earlier.pop("max_new_tokens", None)
    is_same_swarm = _swarm_id(home, last_join.invite) == _swarm_id(home, last.invite)
    if command == "seed" and "name" in last_join.values and is_same_swarm:
        earlier.setdefault("name", last_join.values["name"])
    earlier = {name: earlier[name] for name in earlier if name in _REMEMBERED - settings.model_fields_set}
    try:
        checked = validated(Settings, {name: (value, flag(name)) for name, value in earlier.items()})
    except SwarmnodeError as error:
        raise SwarmnodeError(
            f"As this home remembers it, {error}", f"See {home.command('settings')}."
        ) from None
    settings = settings.model_copy(update={name: getattr(checked, name) for name in earlier})
    # Environment variables are not saved: next time they are set again, or were unset on purpose.
    variables = {
        name for name in _REMEMBERED if os.environ.get(ENV_PREFIX + name.upper()) and given.get(name) is None
    }
    names = (settings.model_fields_set & _REMEMBERED) - variables
    if command == "seed":
        names.discard("tasks")
    flags = SavedFlags(home, command, names, earlier, last.invite, may_recall)
    return flags.drop_if_swarm_changed(settings), flags


def stored_flags(home: Home) -> dict[str, dict[str, JsonValue]]:
    """The saved flags by command.

    The judge's URL and the token budget, which all commands use, go under `join`.
    """
    stored = {command: dict(flags.values) for command, flags in home.config().flags.items()}
    if judge := chosen_judge(home.store):
        stored.setdefault("join", {})["judge"] = judge.url
        if judge.model:
            stored["join"]["judge_model"] = judge.model
    if (budget := home.ledger.given_budget()) is not None:
        stored.setdefault("join", {})["token_budget"] = budget
    return stored


def forget(home: Home, names: Sequence[str] | None) -> None:
    """Forgets the named flags, or every flag if `names` is None."""
    keys = {name.lstrip("-").replace("-", "_").lower() for name in names or ()}
    if keys and (unknown := keys.difference(*stored_flags(home).values())):
        raise SwarmnodeError(
            f"{home.path} remembers no {flag(min(unknown))}.", f"{home.command('settings')} lists its flags."
        )
    if names is None or keys & {"judge", "judge_model"}:
        forget_judge(home.store)
    if names is None or "token_budget" in keys:
        home.ledger.set_budget(None)
    if not home.config().flags:
        return
    with editing_config(home.config_file) as config:
        if names is None:
            config.flags.clear()
        for flags, key in product(config.flags.values(), keys):
            flags.values.pop(key, None)


def _invite_in_use(home: Home, settings: Settings) -> str | None:
    if settings.invite:
        return settings.invite
    return membership.invite if (membership := home.membership()) else None


def _swarm_id(home: Home, invite: str | None) -> bytes | None:
    return SwarmFiles(home, invite).invite.swarm if invite else None
