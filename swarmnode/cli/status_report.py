"""Formats a node's status and its rounds for the terminal."""

from collections import Counter
from collections.abc import Iterator

from swarmnode.cli.reports import aligned, counted
from swarmnode.protocol.names import nickname
from swarmnode.storage.metrics.summary import RECENT
from swarmnode.storage.records import NodeStatus, RoundMetrics, TeamStatus
from swarmnode.storage.spend import Spend


def status_rows(status: NodeStatus) -> list[tuple[str, str]]:
    total = "" if status.rounds is None else f" of {status.rounds}"
    refused = ", ".join(f"{count} {reason}" for reason, count in sorted(status.rejected.items()))
    alone = ", training alone" if (status.state, status.role, status.peers) == ("running", "train", 0) else ""
    model = status.model or ("none" if status.role in ("seed", "observe") else "not chosen yet")
    skipped = f"{status.questions_skipped} questions that were too long" if status.questions_skipped else ""
    troubles = [
        ("Distrusts", ", ".join(status.banned)),
        ("Rollbacks", str(status.rollbacks or "")),
        ("Skipped", skipped),
        ("Undone", f"{status.rounds_undone} rounds, by kills" if status.rounds_undone else ""),
        ("Warning", status.advice),
        ("Problem", status.trouble if status.is_active else ""),
    ]
    made = f"{status.groups_sampled} made, {status.groups_flat} flat, " if status.groups_sampled else ""
    taught = f", {status.groups_taught} used by peers" if status.groups_taught else ""
    return [
        ("State", f"{status.state}. {status.detail}"),
        ("Model", model),
        ("Swarm", status.swarm or "not known yet"),
        ("Round", f"{status.round}{total}"),
        *_reward_rows(status),
        ("Peers", f"{status.peers}{alone}"),
        *_team_rows(status.team),
        ("Their groups", f"{status.groups_received} received, {status.groups_used} used"),
        ("Our groups", f"{made}handed over {status.groups_given} times{taught}"),
        *_spend_rows(status.spend or Spend()),
        ("Rejected", refused or "nothing"),
        *((name, text) for name, text in troubles if text),
    ]


def _reward_rows(status: NodeStatus) -> Iterator[tuple[str, str]]:
    if status.reward_recent is not None:
        yield "Reward", f"{status.reward_recent:.3f} over the last {min(status.round, RECENT)} rounds"
    if status.heldout is not None:
        base = "" if status.heldout_base is None else f", against the base model's {status.heldout_base:.3f}"
        yield "Held out", f"{status.heldout:.3f}{base}"


def _team_rows(team: TeamStatus | None) -> Iterator[tuple[str, str]]:
    if team is None:
        return
    steps = Counter(team.steps)
    yield (
        "Team",
        f"{counted(len(team.present), 'member')} in the last exchange, {steps.total():,} steps in all",
    )
    if steps:
        yield (
            "Shares",
            ", ".join(
                f"{nickname(peer)} {count / steps.total():.0%}" for peer, count in steps.most_common(8)
            ),
        )
    if team.best:
        yield "Team's best", f"{team.best[1]:.3f} held out, after {team.best[0]:,} steps"
        yield "Team's checks", " ".join(f"{score:.2f}" for _, score in team.curve[-12:])
    if team.seconds:
        failed = f" ({team.exchanges_failed} failed)" if team.exchanges_failed else ""
        lost, travelling = (min(1, one / team.seconds) for one in (team.seconds_lost, team.network_seconds))
        yield "Exchanges", f"{team.exchanges}{failed}, {team.bytes_sent / 10**6:,.0f} MB sent"
        yield "Their time", f"{lost:.0%} taken from training; weights travel {travelling:.0%} of the time"


def _spend_rows(spend: Spend) -> Iterator[tuple[str, str]]:
    for role, usage in sorted(spend.by_server.items()):
        text = (
            f"{usage.requests:,} requests, {usage.prompt_tokens:,} prompt tokens, "
            f"{usage.completion_tokens:,} completion tokens"
        )
        if usage.estimated_requests:
            text += f" (estimated for {usage.estimated_requests:,} requests)"
        if usage.unconfirmed_tokens:
            text += f", and up to {usage.unconfirmed_tokens:,} for replies that were lost"
        yield role.capitalize(), text
    if spend.budget is not None:
        yield "Token budget", f"{spend.budget_used:,} of {spend.budget:,} spent"
    elif spend.by_server:
        yield "Token budget", f"{spend.tokens:,} spent, with no limit"


def status_text(status: NodeStatus) -> str:
    rows = status_rows(status)
    if status.peer_id:
        rows += [("Name", str(status.name)), ("Peer id", status.peer_id)]
    return aligned(rows + [("Address", address) for address in status.addresses])


def demonstrations_text(line: RoundMetrics) -> str:
    counts = {"true answer": line.answers_used, "demonstration": line.demonstrations_used}
    used = [counted(count, noun) for noun, count in counts.items() if count]
    return f", with {' and '.join(used)}" if used else ""


def round_text(line: RoundMetrics) -> str:
    parts = [
        f"round {line.round}",
        "" if line.reward_local is None else f"reward {line.reward_local:.3f}",
        f"groups {line.groups_local} local + {line.groups_external} external{demonstrations_text(line)}",
        counted(line.peers, "peer") if line.peers else "alone",
        f"{line.seconds:.1f} s",
        "" if line.heldout is None else f"held-out {line.heldout:.3f}",
    ]
    return "  ".join(part for part in parts if part)
