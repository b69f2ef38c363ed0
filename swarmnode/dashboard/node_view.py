"""The answers of /api/summary and /api/node. docs/dashboard.md fixes their keys."""

import time
from collections import Counter
from itertools import groupby
from statistics import fmean
from typing import TypedDict

from swarmnode.dashboard.run_health import simulated_health
from swarmnode.dashboard.sources.folder import Json, Reading
from swarmnode.dashboard.sources.source import Node, Roster, model_label
from swarmnode.node.health import Health, diagnose, has_finished, heldout_note
from swarmnode.sim.reports.estimates import mean_of
from swarmnode.storage.metrics.curve import Curve
from swarmnode.storage.metrics.summary import same_inputs
from swarmnode.storage.records import SavedWeights, TeamStatus

_MAX_PARTNERS = 100


class NodeOverview(TypedDict):
    kind: str
    runs: list[str]
    now: float
    updated: float | None
    swarm: str | None
    nodes_online: int
    nodes_known: int
    peer_id: str | None
    name: str | None
    model: str | None
    health: Health
    role: str | None
    state: str
    round: int
    rounds: int | None
    peers: int
    rounds_undone: int
    rollbacks: int | None
    rejected: dict[str, int] | None
    reward: float | None
    heldout: float | None
    base: float | None
    round_seconds: float | None
    swarm_reward: float | None
    rounds_per_minute: float
    groups: dict[str, int | None]
    demonstrations: dict[str, int | None]
    answers_used: int
    finished: bool
    is_teacher: bool
    reward_rounds: tuple[int, int] | None
    heldout_round: int | None
    heldout_questions: int | None
    heldout_note: str | None
    saved: SavedWeights | None
    commands: dict[str, str]


def summary(reading: Reading, name: str | None) -> NodeOverview:
    source, now = reading.source, time.time()
    node, roster = source.node(name), source.roster()
    status, at_work = node.figures, source.at_work()
    paces = [60 / peer.round_seconds for peer in at_work if peer.round_seconds and peer.online]
    taught = roster.taught[status.peer_id or ""] if status.groups_taught is None else status.groups_taught
    known = status.as_json()  # a count that is not known is null, not 0
    members = roster.peers.values() if source.knows_who_is_online() else ()
    online = sum(bool(peer.online) and not peer.shut_out for peer in members)
    commands = ["dashboard"] if source.simulated else ["dashboard", "status", "leaderboard"]
    return {
        "kind": "simulation" if source.simulated else "node",
        "runs": reading.runs,
        "now": now,
        "updated": status.updated or roster.updated,
        "swarm": status.swarm or roster.name,
        "nodes_online": online,
        "nodes_known": len(roster.peers),
        "peer_id": status.peer_id,
        "name": status.name or (status.peer_id and roster.name_of(status.peer_id)),
        "model": model_label(status.model),
        "health": simulated_health(status) if source.simulated else diagnose(status, reading.home, now),
        "role": status.role,
        "state": status.state,
        "round": status.round,
        "rounds": status.rounds,
        "peers": status.peers,
        "rounds_undone": status.rounds_undone,
        "rollbacks": known.get("rollbacks"),
        "rejected": known.get("rejected"),
        "reward": status.reward_recent,
        "heldout": status.heldout,
        "base": status.heldout_base,
        "round_seconds": status.round_seconds,
        "swarm_reward": mean_of(peer.reward for peer in at_work),
        "rounds_per_minute": sum(paces),
        "groups": {
            "sampled": status.groups_sampled,
            "flat": status.groups_flat,
            "given": known.get("groups_given"),
            "received": known.get("groups_received"),
            "used": status.groups_used,
            "taught": taught,
        },
        "demonstrations": {
            "made": status.demonstrations_made,
            "received": known.get("demonstrations_received"),
            "used": status.demonstrations_used,
        },
        "answers_used": status.answers_used,
        "finished": status.state == "finished" or has_finished(status),
        "is_teacher": status.is_teacher,
        "reward_rounds": status.reward_rounds,
        "heldout_round": status.heldout_round,
        "heldout_questions": status.heldout_questions,
        "heldout_note": None if source.simulated and status.heldout is None else heldout_note(status),
        "saved": status.saved,
        "commands": {one: reading.home.command_line(one) for one in commands},
    }


def node_detail(reading: Reading, name: str | None) -> Json:
    node, roster = reading.source.node(name), reading.source.roster()
    history, check = node.history, node.check
    recent, lines, status = history.reward_by_task, history.recent, node.figures

    def curves(task: str | None) -> Json:
        return {
            "local": history.local.get(task, Curve()).points(),
            "heldout": history.heldout.get(task, Curve()).points(),
        }

    return {
        "curves": curves(None),
        "tasks": [
            {
                "task": task,
                "reward": recent.get(task),
                "heldout": check.heldout_by_task.get(task),
                "base": node.base.heldout_by_task.get(task) if same_inputs(node.base, check) else None,
                "curves": curves(task),
            }
            for task in sorted(
                {*filter(None, history.local), *check.heldout_by_task, *node.base.heldout_by_task}
            )
        ],
        "parts": [{"part": name, "curve": curve.points()} for name, curve in history.parts.items()],
        "seconds": {
            "sampling": mean_of(line.seconds_sampling for line in lines),
            "training": mean_of(line.seconds_training for line in lines),
            "other": mean_of(
                max(0.0, one.seconds - one.seconds_sampling - one.seconds_training) for one in lines
            ),
        },
        "tokens_sampled": mean_of(line.tokens_sampled for line in lines),
        "loss": history.loss.points(),
        "labels": check.labels,
        "teachers": [
            one.model_copy(update={"name": one.name or roster.name_of(one.peer_id)})
            for one in status.teachers
        ],
        "lessons": status.lessons,
        "learners": status.learners,
        "partners": _partners(node, roster),
        "team": _team(node.status.team, roster) if node.status.team else None,
        "choices": list(roster.peers) if reading.source.simulated else [],
    }


def _team(team: TeamStatus, roster: Roster) -> Json:
    steps = Counter(dict.fromkeys(team.present, 0) | team.steps)
    members = [
        {"peer_id": peer, "name": roster.name_of(peer), "steps": count, "present": peer in team.present}
        for peer, count in steps.most_common(_MAX_PARTNERS)
    ]
    checks = groupby(team.curve, lambda point: point[0])
    curve = [(step, fmean(score for _, score in points)) for step, points in checks]
    return team.model_dump(exclude={"present"}) | {"steps": steps.total(), "members": members, "curve": curve}


def _partners(node: Node, roster: Roster) -> list[Json]:
    me, used, banned = node.status.peer_id or "", node.figures.learned_from, set(node.status.banned)
    taught = {
        peer_id: peer.learned_from[me] for peer_id, peer in roster.peers.items() if me in peer.learned_from
    }
    # Sort by this node's own counts first, so that peers cannot take over the list with false claims.
    partners = {*used, *taught, *banned} - {me}
    ranked = sorted(partners, key=lambda id: (-used.get(id, 0), -taught.get(id, 0), id))
    return [
        {
            "peer_id": peer_id,
            "name": roster.name_of(peer_id),
            "used": used.get(peer_id, 0),
            "taught": taught.get(peer_id, 0),
            "banned": peer_id in banned,
        }
        for peer_id in ranked[:_MAX_PARTNERS]
    ]
