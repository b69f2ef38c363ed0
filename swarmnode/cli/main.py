"""The `swarmnode` command."""

import atexit
import gc
import io
import json
import sys
import time
from typing import Any, cast

import click

import swarmnode
from swarmnode.cli import handover, organise
from swarmnode.cli.dashboard import dashboard
from swarmnode.cli.display import showing_progress
from swarmnode.cli.logs import printing_logs, to_standard_error
from swarmnode.cli.options import (
    SCORING_OPTIONS,
    config_option,
    json_option,
    other_model_options,
    print_json,
    setting_options,
)
from swarmnode.cli.restart import restart_if_needed
from swarmnode.cli.simulate import simulate
from swarmnode.cli.tasks import tasks
from swarmnode.cli.watching import watched
from swarmnode.config.settings import Settings, load_settings
from swarmnode.config.user_input import require_text
from swarmnode.errors import SwarmnodeError
from swarmnode.machine import collecting_seldom
from swarmnode.node.lifecycle.control import control
from swarmnode.storage.home import Home


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(swarmnode.__version__, prog_name="swarmnode")
def cli() -> None:
    """Help language models learn to reason, peer to peer."""


@cli.command()
@click.argument("invite", required=False)
@setting_options(*(name for name in Settings.model_fields if name != "invite"))
@config_option
def join(config: str | None, **flags: Any) -> None:
    """Train a model, and share its work with a swarm.

    INVITE comes from a swarm's organiser, or names a built-in swarm: starter (short answers) or
    starter-reasoning. The default is the home's last swarm, or starter.
    """
    from swarmnode.node.startup.remembered import recall

    started = time.monotonic() - time.process_time()  # for --minutes, which includes Python's start
    settings, saved_flags = recall("join", flags, config)

    from swarmnode.node.lifecycle.resource_limits import lower_priority

    if settings.priority == "low":
        lower_priority()

    from swarmnode.cli.node_panel import showing_rounds
    from swarmnode.node.join import run_node

    with watched(settings, settings.home), showing_rounds() as view:
        run_node(settings, view.on_round, view.on_status, saved_flags, started)


@cli.command("settings")
@setting_options("home")
@click.option("--forget", "names", multiple=True, metavar="FLAG", help="Forget a flag. May be repeated.")
@click.option("--reset", is_flag=True, help="Forget all flags. The key, model, swarm and checkpoints stay.")
@json_option
def remembered_settings(home: str | None, names: tuple[str, ...], reset: bool, as_json: bool) -> None:
    """Show the flags that a home remembers for `join` and `seed`, or forget them."""
    from swarmnode.node.startup.remembered import as_flags, forget, stored_flags

    if not (folder := Home.at(home)).path.is_dir():
        raise SwarmnodeError(f"There is no home at {folder.path}. Check --home.")
    if names or reset:
        forget(folder, None if reset else names)
    stored = stored_flags(folder)
    if as_json:
        print_json(stored)
        return
    for command in ("join", "seed"):
        click.echo(f"{command}: {as_flags(stored.get(command, {})) or 'no flags'}")
    if any(stored.values()):
        click.echo("A flag that is given again replaces its value. --forget FLAG or --reset drops them.")


@cli.command()
@setting_options("home")
@click.option("--max-disk", required=True, metavar="SIZE", help="The limit to fit, like 500MB.")
def shrink(home: str | None, max_disk: str) -> None:
    """Delete archived groups, old checkpoints and old metrics, until a home fits a lower --max-disk."""
    from swarmnode.node.startup import disk_limit
    from swarmnode.node.startup.remembered import recall
    from swarmnode.node.startup.resume import with_membership

    folder = Home.at(home)
    role = str(folder.status().role)
    command = "seed" if role == "seed" else "join"
    settings = with_membership(recall(command, {"home": home, "max_disk": max_disk}, None)[0], "starter")
    if role == "seed" and "archive" not in settings.model_fields_set:
        settings = settings.model_copy(update={"archive": True})
    with printing_logs(click.echo):
        disk_limit.shrink(folder, settings, str(settings.invite), role)
    click.echo(f"{folder.command(f'{command} --max-disk {max_disk}')} runs within that limit.")


