"""Flags made from the settings, so that the two cannot drift apart."""

from collections.abc import Callable
from typing import Any, Literal, TypeVar, get_args, get_origin

import click

from swarmnode.config.models import PROMPT_RULES, TASK_RULES
from swarmnode.config.settings import Settings
from swarmnode.config.user_input import flag
from swarmnode.protocol.manifest import FormatName

Command = TypeVar("Command", bound=Callable[..., Any])

NETWORK_OPTIONS = (
    "peer",
    "listen",
    "announce",
    "relay",
    "upnp",
    "transport",
    "local_discovery",
    "lan_discovery",
)
READING_OPTIONS = ("question_column", "answer_column", "answer_check", "tolerance", "encoding")
JUDGE_OPTIONS = ("judge", "judge_model", "token_budget")
SCORING_OPTIONS = (*READING_OPTIONS, "reward", "reward_seconds", *PROMPT_RULES, *TASK_RULES, *JUDGE_OPTIONS)

_METAVARS = (
    {
        "home": "DIR",
        "endpoint": "URL",
        "endpoint_key": "KEY",
        "trust": "PEER",
        "device": "auto|cpu|cuda|mps|cuda:N",
        "from_adapter": "ADAPTER",
        "log_to": "NAME",
        "encoding": "NAME",
        "instruction": "TEXT",
        "system_prompt": "TEXT",
        "reward": "FILE",
        "rubric": "FILE",
        "judge": "URL",
        "judge_model": "MODEL",
        "test_tasks": "FILE",
        "recipe": "default|groups|sapo|FILE",
    }
    | dict.fromkeys(("peer", "listen", "announce", "relay"), "MULTIADDR")
    | dict.fromkeys(("max_memory", "max_disk", "max_bandwidth", "max_relay"), "SIZE")
)

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")


def setting_options(*names: str) -> Callable[[Command], Command]:
    """Values stay text, and None when not given: `load_settings` checks them, wherever they came from."""

    def decorate(command: Command) -> Command:
        for name in reversed(names):
            command = _option(name)(command)
        return command

    return decorate


def _option(name: str) -> Callable[[Command], Command]:
    field = Settings.model_fields[name]
    kind, text = field.annotation, str(field.description)
    if kind is bool:
        both = f"{flag(name)}/{flag('no_' + name)}"
        default = "" if "Default:" in text else f" Default: {'on' if field.default else 'off'}."
        return click.option(both, default=None, help=text + default)
    if field.default not in (None, ()) and "Default:" not in text:
        text += f" Default: {field.default}."
    if name == "answer_format":
        metavar = "|".join(get_args(FormatName))
    elif get_origin(kind) is Literal:
        metavar = "|".join(get_args(kind))
    else:
        metavar = _METAVARS.get(name, "N" if {int, float} & {kind, *get_args(kind)} else name.upper())
    return click.option(
        flag(name),
        metavar=metavar,
        multiple=get_origin(kind) is tuple,
        callback=lambda _context, _parameter, value: None if value == () else value,
        help=text,
    )
