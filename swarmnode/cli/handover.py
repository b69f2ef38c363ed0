"""The commands that take something usable from a swarm: its data set, its model, and that model's answers."""

import io
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import swarmnode
from swarmnode.cli.logs import printing_logs, to_standard_error
from swarmnode.cli.options import (
    JUDGE_OPTIONS,
    combined,
    json_option,
    other_model_options,
    print_json,
    setting_options,
    which_weights_options,
)
from swarmnode.config.settings import Settings, load_settings
from swarmnode.config.user_input import require_text
from swarmnode.errors import SwarmnodeError
from swarmnode.node.startup.resume import with_membership
from swarmnode.storage.home import Home

if TYPE_CHECKING:
    from swarmnode.eval.leaderboard import LeaderboardOptions

_COUNT = click.IntRange(1, 100_000)
_SAMPLES = click.IntRange(1, 64)
_CHAT_HELP = "/compare turns the base model's answers on or off. /reset starts anew. /quit or Ctrl-D ends."
_weights_options = combined(
    click.option("--from-adapter", metavar="ADAPTER", help="A folder or hub name to use, not the home's."),
    setting_options("home"),
    which_weights_options,
    click.option("--model", help="The base of --from-adapter, or a quantised model's full-precision base."),
)
_checking_options = combined(
    click.option("--questions", type=_COUNT, default=50, metavar="N", help="Per task. Default: 50."),
    click.option("--samples", type=_SAMPLES, default=2, metavar="N", help="Per question. Default: 2."),
    click.option("--most", type=_COUNT, default=16, metavar="N", help="Adapters to fetch. Default: 16."),
    click.option("--model", "models", multiple=True, help="A base model to download for measuring adapters."),
    setting_options("threads", "device", "reward", "tools", *JUDGE_OPTIONS),
    setting_options("home", "invite", "peer", "listen", "local_discovery", "transport", "max_bandwidth"),
)


def _read_checking_options(**flags: Any) -> tuple["LeaderboardOptions", Settings]:
    from swarmnode.eval.leaderboard import LeaderboardOptions

    checking = LeaderboardOptions(
        **{key: flags.pop(key) for key in ("questions", "samples", "most", "models")}
    )
    return checking, with_membership(load_settings(flags), None)


@click.command()
@click.argument("out")
@_weights_options
@click.option("--adapter", is_flag=True, help="Write the LoRA adapter alone, for peft.")
@click.option("--gguf", metavar="DIR", help="Also write GGUF, using this checkout of llama.cpp.")
@click.option("--push", metavar="REPO", help="Also upload it to this Hugging Face repository.")
def export(**arguments: Any) -> None:
    """Write the trained model to the folder OUT, for plain transformers and Ollama."""
    with printing_logs(click.echo):
        swarmnode.export(**arguments)


@click.command()
@click.argument("questions")
@click.argument("out")
@setting_options("home")
@other_model_options
@setting_options("question_column", "encoding", "max_new_tokens", "threads", "device")
def predict(**arguments: Any) -> None:
    """Answer each row of the file QUESTIONS, and write the rows to OUT: a .csv, .tsv or .jsonl file."""
    with to_standard_error():
        swarmnode.predict(**arguments)


@click.command()
@click.argument("out", type=Path)
@setting_options("home")
@click.option(
    "--format",
    "layout",
    type=click.Choice(["sft", "preference", "episodes"], case_sensitive=False),
    default="sft",
    help="Default: sft.",
)
@click.option("--parquet", is_flag=True, help="Write Parquet, and not JSON Lines.")
@click.option("--vouched", is_flag=True, help="Only episodes of the organiser's teachers.")
def dataset(out: Path, home: str | None, layout: str, parquet: bool, vouched: bool) -> None:
    """Write the archive's verified episodes to OUT: a folder, or a .jsonl or .parquet file."""
    from swarmnode.handover.dataset import write_dataset

    with printing_logs(click.echo):
        write_dataset(Home.at(home), out.expanduser(), layout, parquet, vouched)


@click.command()
@_checking_options
@json_option
def leaderboard(as_json: bool, **flags: Any) -> None:
    """Fetch the adapters that members have published, and rank them as this machine measures them."""
    from swarmnode.cli.reports import print_leaderboard
    from swarmnode.eval.leaderboard import check_adapters
    from swarmnode.eval.standings import standings
    from swarmnode.swarm.swarm_files import SwarmFiles

    checking, settings = _read_checking_options(**flags)
    with to_standard_error():
        board = check_adapters(settings, checking)
    found = standings(SwarmFiles(Home(settings.home), str(settings.invite)).members(), board)
    if as_json:
        print_json(found)
    else:
        print_leaderboard(found)


@click.command()
@click.argument("member", metavar="PEER|best")
@click.argument("out", type=Path)
@_checking_options
def fetch(member: str, out: Path, **flags: Any) -> None:
    """Write a member's published adapter to the folder OUT. PEER is a peer id or a name."""
    from swarmnode.handover.fetch import fetch_adapter

    checking, settings = _read_checking_options(**flags)
    with printing_logs(click.echo):
        fetch_adapter(settings, member, out.expanduser(), checking)


@click.command()
@click.argument("message", required=False)
@_weights_options
@setting_options("device", "threads")
@click.option("--compare", is_flag=True, help="Show the base model's answer beside the trained one.")
@click.option("--as-task", is_flag=True, help="Ask each message as the swarm's questions are asked.")
@click.option("--max-new-tokens", type=_COUNT, default=512, metavar="N", help="Default: 512.")
@click.option(
    "--temperature", type=click.FloatRange(0, 10), default=0.0, metavar="T", help="Default: 0, greedy."
)
def chat(
    message: str | None,
    from_adapter: str | None,
    model: str | None,
    best: bool,
    last: bool,
    compare: bool,
    as_task: bool,
    max_new_tokens: int,
    temperature: float,
    **flags: Any,
) -> None:
    """Talk to the trained model, even while its node runs. With MESSAGE, answer that and end."""
    from swarmnode.eval.weights import choose_weights, which_weights
    from swarmnode.handover.chat import Chat

    settings = load_settings(flags)
    with to_standard_error():
        weights = choose_weights(Home(settings.home), from_adapter, model, which_weights(best, last))
        session = Chat(weights, settings, max_new_tokens, temperature, as_task)

    def reply(text: str, label: str = "", is_base: bool = False) -> None:
        click.echo(label, nl=False)
        is_whole = session.say(text, is_base, lambda piece: click.echo(piece, nl=False))
        click.echo("" if is_whole else " [cut off]")

    def answer(text: str) -> None:
        reply(text, "trained: " if compare else "")
        if compare:
            reply(text, "base:    ", is_base=True)

    if message is not None:
        return answer(message)
    after = "" if session.round is None else f", after round {session.round}"
    click.echo(f"{session.name}{after}. {_CHAT_HELP}", err=True)
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(errors="surrogateescape")  # so that a bad byte spoils only its own line
    while True:
        try:
            text = input("> " if sys.stdin.isatty() else "").strip()
            require_text(text, "That message")
            if text.lower() in ("/quit", "/exit", "/bye"):
                return None
            if text.lower() == "/reset":
                session.reset()
            elif text.lower() == "/compare":
                compare = not compare
                session.show_base_the_conversation()
            elif text:
                answer(text)
        except EOFError:
            return None
        except SwarmnodeError as error:
            click.echo(str(error), err=True)


COMMANDS = (chat, dataset, export, fetch, leaderboard, predict)
