"""Fetches a member's adapter into a folder that peft loads."""

import logging
from pathlib import Path

from swarmnode.config.settings import Settings
from swarmnode.errors import SwarmnodeError
from swarmnode.eval.leaderboard import LeaderboardOptions, check_adapters
from swarmnode.storage.home import Home
from swarmnode.storage.output import drafting, markdown_text, require_unused
from swarmnode.storage.records import KnownMember
from swarmnode.swarm.adapters.fetching import FetchedAdapters, admitted_member
from swarmnode.swarm.swarm_files import SwarmFiles
from swarmnode.swarm.visit import visiting

log = logging.getLogger(__name__)

WARNING = "An adapter can carry a backdoor that no check finds. Use it only as far as you trust its maker."


def fetch_adapter(settings: Settings, peer: str, out: Path, checking: LeaderboardOptions) -> None:
    """Writes the adapter of `peer` to `out`. The peer "best" updates the leaderboard and takes its first."""
    require_unused(out)
    if peer.lower() == "best":
        member, signed = _teams_best(settings) or _best(settings, checking)
    else:
        member, signed = _named(settings, peer)
    adapter = FetchedAdapters(settings).describe(member, signed)
    card = [
        *(["---", f"base_model: {adapter.model}", "library_name: peft", "---"] if adapter.model else []),
        f"# {markdown_text(adapter.title)}",
        "",
        f"Round {adapter.round} of the swarmnode member {member.peer_id}, who signed `card.msgpack`.",
        WARNING,
    ]
    with drafting(out) as draft:
        adapter.write(draft)
        (draft / "card.msgpack").write_bytes(signed)
        (draft / "README.md").write_text("\n".join(card) + "\n", encoding="utf-8")
    log.info("%s, of round %d, is in %s. %s", adapter.title, adapter.round, out, WARNING)


def _named(settings: Settings, peer: str) -> tuple[KnownMember, bytes]:
    home = Home(settings.home)
    with visiting(settings):
        if not (member := admitted_member(home, str(settings.invite), peer)):
            raise SwarmnodeError(
                f"No member called {peer} is known here.", "`swarmnode leaderboard` lists them."
            )
        adapters = FetchedAdapters(settings)
        adapters.fetch(member, signed := adapters.newest_card(member))
    return member, signed


def _teams_best(settings: Settings) -> tuple[KnownMember, bytes] | None:
    """The best model that this home or an online member holds. None if the swarm has no shared model."""
    if not settings.invite:
        return None
    home = Home(settings.home)
    files = SwarmFiles(home, settings.invite)
    if (manifest := files.manifest()) and not manifest.shared_model:
        return None
    with visiting(settings):
        if not ((manifest := files.manifest()) and manifest.shared_model):
            return None
        holders = [one for one in files.members() if one.online and one.team_best is not None]
        if own := files.team.best():
            holders.insert(
                0, KnownMember(peer_id=home.identity().peer_id, name="this home", team_best=own.score)
            )
        adapters = FetchedAdapters(settings)
        # A member that has just left still counts as online, so a seed is asked first.
        for member in sorted(
            holders, key=lambda one: (-(one.team_best or 0), one.role not in (None, "seed"))
        ):
            try:
                adapters.fetch(member, signed := adapters.newest_card(member))
            except SwarmnodeError as error:
                log.warning("%s", error.cause)
            else:
                log.info("The team's best model scored %.3f in a member's held-out check.", member.team_best)
                return member, signed
    raise SwarmnodeError("No member that is online has the team's model.", "One can run `swarmnode seed`.")


def _best(settings: Settings, checking: LeaderboardOptions) -> tuple[KnownMember, bytes]:
    entries = [entry for entry in check_adapters(settings, checking).entries if entry.peer_id]
    for problem in filter(None, (entry.problem for entry in entries)):
        log.warning("%s", problem)
    if not (measured := [entry for entry in entries if entry.interval]):
        raise SwarmnodeError(
            "No adapter could be measured.", "A member offers its own with `join --publish`."
        )
    best = max(measured, key=lambda entry: entry.accuracy or 0)
    log.info("The best of %d scores %.3f (%.3f to %.3f).", len(measured), best.accuracy, *best.interval)
    signed = FetchedAdapters(settings).signed_card(str(best.peer_id))
    assert signed
    return KnownMember(peer_id=str(best.peer_id), name=best.name), signed
