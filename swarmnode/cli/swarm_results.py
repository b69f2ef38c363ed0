"""The commands that take results from a swarm: its members' adapters, and its archive as a data set."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from swarmnode.cli.help import command
from swarmnode.cli.logs import printing_logs, to_standard_error
from swarmnode.cli.options import (
    COUNT,
    HARDWARE_OPTIONS,
    JUDGE_OPTIONS,
    combined,
    group_size_option,
    home_option,
    json_option,
    print_json,
    setting_options,
)
from swarmnode.config.settings import Settings, load_settings
from swarmnode.handover.next_steps import log_next_steps
from swarmnode.storage.home import Home

if TYPE_CHECKING:
    from swarmnode.eval.leaderboard import LeaderboardOptions

_checking_options = combined(
    click.argument("invite", required=False),
    click.option("--invite", "invite_as_flag", hidden=True),
    home_option,
    click.option(
        "--questions",
        type=COUNT,
        default=50,
        metavar="N",
        help="Held-out questions to ask of each task. Default: 50.",
    ),
    group_size_option(2, click.IntRange(1, 64)),
    click.option(
        "--most",
        type=COUNT,
        default=16,
        metavar="N",
        help="The most adapters to measure. Members with more verified groups come first. Default: 16.",
    ),
    click.option(
        "--model",
        "models",
        multiple=True,
        metavar="MODEL",
        help="A base model that may be downloaded, to measure adapters that were trained on it. No other "
        "model is ever downloaded. May be repeated.",
    ),
    setting_options(*HARDWARE_OPTIONS, "reward", "tools", *JUDGE_OPTIONS),
    setting_options("peer", "listen", "local_discovery", "transport", "max_bandwidth"),
)
_FIRST = ("home", "questions", "samples", "most", "models", "device")


def _read_checking_options(invite_as_flag: str | None, **flags: Any) -> tuple["LeaderboardOptions", Settings]:
    from swarmnode.eval.leaderboard import LeaderboardOptions
    from swarmnode.node.startup.resume import with_membership

    checking = LeaderboardOptions(
        **{key: flags.pop(key) for key in ("questions", "samples", "most", "models")}
    )
    return checking, with_membership(
        load_settings(flags | {"invite": flags["invite"] or invite_as_flag}), None
    )


@command(example="swarmnode leaderboard --home club", first=(*_FIRST, "as_json"))
@_checking_options
@json_option
def leaderboard(as_json: bool, **flags: Any) -> None:
    """Rank the adapters that members have published.

    It downloads each adapter, and measures them all on this machine, on the same held-out questions. INVITE
    is needed only if the home is in no swarm yet.
    """
    from swarmnode.cli.reports import print_leaderboard, print_shut_out
    from swarmnode.eval.leaderboard import check_adapters
    from swarmnode.eval.standings import standings
    from swarmnode.swarm.swarm_files import SwarmFiles

    checking, settings = _read_checking_options(**flags)
    with to_standard_error():
        board = check_adapters(settings, checking)
    files = SwarmFiles(home := Home(settings.home), str(settings.invite))
    found = standings(files.members(), board)
    if as_json:
        print_json(found)
    else:
        print_leaderboard(found)
        print_shut_out(files.admission(), home.members(files.invite.swarm))


@command(example="swarmnode fetch best best-adapter --home club", first=_FIRST)
@click.argument("member", metavar="PEER|best")
@click.argument("out", type=Path)
@_checking_options
def fetch(member: str, out: Path, **flags: Any) -> None:
    """Download a member's published adapter.

    PEER is a member's peer id or name. The word best takes the first on the leaderboard, or a team's best
    model. OUT is a new or empty folder, which peft can then load. INVITE is needed only if the home is in no
    swarm yet.
    """
    from swarmnode.handover.fetch import fetch_adapter

    checking, settings = _read_checking_options(**flags)
    with printing_logs(click.echo):
        fetch_adapter(settings, member, out := out.expanduser(), checking)
        measure = Home(settings.home).command_line(f"eval --from-adapter {shlex.quote(str(out))}")
        log_next_steps({"Compare it with its base model": measure})


@command(example="swarmnode dataset club-data --home club --format sft")
@click.argument("out", type=Path)
@home_option
@click.option(
    "--format",
    "layout",
    type=click.Choice(["sft", "preference", "episodes"], case_sensitive=False),
    default="sft",
    help="What a row is. With sft it is a prompt and a right reply, for SFTTrainer; with preference a "
    "group's best and worst reply, for DPOTrainer; with episodes any episode and its reward. Default: sft.",
)
@click.option("--parquet", is_flag=True, help="Write Parquet in place of JSON Lines. It needs pyarrow.")
@click.option(
    "--vouched", is_flag=True, help="Take only episodes from the teachers that the organiser named."
)
def dataset(out: Path, home: str | None, layout: str, parquet: bool, vouched: bool) -> None:
    """Write the swarm's verified episodes as a data set.

    They come from the home's archive, which a seed keeps, as does `join --archive`. OUT is a new folder that
    `datasets.load_dataset` reads, or a file that ends in .jsonl or .parquet.
    """
    from swarmnode.handover.dataset import write_dataset

    with printing_logs(click.echo):
        write_dataset(Home.at(home), out.expanduser(), layout, parquet, vouched)


COMMANDS = (leaderboard, fetch, dataset)
