"""The answers of /api/swarm, /api/rollouts and /api/leaderboard. docs/dashboard.md fixes their keys."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from swarmnode.dashboard.sources.folder import Json, Reading
from swarmnode.dashboard.sources.source import Roster, Source, model_label
from swarmnode.eval.standings import standings
from swarmnode.protocol.membership import Admission
from swarmnode.storage.records import KnownMember

MAX_TASKS, MAX_LINKED, _SPREAD_POINTS = 32, 12, 60
_SHOWN = {"peer_id", "seen", "role", "round", "device", "hardware", "reward", "heldout", "round_seconds"}


def swarm(reading: Reading, name: str | None) -> Json:
    source = reading.source
    roster, known = source.roster(), source.knows_who_is_online()
    status = source.node(name).status
    distrusted = set(status.banned)

    def state(peer: KnownMember) -> str:
        if peer.peer_id in roster.shut_out:
            return roster.shut_out[peer.peer_id]
        if peer.peer_id in distrusted:
            return "distrusted"
        if not known or peer.online is None:
            return "unknown"
        if not peer.online:
            return "offline"
        return "paused" if peer.paused else "online"

    # Peers can report any number of tasks, so show only the tasks that the most nodes report.
    named = Counter(task for peer in roster.peers.values() for task in {*peer.tasks, *peer.solved})
    tasks = sorted(sorted(named, key=lambda task: (-named[task], task))[:MAX_TASKS])
    return {
        **_clock(source),
        "updated": roster.updated,
        "online": source.online.points(),
        "nodes": [
            peer.model_dump(include=_SHOWN)
            | {
                "name": roster.name_of(peer_id),
                "online": peer.online if known else None,
                "paused": bool(peer.paused),
                "banned": peer_id in distrusted,
                "state": state(peer),
                "model": model_label(peer.model) if source.simulated else peer.model,
                "verified": peer.verified,
                "taught": roster.taught[peer_id],
                "tasks": {task: round(peer.tasks[task], 4) for task in tasks if task in peer.tasks},
            }
            for peer_id, peer in roster.peers.items()
        ],
        **_exclusions(reading, [*roster.shut_out.items(), *((id, "distrusted") for id in status.banned)]),
        "links": _links(roster, name or status.peer_id or ""),
        "tasks": list(_spread(roster, tasks)),
    }


def rollouts(reading: Reading, _name: str | None) -> Json:
    source, roster = reading.source, reading.source.roster()
    logged = (one for one in reversed(source.rollouts.get()) if one.origin not in roster.shut_out)
    groups = [one.model_dump() | {"name": roster.name_of(one.origin)} for one in logged]
    return {**_clock(source), "groups": groups}


def leaderboard(reading: Reading, _name: str | None) -> Json:
    source = reading.source
    found = standings(source.roster().peers.values(), source.leaderboard())
    if source.simulated:
        for row in found["members"]:
            row["model"] = model_label(row["model"])
    shut_out = _exclusions(reading, source.roster().shut_out.items())
    return {**_clock(source), "claimed": not source.simulated, **found, **shut_out}


def _exclusions(reading: Reading, states: Iterable[tuple[str, str]]) -> Json:
    """The allow list's size, and each excluded peer. The organiser also gets the command that admits it."""
    roster = reading.source.roster()
    rules = roster.admission or Admission()
    is_organiser = bool(rules.organiser) and rules.organiser == reading.source.node(None).status.peer_id

    def command(peer_id: str, state: str) -> str | None:
        if not is_organiser or state == "distrusted":
            return None
        is_unlisted = rules.allowed is not None and peer_id not in rules.allowed
        needed = {"--unban": peer_id in rules.banned, "--allow": is_unlisted}
        words = [word for option, is_needed in needed.items() if is_needed for word in (option, peer_id)]
        return reading.home.command_line(shlex.join(["update", *words]))

    return {
        "allow_list": rules.allow_list_size,
        "excluded": [
            {"peer_id": id, "name": roster.name_of(id), "state": state, "command": command(id, state)}
            for id, state in states
        ],
    }


def _clock(source: Source) -> Json:
    return {"time": source.time(), "virtual_time": source.virtual_time}


def _links(roster: Roster, centre: str) -> list[Json]:
    """Who trained on whose groups, among `centre`, its closest partners and the most used nodes."""
    peers = roster.peers
    if peers and not (centre in peers and (peers[centre].learned_from or roster.taught[centre])):
        centre = max(peers, key=lambda id: roster.taught[id])

    def closeness(id: str) -> tuple[int, ...]:
        exchanged = peers[id].learned_from.get(centre, 0) + peers[centre].learned_from.get(id, 0)
        return id == centre, exchanged, roster.taught[id], len(peers[id].learned_from)

    chosen = sorted(peers, key=closeness, reverse=True)[:MAX_LINKED]
    return [
        {"from": origin, "to": learner, "groups": count}
        for learner in chosen
        for origin in chosen
        if origin != learner and (count := peers[learner].learned_from.get(origin))
    ]


def _spread(roster: Roster, tasks: list[str]) -> Iterator[Json]:
    """For each task, its first solver and the number of solvers over time."""
    solvers: defaultdict[str, list[tuple[float, str]]] = defaultdict(list)
    for peer_id, peer in roster.peers.items():
        for task, moment in peer.solved.items():
            solvers[task].append((moment, peer_id))
    for task in tasks:
        ordered = sorted(solvers[task])
        steps = range(_SPREAD_POINTS + 1) if ordered else ()
        places = sorted({step * (len(ordered) - 1) // _SPREAD_POINTS for step in steps})
        spread = [(ordered[place][0], place + 1) for place in places]
        yield {"task": task, "first": ordered[0][1] if ordered else None, "spread": spread}
