"""The answers of /api/summary and /api/node. docs/dashboard.md fixes their keys."""

import time
from dataclasses import asdict
from typing import Any

from swarmnode.dashboard.curve import Curve
from swarmnode.dashboard.folder import Reading
from swarmnode.dashboard.health import diagnose
from swarmnode.dashboard.source import Node, Roster, model_label
from swarmnode.sim.reports.estimates import mean_of
from swarmnode.storage.totals import same_inputs

_MAX_PARTNERS = 100


def summary(reading: Reading, name: str | None) -> dict[str, Any]:
    source, now = reading.source, time.time()
    node, roster = source.node(name), source.roster()
    status, at_work = node.figures, source.at_work()
    paces = [60 / peer.round_seconds for peer in at_work if peer.round_seconds and peer.online]
    taught = roster.taught[status.peer_id or ""] if status.groups_taught is None else status.groups_taught
    known = status.as_json()  # a count that is not known is null, not 0
    online = sum(bool(peer.online) for peer in roster.peers.values()) if source.knows_who_is_online() else 0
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
        "health": asdict(diagnose(node, source.simulated, now, reading.progress == 1)),
        **status.model_dump(include={"role", "state", "round", "rounds", "peers", "rounds_undone"}),
        **{key: known.get(key) for key in ("rollbacks", "rejected")},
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
    }


def node_detail(reading: Reading, name: str | None) -> dict[str, Any]:
    node, roster = reading.source.node(name), reading.source.roster()
    history, check = node.history, node.check
    recent = history.reward_by_task

    def curves(task: str | None) -> dict[str, Any]:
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
            for task in sorted({*recent, *check.heldout_by_task, *node.base.heldout_by_task})
        ],
        "parts": [{"part": name, "curve": curve.points()} for name, curve in history.parts.items()],
        "seconds": {
            "sampling": mean_of(line.seconds_sampling for line in history.recent),
            "training": mean_of(line.seconds_training for line in history.recent),
            "other": mean_of(
                max(0.0, line.seconds - line.seconds_sampling - line.seconds_training)
                for line in history.recent
            ),
        },
        "tokens_sampled": mean_of(line.tokens_sampled for line in history.recent),
        "partners": _partners(node, roster),
        "choices": list(roster.peers) if reading.source.simulated else [],
    }


def _partners(node: Node, roster: Roster) -> list[dict[str, Any]]:
    me, used, banned = node.status.peer_id or "", node.figures.learned_from, set(node.status.banned)
    taught = {
        peer_id: peer.learned_from[me] for peer_id, peer in roster.peers.items() if me in peer.learned_from
    }
    # Our own counts come first, so that no claim can crowd them out.
    ranked = sorted(
        {*used, *taught, *banned} - {me}, key=lambda id: (-used.get(id, 0), -taught.get(id, 0), id)
    )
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
