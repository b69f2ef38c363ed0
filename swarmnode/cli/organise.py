"""The commands for a swarm's organiser."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from swarmnode.cli.help import command, group
from swarmnode.cli.logs import printing_logs, to_standard_error
from swarmnode.cli.options import (
    JUDGE_OPTIONS,
    NETWORK_OPTIONS,
    SCORING_OPTIONS,
    combined,
    config_option,
    home_option,
    setting_options,
)
from swarmnode.cli.watching import watched
from swarmnode.config.settings import load_settings
from swarmnode.errors import SwarmnodeError
from swarmnode.storage import keys
from swarmnode.storage.home import Home
from swarmnode.storage.refusals import noting_failed_start

_RULES = ("name", "max_new_tokens", "max_group_size")


def _rule_options(default_tasks: str, default_tokens: str, default_group: str) -> Callable[[Any], Any]:
    return combined(
        setting_options(
            "tasks",
            help="What the swarm trains on: files, data sets, .py tasks or built-in tasks, as for `join`. "
            f"Every member can read the files' rows. Default: {default_tasks}.",
        ),
        click.option(
            "--max-new-tokens",
            type=int,
            metavar="N",
            help=f"The longest reply that members sample, in tokens. Default: {default_tokens}.",
        ),
        click.option(
            "--max-group-size",
            type=int,
            metavar="N",
            help=f"The largest --group-size that a member may use. Default: {default_group}.",
        ),
        setting_options("home", help="The organiser's folder, whose key signs the swarm's rules."),
        setting_options("test_tasks", *SCORING_OPTIONS),
    )


def _peers_option(name: str, text: str) -> Callable[[Any], Any]:
    return click.option(name, multiple=True, metavar="PEER", help=f"{text} May be repeated.")


def _pop_rules(flags: dict[str, object]) -> dict[str, object]:
    """Removes the flags that are fields of the manifest, and returns those that were given."""
    return {key: value for key in _RULES if (value := flags.pop(key, None)) is not None}


@command(
    example="swarmnode create club --home club --tasks tickets.csv",
    first=(
        "tasks",
        "question_column",
        "answer_column",
        "test_tasks",
        "shared_model",
        "private",
        "home",
        "announce",
    ),
)
@click.argument("name")
@_rule_options("starter", "chosen from the tasks", "64")
@click.option("--private", is_flag=True, help="Admit only those who hold an invite.")
@click.option(
    "--shared-model",
    metavar="MODEL",
    help="Have all members train this one model, as a team that averages its adapters. Give a Hugging "
    "Face name or a folder. It implies --private.",
)
@setting_options("lora_rank", help="The rank of the shared model's adapter.")
@setting_options(
    "listen",
    help="The address that this home's seed or node will listen on, like /ip4/0.0.0.0/tcp/4001. May be "
    "repeated. Default: a free TCP port on every interface.",
)
@setting_options(
    "announce",
    help="The address to put in the invite, such as /ip4/203.0.113.5/tcp/4001 for a forwarded port. May be "
    "repeated. Default: this machine's own addresses.",
)
def create(name: str, private: bool, shared_model: str | None, **flags: Any) -> None:
    """Make a new swarm, and print its invite.

    NAME is what members see. Only the invite goes to standard output. Members can join with it once
    `swarmnode seed` or `swarmnode join` runs in this home.
    """
    from swarmnode.swarm.organising.organiser import create_swarm

    if flags["lora_rank"] is not None and not shared_model:
        raise SwarmnodeError("--lora-rank is for --shared-model. Without that, each member chooses its own.")
    rules = _pop_rules(flags)
    settings = load_settings(flags)
    shared = (shared_model, settings.lora_rank) if shared_model else None
    with to_standard_error():
        click.echo(create_swarm(name, settings, rules, private, shared))


@command(
    example="swarmnode update --home club --tasks more-tickets.csv",
    first=("home", "tasks", "name", "ban", "unban", "allow", "teacher"),
)
@click.option("--name", help="A new name for the swarm.")
@_rule_options("unchanged", "unchanged, or chosen anew with the answer format", "unchanged")
@_peers_option("--ban", "Shut this peer out of the swarm.")
@_peers_option("--unban", "Lift this peer's ban.")
@_peers_option("--allow", "Put this peer on the allow list, after which only listed peers are admitted.")
@_peers_option("--disallow", "Take this peer off the allow list.")
@click.option("--allow-all", is_flag=True, help="Drop the allow list, and admit anyone who has an invite.")
@_peers_option(
    "--teacher", "Vouch for this peer, so that members learn from the whole of its demonstrations."
)
@_peers_option("--remove-teacher", "Stop vouching for this peer.")
@_peers_option("--judge-peer", "Have members accept this peer's scores on tasks with a rubric.")
@_peers_option("--remove-judge-peer", "Stop accepting this peer's scores.")
def update(**flags: Any) -> None:
    """Change your swarm's tasks, rules or members.

    With no flags, it shows the rules. Run it in the home that created the swarm. A PEER is a peer id. Your
    dashboard shows members' ids, and `swarmnode status` prints a node's own.
    """
    from swarmnode.swarm.organising.organiser import MembershipChanges, update_swarm

    admissions = MembershipChanges(*(flags.pop(field.name) for field in fields(MembershipChanges)))
    rules = _pop_rules(flags)
    with printing_logs(click.echo):
        update_swarm(load_settings(flags), rules, admissions)


@command(example="swarmnode invite --home club")
@home_option
def invite(home: str | None) -> None:
    """Print an invite with the swarm's current addresses."""
    from swarmnode.swarm.organising.organiser import current_invite

    with to_standard_error():
        click.echo(current_invite(Home.at(home)))