@cli.command()
@setting_options("home")
@json_option
@click.option("--check", is_flag=True, help="Exit with 1 unless the node is alive, for health checks.")
def status(home: str | None, as_json: bool, check: bool) -> None:
    """Show a node's state, running or stopped."""
    found = Home.at(home).status()
    if as_json:
        print_json(found.model_dump())
    else:
        from swarmnode.cli.status_report import status_text

        click.echo(status_text(found))
    if check and not found.is_active:
        sys.exit(1)


@cli.command("eval")
@setting_options("home", "tasks", "max_new_tokens", "threads", *SCORING_OPTIONS)
@other_model_options
@click.option("--questions", type=int, default=50, metavar="N", help="Questions of each task. Default: 50.")
@click.option("--samples", type=int, default=4, metavar="N", help="Samples of each question. Default: 4.")
@click.option("--all", is_flag=True, help="Ask every row of the file, or of its test file if it has one.")
@click.option("--greedy", is_flag=True, help="Ask each question once, greedily, and take no samples.")
@click.option("--save", metavar="FILE", help="Write every completion and its reward as JSON Lines.")
@json_option
def evaluate(as_json: bool, **arguments: Any) -> None:
    """Compare the trained model with the one that it started from, on held-out questions."""
    from swarmnode.cli.reports import print_evaluation
    from swarmnode.eval.compare import Evaluation

    with to_standard_error():
        result = swarmnode.evaluate(**arguments)
    if as_json:
        click.echo(json.dumps(result, indent=2))
    else:
        print_evaluation(cast(Evaluation, result))


@cli.command()
@click.argument("invite", required=False)
@setting_options("home", "model", "peer", "listen", "announce", "transport", "device", "max_memory")
@setting_options("dtype", "quantize", "sampler", "threads")
@click.option("--benchmark", is_flag=True, help="Also load the model, and check its exactness and speed.")
@json_option
def doctor(as_json: bool, benchmark: bool, **flags: Any) -> None:
    """Check that this machine can take part, and say how to fix what cannot."""
    from swarmnode.node.doctor import examine

    findings = []
    for finding in examine(load_settings(flags), benchmark):
        findings.append(finding)
        if not as_json:
            # Fixed widths, because a rich table could print nothing until the slow checks had ended.
            click.echo(f"{finding.verdict:<6}{finding.check:<14}{finding.detail}")
            if finding.fix:
                click.echo(f"{'':20}Fix: {finding.fix}")
    if as_json:
        print_json({"checks": [one._asdict() for one in findings]})
    if any(finding.verdict == "fail" for finding in findings):
        sys.exit(1)


def _add_control(action: str, text: str) -> None:
    @cli.command(action, help=text)
    @setting_options("home")
    def command(home: str | None) -> None:
        click.echo(control(Home.at(home), action))


_add_control("pause", "Pause a running node. It stays in the swarm.")
_add_control("resume", "Let a paused node go on.")
_add_control("stop", "Make a running node save and exit.")
for _command in (simulate, dashboard, tasks, *organise.COMMANDS, *handover.COMMANDS):
    cli.add_command(_command)


def main() -> None:
    """Runs the command, and reports any expected failure as one line on standard error."""
    restart_if_needed()
    atexit.register(gc.freeze)  # spares the exit a search for cycles among torch's million objects
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for characters that the terminal cannot show
    try:
        for number, argument in enumerate(sys.argv[1:], 1):
            require_text(argument, f"Argument {number} of this command")
        with collecting_seldom(), showing_progress(lambda line: click.echo(line, err=True)):
            cli.main(prog_name="swarmnode", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "swarmnode"
        _fail(f"{error.format_message()} See `{command} --help`.", 2)
    except click.Abort:
        _fail("Interrupted.", 130)
    except SwarmnodeError as error:
        _fail(str(error), 1)
    except OSError as error:
        _fail(f"{error}. Check that the disk has room and that you may write there.", 1)


def _fail(message: str, code: int) -> None:
    click.echo(f"Error: {' '.join(message.splitlines())}", err=True)
    sys.exit(code)
