"""Formats a node's status and its rounds for the terminal."""

from collections import Counter
from collections.abc import Iterator

from swarmnode.cli.reports import aligned
from swarmnode.node.health import Health, diagnose, has_finished, heldout_note, reward_text
from swarmnode.node.signal_watch import reply_rows
from swarmnode.progress import counted, round_span
from swarmnode.protocol.names import nickname
from swarmnode.storage.home import Home
from swarmnode.storage.records import NodeStatus, RoundMetrics
from swarmnode.storage.spend import Spend

_PEERS_SHOWN = 3
_WARNINGS = {"warning": "Warning", "problem": "Problem"}


def status_rows(status: NodeStatus, home: Home) -> list[tuple[str, str]]:
    """The rows that fit the node's role. The first say what the dashboard says."""
    rows = [
        *_health_rows(status, diagnose(status, home)),
        ("Swarm", status.swarm or "not known yet"),
    ]
    if status.has_model:
        total = "" if status.rounds is None else f" of {status.rounds}"
        rows += [("Model", status.model or "not chosen yet"), ("Round", f"{status.round}{total}")]
        rows += _reward_rows(status)
    rows += [("Peers", str(status.peers)), *_team_rows(status), *_teaching_rows(status)]
    rows += [*_traffic_rows(status), *_spend_rows(status.spend or Spend())]
    skipped = f"{status.questions_skipped} questions that were too long" if status.questions_skipped else ""
    undone = f"{counted(status.rounds_undone, 'round')}, lost since a checkpoint"
    troubles = [
        ("Rejected", ", ".join(f"{count} {reason}" for reason, count in sorted(status.rejected.items()))),
        ("Distrusts", ", ".join(status.banned)),
        ("Rollbacks", str(status.rollbacks or "")),
        ("Skipped", skipped),
        ("Undone", undone if status.rounds_undone and status.has_model else ""),
    ]
    return rows + [(name, text) for name, text in troubles if text]


def _health_rows(status: NodeStatus, health: Health) -> Iterator[tuple[str, str]]:
    state = "finished" if has_finished(status) else status.state
    yield "State", health.sentence if state in health.sentence.lower() else f"{state}. {health.sentence}"
    if health.fix:
        yield _WARNINGS.get(health.level, ""), health.fix
    yield from reply_rows(health.reply)


def _reward_rows(status: NodeStatus) -> Iterator[tuple[str, str]]:
    if status.answers_used:
        yield "Imitated", f"{counted(status.answers_used, 'row')} of the file, counting every pass"
    if status.reward_recent is not None:
        rounds = round_span(*status.reward_rounds) if status.reward_rounds else "recent rounds"
        yield "Reward", f"{reward_text(status.reward_recent, status)} in {rounds}"
    if status.heldout is not None:
        text = f"{reward_text(status.heldout, status)} {heldout_note(status)}"
        if status.heldout_base is not None:
            text += f"; the base model has {reward_text(status.heldout_base, status)}"
        yield "Held out", text
    elif (note := heldout_note(status)) and not (status.team and status.team.best):
        yield "Held out", f"not measured: {note}"
    if saved := status.saved:
        best = "" if saved.best_round is None else f"; the best check was at round {saved.best_round}"
        yield "Checkpoint", f"round {saved.round}{best}"


def _teaching_rows(status: NodeStatus) -> Iterator[tuple[str, str]]:
    for teacher in status.teachers[:_PEERS_SHOWN]:
        taught = ", ".join(f"{count:,} of {task}" for task, count in teacher.demonstrations.items())
        gone = f"; it left after round {teacher.last_round}" if teacher.online is False else ""
        yield "Taught by", f"{teacher.name or nickname(teacher.peer_id)}: {taught}{gone}"
    if status.is_teacher:
        for learner in status.learners[:_PEERS_SHOWN]:
            yield "Asked by", f"{learner.name}: {', '.join(learner.tasks)}"


def _traffic_rows(status: NodeStatus) -> Iterator[tuple[str, str]]:
    """Groups and demonstrations are counted apart. A kind that never came or went has no row."""
    received = status.groups_received - status.demonstrations_received
    used = status.groups_used - status.demonstrations_used
    if status.groups_sampled and not status.is_teacher:
        yield "Our groups", f"{status.groups_sampled} made, {status.groups_flat} with equal rewards"
    if received > 0 or used > 0:
        yield "Their groups", f"{received} received, {used} used"
    counts = {
        "made": status.demonstrations_made,
        "received": status.demonstrations_received,
        "used": status.demonstrations_used,
    }
    if any(counts.values()):
        yield "Demonstrations", ", ".join(f"{count} {word}" for word, count in counts.items() if count)
    if status.groups_given or status.groups_taught:
        taught = f", {status.groups_taught} used by peers" if status.groups_taught else ""
        yield "Shared", f"handed over {counted(status.groups_given, 'time')}{taught}"


def _team_rows(status: NodeStatus) -> Iterator[tuple[str, str]]:
    if (team := status.team) is None:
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
        yield "Team's best", f"{reward_text(team.best[1], status)} held out, after {team.best[0]:,} steps"
        yield "Team's checks", " ".join(reward_text(score, status) for _, score in team.curve[-8:])
    if team.seconds:
        failed = f" ({team.exchanges_failed} failed)" if team.exchanges_failed else ""
        lost, travelling = (min(1, one / team.seconds) for one in (team.seconds_lost, team.network_seconds))
        yield "Exchanges", f"{team.exchanges}{failed}, {team.bytes_sent / 10**6:,.0f} MB sent"
        yield "Exchange time", f"{lost:.0%} taken from training; weights travel {travelling:.0%} of the time"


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


def status_text(status: NodeStatus, home: Home) -> str:
    rows = status_rows(status, home)
    if status.peer_id:
        rows += [("Name", str(status.name)), ("Peer id", status.peer_id)]
    table = aligned(rows + [("Address", address) for address in status.addresses])
    steps = diagnose(status, home).steps
    return "\n\n".join([table, *(f"{step.purpose}:\n  {step.command}" for step in steps)])


def groups_text(line: RoundMetrics) -> str:
    """What a round trained on."""
    parts = []
    if line.groups_local or line.groups_from_peers or not (line.answers_used or line.demonstrations_used):
        parts.append(f"groups {line.groups_local} local + {line.groups_from_peers} external")
    if line.demonstrations_used:
        parts.append(counted(line.demonstrations_used, "demonstration"))
    if line.answers_used:
        parts.append(f"{counted(line.answers_used, 'row')} imitated")
    return ", ".join(parts)


def round_text(line: RoundMetrics) -> str:
    parts = [
        f"round {line.round}",
        "" if line.reward_local is None else f"reward {line.reward_local:.3f}",
        groups_text(line),
        "" if line.imitation_loss is None else f"loss {line.imitation_loss:.3f}",
        counted(line.peers, "peer") if line.peers else "alone",
        f"{line.seconds:.1f} s",
        "" if line.heldout is None else f"held-out {line.heldout:.3f}",
    ]
    return "  ".join(part for part in parts if part)
