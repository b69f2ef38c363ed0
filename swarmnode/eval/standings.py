"""The leaderboard's rows, for the command and the dashboard alike. A claim never outranks a measurement."""

from collections.abc import Iterable
from typing import Any

from swarmnode.protocol.names import nickname
from swarmnode.storage.records import CheckedModel, KnownMember, Leaderboard
from swarmnode.storage.totals import groups_taught


def standings(members: Iterable[KnownMember], board: Leaderboard) -> dict[str, Any]:
    """Members that are shut out have no row."""
    known = {one.peer_id: one for one in members}
    checked = {one.peer_id: one for one in board.entries if one.peer_id}
    used = groups_taught(known.values())
    rows = []
    for peer_id in known.keys() | checked.keys():
        member, check = (
            known.get(peer_id) or KnownMember(peer_id=peer_id),
            checked.get(peer_id, CheckedModel()),
        )
        if not member.shut_out and (member.round or member.verified or member.adapter or peer_id in checked):
            rows.append(
                {
                    "rank": None,
                    "peer_id": peer_id,
                    "name": member.name or check.name or nickname(peer_id),
                    "model": check.model or member.model,
                    "accuracy": check.accuracy,
                    "interval": check.interval or None,
                    "checked_round": check.round,
                    "problem": check.problem,
                    "published": bool(member.adapter),
                    "self_reported": {
                        "heldout": member.heldout,
                        "round": member.round,
                        "used": used[peer_id],
                    },
                    "verified": member.verified,
                    "seen": member.seen,
                }
            )

    def order(row: dict[str, Any]) -> tuple[Any, ...]:
        return row["accuracy"] is None, -(row["accuracy"] or 0), -(row["verified"] or 0), row["peer_id"]

    rows.sort(key=order)
    for rank, row in enumerate(rows, 1):
        row["rank"] = None if row["accuracy"] is None else rank
    return {
        "checked": board.time,
        **board.model_dump(include={"questions", "samples", "is_accuracy"}),
        "bases": [
            one.model_dump(include={"model", "accuracy", "interval"})
            for one in board.entries
            if not one.peer_id
        ],
        "members": rows,
    }
