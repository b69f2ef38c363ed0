"""The `swarmnode` command."""

import gc
import io
import sys

import click
from click.shell_completion import get_completion_class

import swarmnode
from swarmnode.child_process import exiting_safely
from swarmnode.cli import handover, node, organise, swarm_results
from swarmnode.cli.dashboard import dashboard
from swarmnode.cli.display import showing_progress
from swarmnode.cli.help import group
from swarmnode.cli.restart import restart_if_needed
from swarmnode.cli.simulate import simulate
from swarmnode.cli.tasks import tasks
from swarmnode.config.user_input import require_text
from swarmnode.errors import SwarmnodeError
from swarmnode.machine import collecting_seldom


@group(
    "swarmnode",
    commands=[
        *(*node.COMMANDS, *handover.COMMANDS, *organise.COMMANDS, *swarm_results.COMMANDS),
        *(simulate, dashboard, tasks),
    ],
    example="swarmnode join --tasks tickets.csv --home run --minutes 5\n"
    "swarmnode eval --home run\n"
    "swarmnode export my-model --home run",
    context_settings={"max_content_width": 110},
)
@click.version_option(swarmnode.__version__, prog_name="swarmnode", help="Print the version.")
def cli() -> None:
    """Fine-tune a language model on your own data, alone or together.

    A node is one running `join`, and keeps its files in a folder, its home. Nodes that train together form a
    swarm.
    """


@cli.command(example="swarmnode completion bash > ~/.swarmnode-completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the script for Tab completion in your shell.

    Save it as in the example, and add the line `source ~/.swarmnode-completion` to ~/.bashrc, to ~/.zshrc
    after compinit, or to ~/.config/fish/config.fish. Bash must be 4.4 or later.
    """
    script_for = get_completion_class(shell)
    assert script_for
    click.echo(script_for(cli, {}, "swarmnode", "_SWARMNODE_COMPLETE").source())


def main() -> None:
    restart_if_needed()
    with exiting_safely():
        _run_command()


def _run_command() -> None:
    """Runs the command, and reports any expected failure as one line on standard error."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for characters that the terminal cannot show
    try:
        for number, argument in enumerate(sys.argv[1:], 1):
            require_text(argument, f"Argument {number} of this command")
        with collecting_seldom(), showing_progress(lambda line: click.echo(line, err=True)):
            try:
                cli.main(prog_name="swarmnode", standalone_mode=False)
            finally:
                gc.freeze()  # spares the exit a search for cycles among torch's million objects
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