@command(example="swarmnode seed --home club", first=("home", "listen", "announce", "max_disk", "dashboard"))
@click.argument("invite", required=False)
@setting_options("home", *NETWORK_OPTIONS, "name", "max_bandwidth", "dashboard", "dashboard_port")
@setting_options("archive", "publish", "share_weights", "max_disk", "relay_service", "max_relay")
@click.option(
    "--tasks",
    metavar="FILE",
    help="Your copy of the swarm's .py tasks, which the seed needs to verify their groups.",
)
@setting_options("reward", "tools", *JUDGE_OPTIONS)
@config_option
def seed(config: str | None, **flags: Any) -> None:
    """Keep a swarm reachable, without training a model.

    A seed is where members meet. It relays calls between those behind NAT, archives verified episodes, and in
    a team keeps the shared model.

    Without an INVITE, it serves the swarm that was created or last joined in the home.
    """
    from swarmnode.node.seed import run_seed
    from swarmnode.node.startup.remembered import recall

    with noting_failed_start(flags, config):
        settings, saved_flags = recall("seed", flags, config)
        with printing_logs(click.echo), watched(settings, settings.home):
            run_seed(settings, saved_flags)


@command(example="swarmnode teach starter")
@click.argument("invite", required=False)
@setting_options("home", help="The teacher's own folder. Default: a temporary one, so a new key each time.")
@setting_options(*NETWORK_OPTIONS, "name")
def teach(**flags: Any) -> None:
    """Send worked solutions to members that fail starter tasks.

    The solutions are computed, so it needs no model. INVITE is as for `join`.
    """
    from swarmnode.node.teach import run_teacher

    with noting_failed_start(flags, None) if flags["home"] else nullcontext(), printing_logs(click.echo):
        run_teacher(load_settings(flags))


@group()
def key() -> None:
    """Back up or move a node's key."""


@key.command("export", example="swarmnode key export club.key --home club")
@click.argument("file", type=Path)
@home_option
def export_key(file: Path, home: str | None) -> None:
    """Write the node's key to FILE. Whoever has it can act as this node."""
    click.echo(f"Wrote the key of {keys.export_key(Home.at(home), file)} to {file}.")


@key.command("import", example="swarmnode key import club.key --home club")
@click.argument("file", type=Path)
@home_option
@click.option("--replace", is_flag=True, help="If the home has a key already, set that one aside.")
def import_key(file: Path, home: str | None, replace: bool) -> None:
    """Give the home the key in FILE. Never run two nodes on one key."""
    click.echo(f"This home is now {keys.import_key(Home.at(home), file, replace)}.")


COMMANDS = (create, update, invite, seed, teach, key)
