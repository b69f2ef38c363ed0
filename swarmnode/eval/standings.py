"""Builds the leaderboard for the command and the dashboard. Only this node's own measurements earn a rank."""

from collections.abc import Iterable
from typing import TypedDict

from swarmnode.protocol.names import nickname
from swarmnode.storage.metrics.summary import groups_taught
from swarmnode.storage.records import CheckedModel, KnownMember, Leaderboard


class Measurement(TypedDict):
    model: str | None
    accuracy: float | None
    interval: list[float] | None


class Claims(TypedDict):
    heldout: float | None
    round: int | None
    used: int


class MemberRow(Measurement):
    rank: int | None
    peer_id: str
    name: str
    checked_round: int | None
    problem: str | None
    published: bool
    self_reported: Claims
    verified: int | None
    seen: float | None


class Standings(TypedDict):
    checked: float | None
    questions: int
    samples: int
    is_accuracy: bool
    bases: list[Measurement]
    members: list[MemberRow]


def standings(members: Iterable[KnownMember], board: Leaderboard) -> Standings:
    """Ranks members by measured accuracy, then by verified groups. Banned members have no row."""
    known = {one.peer_id: one for one in members}
    checked = {one.peer_id: one for one in board.entries if one.peer_id}
    used = groups_taught(known.values())
    rows = []
    for peer_id in sorted(known.keys() | checked.keys()):
        member = known.get(peer_id) or KnownMember(peer_id=peer_id)
        if not member.shut_out and (member.round or member.verified or member.adapter or peer_id in checked):
            rows.append(_row(member, checked.get(peer_id, CheckedModel()), used[peer_id]))
    rows.sort(key=lambda row: (row["accuracy"] is None, -(row["accuracy"] or 0), -(row["verified"] or 0)))
    for rank, row in enumerate(rows, 1):
        row["rank"] = None if row["accuracy"] is None else rank
    bases = [one for one in board.entries if not one.peer_id]
    return Standings(
        checked=board.time,
        questions=board.questions,
        samples=board.samples,
        is_accuracy=board.is_accuracy,
        bases=[Measurement(model=one.model, accuracy=one.accuracy, interval=one.interval) for one in bases],
        members=rows,
    )


def _row(member: KnownMember, check: CheckedModel, used: int) -> MemberRow:
    return MemberRow(
        rank=None,
        peer_id=member.peer_id,
        name=member.name or check.name or nickname(member.peer_id),
        model=check.model or member.model,
        accuracy=check.accuracy,
        interval=check.interval or None,
        checked_round=check.round,
        problem=check.problem,
        published=bool(member.adapter),
        self_reported=Claims(heldout=member.heldout, round=member.round, used=used),
        verified=member.verified,
        seen=member.seen,
    )
