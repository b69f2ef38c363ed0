"""The command that starts a stopped node again as the same node, for `status` and the dashboard to offer."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from swarmnode.config import models
from swarmnode.config.settings import Settings
from swarmnode.config.user_input import as_flags, flag
from swarmnode.errors import SwarmnodeError
from swarmnode.storage.home import Home
from swarmnode.storage.records import NodeStatus

# A secret is never shown. The rest is stored as soon as a node starts, or is meant for one run only.
_NEVER_REPEATED = {
    *("endpoint_key", "invite", "home", "rounds", "minutes", "epochs", "dashboard", "dashboard_port"),
    *models.RulesSettings.model_fields,
}
_OF_A_TEACHER = {
    *("peer", "listen", "announce", "relay", "upnp", "transport", "local_discovery", "lan_discovery", "name")
}
_MAY_BE_PATHS = ("model", "from_adapter", "recipe")


@dataclass(frozen=True)
class Step:
    """Something that the user can do next. The command works as it stands, from any folder."""

    purpose: str
    command: str


def unsaved_flags(settings: Settings, home: Home, command: str) -> str:
    """The flags of this run that the home does not remember yet. It never remembers a teacher's."""
    names = settings.model_fields_set - _NEVER_REPEATED
    values = settings.model_dump(mode="json", include=names & _OF_A_TEACHER if command == "teach" else names)
    for name in _MAY_BE_PATHS:
        if values.get(name) and (path := Path(values[name]).expanduser()).exists():
            values[name] = str(path.resolve())
    config = home.config()
    known = dict(config.flags[command].values) if command in config.flags else {}
    if config.profile and command == "join":
        known = vars(config.profile) | known
    return as_flags({name: value for name, value in values.items() if value != known.get(name)})


def restart_step(status: NodeStatus, home: Home) -> Step | None:
    """None if only the user's own command, corrected, can start the node."""
    if status.role in (None, "observe"):
        return None
    command = "teach" if status.is_teacher else "seed" if status.role == "seed" else "join"
    if status.state != "failed" or command == "teach":
        purpose = "Train on" if status.finished and status.role != "contribute" else "Start it again"
        return Step(purpose, f"{home.command_line(command)} {status.unsaved_flags}".strip())
    with suppress(SwarmnodeError):
        config = home.config()
        if command == "join" and config.profile is None:
            return None
        remembered = config.flags[command].values if command in config.flags else {}
        if name := _blamed_setting(status, remembered):
            forget = home.command_line(f"settings --forget {flag(name).removeprefix('--')}")
            purpose = f"Forget {as_flags({name: remembered[name]})}, and start it again"
            return Step(purpose, f"{forget} && {home.command_line(command)}")
        return Step("Start it again with the flags that it remembers", home.command_line(command))
    return None


def _blamed_setting(status: NodeStatus, remembered: Mapping[str, object]) -> str | None:
    """The remembered setting that the failure names first, by its flag or else by its path."""
    candidates = {name: value for name, value in remembered.items() if name not in status.given_settings}
    by_flag = {flag(name): name for name in candidates}
    named = (by_flag[word] for word in re.findall(r"--[a-z][a-z-]*", status.detail) if word in by_flag)
    by_path = (
        name
        for name, value in candidates.items()
        if isinstance(value, str) and Path(value).is_absolute() and Path(value).name in status.detail
    )
    return next(named, None) or next(by_path, None)
