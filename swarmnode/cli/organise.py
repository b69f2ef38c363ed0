"""The commands for a swarm's organiser."""

from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from swarmnode.cli.logs import printing_logs, to_standard_error
from swarmnode.cli.options import (
    JUDGE_OPTIONS,
    NETWORK_OPTIONS,
    SCORING_OPTIONS,
    combined,
    config_option,
    setting_options,
)
from swarmnode.cli.watching import watched
from swarmnode.config.settings import load_settings
from swarmnode.errors import SwarmnodeError
from swarmnode.storage import keys
from swarmnode.storage.home import Home

_RULES = ("name", "max_new_tokens", "max_group_size")
_rule_options = combined(
    setting_options("tasks", help="Built-in tasks, task files or Python tasks. Default: starter."),
    click.option("--max-new-tokens", type=int, metavar="N", help="Default: chosen from the tasks."),
    click.option("--max-group-size", type=int, metavar="N", help="Default: 64."),
    setting_options("home", "test_tasks", *SCORING_OPTIONS),
)


def _pop_rules(flags: dict[str, object]) -> dict[str, object]:
    """Removes the flags that are fields of the manifest, and returns those that were given."""
    return {key: value for key in _RULES if (value := flags.pop(key, None)) is not None}


@click.command()
@click.argument("name")
@_rule_options
@click.option("--private", is_flag=True, help="Admit only those who hold an invite.")
@click.option(
    "--shared-model",
    metavar="MODEL",
    help="Members train this one model together, and average their adapters. Implies --private.",
)
@setting_options("lora_rank", help="The rank of the shared model's adapter.")
@setting_options("listen", "announce")
def create(name: str, private: bool, shared_model: str | None, **flags: Any) -> None:
    """Start a swarm, and print its first invite."""
    from swarmnode.swarm.organising.organiser import create_swarm

    if flags["lora_rank"] is not None and not shared_model:
        raise SwarmnodeError("--lora-rank is for --shared-model. Without that, each member chooses its own.")
    rules = _pop_rules(flags)
    settings = load_settings(flags)
    shared = (shared_model, settings.lora_rank) if shared_model else None
    with to_standard_error():
        click.echo(create_swarm(name, settings, rules, private, shared))


@click.command()
@click.option("--name", help="Rename the swarm.")
@_rule_options
@click.option("--ban", multiple=True, metavar="PEER", help="Ban a peer id. May be repeated.")
@click.option("--unban", multiple=True, metavar="PEER", help="Lift a peer's ban.")
@click.option("--allow", multiple=True, metavar="PEER", help="Admit only listed peers. May be repeated.")
@click.option("--disallow", multiple=True, metavar="PEER", help="Take a peer off the allow list.")
@click.option("--allow-all", is_flag=True, help="Drop the allow list.")
@click.option("--teacher", multiple=True, metavar="PEER", help="Vouch for a peer's text. May be repeated.")
@click.option("--remove-teacher", multiple=True, metavar="PEER", help="Stop vouching for a peer.")
@click.option(
    "--judge-peer",
    multiple=True,
    metavar="PEER",
    help="Accept a peer's verdicts on rubrics. May be repeated.",
)
@click.option("--remove-judge-peer", multiple=True, metavar="PEER", help="Stop accepting a peer's verdicts.")
def update(**flags: Any) -> None:
    """Change the rules of the swarm that you organise, or with no flags show them."""
    from swarmnode.swarm.organising.organiser import MembershipChanges, update_swarm

    admissions = MembershipChanges(*(flags.pop(field.name) for field in fields(MembershipChanges)))
    rules = _pop_rules(flags)
    with printing_logs(click.echo):
        update_swarm(load_settings(flags), rules, admissions)


@click.command()
@setting_options("home")
def invite(home: str | None) -> None:
    """Print a current invite to this home's swarm."""
    from swarmnode.swarm.organising.organiser import current_invite

    with to_standard_error():
        click.echo(current_invite(Home.at(home)))


@click.command()
@click.argument("invite", required=False)
@setting_options("home", *NETWORK_OPTIONS, "name", "max_bandwidth", "dashboard", "dashboard_port")
@setting_options("archive", "publish", "share_weights", "max_disk", "relay_service", "max_relay")
@click.option("--tasks", metavar="FILE", help="The swarm's Python tasks, to verify their groups.")
@setting_options("reward", "tools", *JUDGE_OPTIONS)
@config_option
def seed(config: str | None, **flags: Any) -> None:
    """Run a meeting point, relay and archive. It needs no model.

    In a team, it also keeps the shared model.

    Without INVITE, it serves the swarm that was created or last joined in the home.
    """
    from swarmnode.node.seed import run_seed
    from swarmnode.node.startup.remembered import recall

    settings, saved_flags = recall("seed", flags, config)
    with printing_logs(click.echo), watched(settings, settings.home):
        run_seed(settings, saved_flags)


@click.command()
@click.argument("invite", required=False)
@setting_options("home", *NETWORK_OPTIONS, "name")
def teach(**flags: Any) -> None:
    """Write worked solutions of the starter tasks, for members that are failing. It needs no model.

    INVITE is as for `join`. Without --home, the teacher has a new key each time.
    """
    from swarmnode.node.teach import run_teacher

    with printing_logs(click.echo):
        run_teacher(load_settings(flags))


@click.group()
def key() -> None:
    """Back up or move a node's key."""


@key.command("export")
@click.argument("file", type=Path)
@setting_options("home")
def export_key(file: Path, home: str | None) -> None:
    """Write the key to FILE. Whoever has it can act as this node."""
    click.echo(f"Wrote the key of {keys.export_key(Home.at(home), file)} to {file}.")


@key.command("import")
@click.argument("file", type=Path)
@setting_options("home")
@click.option("--replace", is_flag=True, help="Set the home's present key aside.")
def import_key(file: Path, home: str | None, replace: bool) -> None:
    """Take the key in FILE. Never run two nodes on one key."""
    click.echo(f"This home is now {keys.import_key(Home.at(home), file, replace)}.")


COMMANDS = (create, update, invite, seed, teach, key)
