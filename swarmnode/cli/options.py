"""Options that commands share. Most are made from the settings, so that the two cannot drift apart."""

import json
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeVar, get_args, get_origin

import click

from swarmnode.config.models import PROMPT_RULES, READING_FLAGS, TASK_RULES
from swarmnode.config.settings import Settings
from swarmnode.config.user_input import flag
from swarmnode.protocol.manifest import FormatName
from swarmnode.storage.files import FORMAT

Command = TypeVar("Command", bound=Callable[..., Any])

_ADDRESS_OPTIONS = ("peer", "listen", "announce", "relay")
NETWORK_OPTIONS = (*_ADDRESS_OPTIONS, "upnp", "transport", "local_discovery", "lan_discovery")
JUDGE_OPTIONS = ("judge", "judge_model", "token_budget")
SCORING_OPTIONS = (*READING_FLAGS, "reward", "reward_seconds", *PROMPT_RULES, *TASK_RULES, *JUDGE_OPTIONS)
HARDWARE_OPTIONS = ("device", "threads", "max_memory", "dtype", "quantize")  # wherever a model answers
COUNT = click.IntRange(1, 100_000)

_METAVARS = {
    "home": "DIR",
    "endpoint_key": "KEY",
    "trust": "PEER",
    "device": "auto|cpu|cuda|mps|cuda:N",
    "from_adapter": "ADAPTER",
    "judge_model": "NAME",
    "recipe": "default|rl|groups|sapo|FILE",
    "answer_format": "|".join(get_args(FormatName)),
    "tools": "python|calculator|search|FILE",
    "log_to": "tensorboard|wandb",
    "encoding": "NAME",
    **dict.fromkeys(("question_column", "answer_column"), "COLUMN"),
    **dict.fromkeys(("endpoint", "judge"), "URL"),
    **dict.fromkeys(("instruction", "system_prompt"), "TEXT"),
    **dict.fromkeys(("reward", "rubric", "test_tasks"), "FILE"),
    **dict.fromkeys(_ADDRESS_OPTIONS, "MULTIADDR"),
    **dict.fromkeys(("max_memory", "max_disk", "max_bandwidth", "max_relay"), "SIZE"),
}
_ALSO_CALLED = {"question_column": ["--question"]}

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
config_option = click.option(
    "--config",
    metavar="FILE",
    help="A TOML file of settings, with lines like group_size = 8. Flags and SWARMNODE_* variables win over "
    "it. With a file, the home recalls no flag from earlier runs.",
)
home_option = click.option(
    "--home", metavar="DIR", help="The node's folder, as given to `join`. Default: ~/.swarmnode."
)


def print_json(fields: Mapping[str, object]) -> None:
    click.echo(json.dumps({"format": FORMAT, **fields}, indent=2))


def combined(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    """One decorator that adds all of `options` to a command, in this order."""

    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def group_size_option(default: int, kind: type[int] | click.IntRange = int) -> Callable[[Command], Command]:
    """--group-size for a command that measures a model. The command gets it as `samples`."""
    text = f"{Settings.model_fields['group_size'].description} Default: {default}."
    return click.option(
        "--group-size", "--samples", "samples", type=kind, default=default, metavar="N", help=text
    )


def weights_options(about_model: str) -> Callable[[Command], Command]:
    """The flags that choose which trained weights a command uses. `about_model` is the help of --model."""
    return combined(
        home_option,
        click.option(
            "--best",
            is_flag=True,
            help="Use the weights of the best held-out check. Default: only if the last check was "
            "clearly worse.",
        ),
        click.option("--last", is_flag=True, help="Use the newest weights, even if they did worse."),
        click.option(
            "--from-adapter",
            metavar="ADAPTER",
            help="Use this LoRA adapter in place of the home's weights: a folder or a Hugging Face name.",
        ),
        click.option("--model", metavar="MODEL", help=about_model),
    )


asked_model_options = weights_options(
    "Use this whole model, such as an export, in place of the home's. An export is prompted as it was "
    "trained. With --from-adapter, it names the adapter's base model."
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
        default = f"{field.default:g}" if isinstance(field.default, float) else field.default
        text += f" Default: {default}."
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
