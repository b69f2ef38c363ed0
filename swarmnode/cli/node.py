"""The commands that run a node, watch it and look after its home."""

import sys
import time
from typing import Any

import click

import swarmnode
from swarmnode.cli.display import echo
from swarmnode.cli.help import command
from swarmnode.cli.logs import printing_logs
from swarmnode.cli.options import (
    HARDWARE_OPTIONS,
    config_option,
    home_option,
    json_option,
    print_json,
    setting_options,
)
from swarmnode.cli.watching import watched
from swarmnode.config.settings import Settings, load_settings
from swarmnode.config.user_input import as_flags
from swarmnode.errors import SwarmnodeError
from swarmnode.node.lifecycle.control import control
from swarmnode.progress import working
from swarmnode.storage.home import Home
from swarmnode.storage.refusals import noting_failed_start


@command(
    example="swarmnode join --tasks tickets.csv --home run --minutes 5",
    first=(
        *("tasks", "question_column", "answer_column", "test_tasks", "model", "home"),
        *("minutes", "epochs", "rounds", "device", "peer", "dashboard"),
    ),
)
@click.argument("invite", required=False)
@setting_options(*(name for name in Settings.model_fields if name != "invite"))
@config_option
def join(config: str | None, **flags: Any) -> None:
    """Train a model, alone or with a swarm of other machines.

    To fine-tune on your own file, give --tasks. To train with others, give the INVITE from a swarm's
    organiser, or a built-in swarm: starter (short answers) or starter-reasoning. The default is the home's
    last swarm, or else starter.

    Ctrl-C or SIGTERM drops the present round, saves, and exits with code 0. A second one, a second or more
    later, exits without saving. The home remembers most flags, so `swarmnode join --home DIR` resumes.
    """
    started = time.monotonic() - time.process_time()  # for --minutes, which includes Python's start
    with noting_failed_start(flags, config):
        from swarmnode.node.lifecycle.resource_limits import lower_priority
        from swarmnode.node.startup.remembered import recall

        settings, saved_flags = recall("join", flags, config)
        if settings.priority == "low":
            lower_priority()

        from swarmnode.cli.node_panel import showing_rounds
        from swarmnode.node.join import run_node

        with watched(settings, settings.home), showing_rounds(Home(settings.home)) as view:
            run_node(settings, view.on_round, view.on_status, saved_flags, started)


@command(example="swarmnode status --home run")
@home_option
@json_option
@click.option("--check", is_flag=True, help="Exit with code 1 unless the node is alive, for health checks.")
def status(home: str | None, as_json: bool, check: bool) -> None:
    """Show how a node is doing, whether running or stopped."""
    found = (folder := Home.at(home)).status()
    if as_json:
        print_json(swarmnode.status(folder.path))
    else:
        from swarmnode.cli.status_report import status_text

        click.echo(status_text(found, folder))
    if check and not found.is_active:
        sys.exit(1)


def _control_command(action: str, text: str) -> click.Command:
    @command(action, help=text, example=f"swarmnode {action} --home run")
    @home_option
    def ask_node(home: str | None) -> None:
        with working(f"Waiting for the node to {action}"):
            answer = control(Home.at(home), action)
        click.echo(answer)

    return ask_node


@command(example="swarmnode doctor --model HuggingFaceTB/SmolLM2-135M-Instruct")
@click.argument("invite", required=False)
@home_option
@setting_options(
    "model",
    help="The model to check: a Hugging Face name or a folder. Default: the one that `join` would train.",
)
@click.option("--benchmark", is_flag=True, help="Also load the model, and measure its exactness and speed.")
@setting_options(*HARDWARE_OPTIONS, "sampler", "peer", "listen", "announce", "transport")
@json_option
def doctor(as_json: bool, benchmark: bool, **flags: Any) -> None:
    """Check this machine's disk, memory, GPU and network.

    Each failed check says how to fix it, and makes the exit code 1. With an INVITE, it also checks that the
    swarm's members answer.
    """
    from swarmnode.node.doctor import examine

    findings = []
    for finding in examine(load_settings(flags), benchmark):
        findings.append(finding)
        if not as_json:
            # Fixed widths, because a rich table could print nothing until the slow checks had ended.
            echo(f"{finding.verdict:<6}{finding.check:<14}{finding.detail}")
            if finding.fix:
                echo(f"{'':20}Fix: {finding.fix}")
    if as_json:
        print_json({"checks": [one._asdict() for one in findings]})
    if any(finding.verdict == "fail" for finding in findings):
        sys.exit(1)


@command("settings", example="swarmnode settings --home run --forget learning-rate")
@home_option
@click.option("--forget", "names", multiple=True, metavar="FLAG", help="Forget this flag. May be repeated.")
@click.option("--reset", is_flag=True, help="Forget all flags. The key, model, swarm and checkpoints stay.")
@json_option
def remembered_settings(home: str | None, names: tuple[str, ...], reset: bool, as_json: bool) -> None:
    """Show the flags that a home remembers, or forget them.

    A home remembers the flags of `join` and `seed`, and those with which its task files were read.
    """
    from swarmnode.node.startup.remembered import forget, stored_flags

    if not (folder := Home.at(home)).path.is_dir():
        raise SwarmnodeError(f"There is no home at {folder.path}. Check --home.")
    if names or reset:
        forget(folder, None if reset else names)
    stored = stored_flags(folder)
    if as_json:
        print_json(stored)
        return
    for used_by in dict.fromkeys(("join", "seed", *stored)):
        click.echo(f"{used_by}: {as_flags(stored.get(used_by, {})) or 'no flags'}")
    if any(stored.values()):
        click.echo("A flag that is given again replaces its value. --forget FLAG or --reset drops them.")


@command(example="swarmnode shrink --home run --max-disk 500MB")
@home_option
@click.option("--max-disk", required=True, metavar="SIZE", help="The disk space to fit in, like 500MB.")
def shrink(home: str | None, max_disk: str) -> None:
    """Delete old data until a home fits a lower --max-disk.

    It deletes archived groups, old checkpoints and old metrics.
    """
    from swarmnode.node.startup import disk_limit
    from swarmnode.node.startup.remembered import recall
    from swarmnode.node.startup.resume import with_membership

    folder = Home.at(home)
    role = str(folder.status().role)
    runs_it = "seed" if role == "seed" else "join"
    settings = with_membership(recall(runs_it, {"home": home, "max_disk": max_disk}, None)[0], "starter")
    if role == "seed" and "archive" not in settings.model_fields_set:
        settings = settings.model_copy(update={"archive": True})
    with printing_logs(click.echo), working("Shrinking the home"):
        disk_limit.shrink(folder, settings, str(settings.invite), role)
    click.echo(f"{folder.command(f'{runs_it} --max-disk {max_disk}')} runs within that limit.")


COMMANDS = (
    *(join, status, doctor, remembered_settings, shrink),
    _control_command("pause", "Pause a running node. It stays in its swarm."),
    _control_command("resume", "Let a paused node go on."),
    _control_command("stop", "Make a running node save and exit."),
)
