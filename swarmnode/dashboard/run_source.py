"""One run of a simulation as a source. Its nodes' lines stand in for their status records."""

from array import array
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from swarmnode.dashboard.curve import Curve
from swarmnode.dashboard.history import History, Tally, mean
from swarmnode.dashboard.records import Check, Peer, Rollout, Round, Status, Watched, parse_line
from swarmnode.dashboard.source import Node, NotFound, Roster, as_rollouts
from swarmnode.dashboard.tail import Tail
from swarmnode.sim.layout import RESULT_FILE, ROUNDS_FILE
from swarmnode.storage.files import read_record
from swarmnode.storage.home import Home
from swarmnode.storage.rollout_log import ROLLOUTS_FILE

_MISSED_ROUNDS = 2.5
_REAL_COUNT_SECONDS = 1.0


@dataclass
class _Member:
    group: str
    model: str | None
    fault: str | None
    period: float
    tally: Tally = field(default_factory=Tally)
    # Curves for every node would not fit, so those of one are built from its lines on demand.
    offsets: "array[int]" = field(default_factory=lambda: array("Q"))


class RunSource:
    simulated = True

    def __init__(self, out: Path, folder: Path, order: dict[str, Any]) -> None:
        self.order, self._out, self._rounds_file = order, out, folder / ROUNDS_FILE
        self._world = order["arm"]["world"]
        self.virtual_time = not order["processes"]
        self._result = Watched(folder / RESULT_FILE, dict[str, Any])
        self._tail = Tail([self._rounds_file], self._take, self._restart)
        self._roster: Roster | None = None
        self._roster_result: dict[str, Any] | None = None
        self._restart()
        # Real nodes keep their groups and their first check in their own homes.
        self._homes = {name: Home(folder / "nodes" / name) for name in self._members if order["processes"]}
        keeper = next((home.path for home in self._homes.values()), folder)
        self.rollouts = Watched(keeper / ROLLOUTS_FILE, self._as_named_rollouts)

    def refresh(self, deadline: float) -> float:
        return self._tail.advance(deadline)

    def time(self) -> float:
        return self._time

    def knows_who_is_online(self) -> bool:
        return True

    def roster(self) -> Roster:
        result = self._result.get()
        if self._roster is None or self._roster_result is not result:
            peers = {name: self._as_peer(name, member) for name, member in self._members.items()}
            self._roster = Roster(self.order["arm"]["name"], self._updated(), peers)
            self._roster_result = result
        return self._roster

    def node(self, name: str | None) -> Node:
        name = name or next(name for name, member in self._members.items() if not member.fault)
        if name not in self._members:
            raise NotFound("This run has no such node. Choose another.")
        member, history, result = self._members[name], self._history_of(name), self._result.get()
        history.close_with(self._final(name))
        status = Status(
            state=self._state(),
            updated=self._updated(),
            peer_id=name,
            name=name,
            role=member.fault or "train",
            model=member.model,
            round=history.last.round if history.last else 0,
            rounds=self._world["rounds"],
            peers=history.last.peers if history.last else 0,
            groups_used=history.groups["used"],
            rejected=result.get("rejected"),
            rollbacks=history.rollbacks,
        )
        base = result.get("base", {}).get(member.group)
        if name in self._homes:
            base = read_record(self._homes[name].baseline_file)
        return Node(status, history, Check.model_validate(base or {}))

    def _as_named_rollouts(self, record: dict[str, Any]) -> list[Rollout]:
        names = {
            (read_record(home.status_file) or {}).get("peer_id"): name for name, home in self._homes.items()
        }
        return [
            one.model_copy(update={"origin": names.get(one.origin, one.origin)})
            for one in as_rollouts(record)
        ]

    def _restart(self) -> None:
        self._members = {
            f"{cast['name']}-{n + 1}": _Member(
                cast["name"], settings["model"], cast["fault"], self._world["round_seconds"] / cast["speed"]
            )
            for cast, settings in self.order["arm"]["groups"]
            for n in range(cast["count"])
        }
        self.online, self._time = Curve(), 0.0
        self._next_count: float | None = None
        self._roster = None
        self._chosen, self._history, self._lines_read = "", History(), 0

    def _take(self, text: bytes, offset: int) -> None:
        line = parse_line(Round, text)
        if line is None or line.node not in self._members:
            return
        member = self._members[line.node]
        member.tally.add(line)
        member.offsets.append(offset)
        self._time, self._roster = max(self._time, line.time), None
        if self._next_count is None or self._time >= self._next_count:
            self.online.add(self._time, sum(map(self._is_online, self._members.values())))
            step = self._world["round_seconds"] if self.virtual_time else _REAL_COUNT_SECONDS
            self._next_count = self._time + step

    def _history_of(self, name: str) -> History:
        if name != self._chosen:
            self._chosen, self._history, self._lines_read = name, History(), 0
        offsets = self._members[name].offsets
        if len(offsets) > self._lines_read:
            with self._rounds_file.open("rb") as file:
                for offset in offsets[self._lines_read :]:
                    file.seek(offset)
                    if line := parse_line(Round, file.readline()):
                        self._history.add(line)
            self._lines_read = len(offsets)
        return self._history

    def _is_online(self, member: _Member) -> bool:
        last = member.tally.last
        if last is None:
            return False
        period = member.period if self.virtual_time else max(member.period, last.seconds)
        return self._time - last.time <= _MISSED_ROUNDS * period

    def _as_peer(self, name: str, member: _Member) -> Peer:
        tally, last = member.tally, member.tally.last
        final = self._final(name)
        return Peer.model_construct(
            peer_id=name,
            name=name,
            seen=last.time if last else None,
            online=None if member.fault else self._is_online(member),  # a faulty node's rounds are not kept
            role=member.fault or "train",
            round=last.round if last else None,
            model=member.model,
            reward=mean(tally.rewards),
            heldout=(tally.check if final.heldout is None and tally.check else final).heldout,
            round_seconds=member.period if self.virtual_time or not last else last.seconds,
            tasks=tally.recent_by_task(),
            solved=tally.solved,
            learned_from=tally.learned_from,
        )

    def _final(self, name: str) -> Check:
        return Check.model_validate(self._result.get().get("final", {}).get(name, {}))

    def _updated(self) -> float | None:
        return self._rounds_file.stat().st_mtime if self._rounds_file.exists() else None

    def _state(self) -> str:
        if self._result.get():
            return "finished"
        with suppress(OSError):  # a folder that we may not write to cannot be locked
            if Home(self._out).is_running():
                return "running" if self._next_count is not None else "starting"
        return "stopped"
