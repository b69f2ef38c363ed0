"""Options that commands share. Most are made from the settings, so that the two cannot drift apart."""

import json
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeVar, get_args, get_origin

import click

from swarmnode.config.models import PROMPT_RULES, TASK_RULES
from swarmnode.config.settings import Settings
from swarmnode.config.user_input import flag
from swarmnode.protocol.manifest import FormatName
from swarmnode.storage.files import FORMAT

Command = TypeVar("Command", bound=Callable[..., Any])

_ADDRESS_OPTIONS = ("peer", "listen", "announce", "relay")
NETWORK_OPTIONS = (*_ADDRESS_OPTIONS, "upnp", "transport", "local_discovery", "lan_discovery")
READING_OPTIONS = ("question_column", "answer_column", "answer_check", "tolerance", "encoding", "max_skipped")
JUDGE_OPTIONS = ("judge", "judge_model", "token_budget")
SCORING_OPTIONS = (*READING_OPTIONS, "reward", "reward_seconds", *PROMPT_RULES, *TASK_RULES, *JUDGE_OPTIONS)

_METAVARS = {
    "home": "DIR",
    "endpoint_key": "KEY",
    "trust": "PEER",
    "device": "auto|cpu|cuda|mps|cuda:N",
    "from_adapter": "ADAPTER",
    "judge_model": "MODEL",
    "recipe": "default|groups|sapo|FILE",
    "answer_format": "|".join(get_args(FormatName)),
    **dict.fromkeys(("endpoint", "judge"), "URL"),
    **dict.fromkeys(("log_to", "encoding"), "NAME"),
    **dict.fromkeys(("instruction", "system_prompt"), "TEXT"),
    **dict.fromkeys(("reward", "rubric", "test_tasks"), "FILE"),
    **dict.fromkeys(_ADDRESS_OPTIONS, "MULTIADDR"),
    **dict.fromkeys(("max_memory", "max_disk", "max_bandwidth", "max_relay"), "SIZE"),
}
_ALSO_CALLED = {"question_column": ["--question"]}

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
config_option = click.option("--config", metavar="FILE", help="A TOML file of settings. Flags win over it.")


def print_json(fields: Mapping[str, object]) -> None:
    click.echo(json.dumps({"format": FORMAT, **fields}, indent=2))


def combined(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    """One decorator that adds all of `options` to a command, in this order."""

    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


which_weights_options = combined(
    click.option("--best", is_flag=True, help="Use the weights of the best held-out check."),
    click.option("--last", is_flag=True, help="Use the newest weights, even if they did worse."),
)
other_model_options = combined(
    which_weights_options,
    click.option("--from-adapter", metavar="ADAPTER", help="A folder or hub name to use, not the home's."),
    click.option("--model", help="A whole model to use, such as an export; or the base of --from-adapter."),
)


def setting_options(*names: str, help: str | None = None) -> Callable[[Command], Command]:
    """Adds a flag for each setting. Its value is text, or None if not given; `load_settings` checks it."""
    return combined(*(_option(name, help) for name in names))


def _option(name: str, help: str | None) -> Callable[[Command], Command]:
    field = Settings.model_fields[name]
    kind, text = field.annotation, help or str(field.description)
    if kind is bool:
        both = f"{flag(name)}/{flag('no_' + name)}"
        default = "" if "Default:" in text else f" Default: {'on' if field.default else 'off'}."
        return click.option(both, default=None, help=text + default)
    if field.default not in (None, ()) and "Default:" not in text:
        text += f" Default: {field.default}."
    if get_origin(kind) is Literal:
        metavar = "|".join(get_args(kind))
    else:
        metavar = _METAVARS.get(name, "N" if {int, float} & {kind, *get_args(kind)} else name.upper())
    return click.option(
        flag(name),
        *_ALSO_CALLED.get(name, ()),
        metavar=metavar,
        multiple=get_origin(kind) is tuple,
        callback=lambda _context, _parameter, value: None if value == () else value,
        help=text,
    )
