"""Reads what the dashboard shows from one run of a simulation. Statuses are made from the metrics."""

from array import array
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from swarmnode.dashboard.sources.records import CachedRecord
from swarmnode.dashboard.sources.source import Node, NotFound, Roster
from swarmnode.sim.layout import RESULT_FILE, ROUNDS_FILE, RunResult, RunSpec, resume_advice
from swarmnode.sim.scenario import NodeGroup
from swarmnode.storage.files import read_as
from swarmnode.storage.home import Home
from swarmnode.storage.metrics.curve import Curve
from swarmnode.storage.metrics.log import parse_round
from swarmnode.storage.metrics.summary import NodeSummary
from swarmnode.storage.records import HeldOutCheck, KnownMember, Leaderboard, LoggedGroup, NodeStatus
from swarmnode.storage.rollout_log import ROLLOUTS_FILE, as_rollouts
from swarmnode.storage.tail import Tail

_MISSED_ROUNDS = 2.5
_REAL_COUNT_SECONDS = 1.0


@dataclass
class _Member:
    group: NodeGroup
    model: str
    period: float  # virtual seconds per round
    totals: NodeSummary = field(default_factory=NodeSummary)
    # Where its lines are in the file. Its curves are built on demand, as all nodes' would not fit in memory.
    offsets: "array[int]" = field(default_factory=lambda: array("Q"))


class RunSource:
    simulated = True

    def __init__(self, out: Path, folder: Path, spec: RunSpec) -> None:
        self.spec, self._out, self._rounds_file = spec, out, folder / ROUNDS_FILE
        self._world = spec.arm.world
        self.virtual_time = not spec.processes
        self._result = CachedRecord(folder / RESULT_FILE, RunResult.model_validate)
        self._tail = Tail([self._rounds_file], self._take, self._restart)
        self._roster: Roster | None = None
        self._roster_result: RunResult | None = None
        self._restart()
        # Real nodes keep their groups and their first check in their own homes.
        self._homes = {name: Home(folder / "nodes" / name) for name in self._members if spec.processes}
        keeper = next((home.path for home in self._homes.values()), folder)
        self.rollouts = CachedRecord(keeper / ROLLOUTS_FILE, self._as_named_rollouts)

    def refresh(self, deadline: float) -> float:
        return self._tail.advance(deadline)

    def time(self) -> float:
        return self._time

    def knows_who_is_online(self) -> bool:
        return True

    def leaderboard(self) -> Leaderboard:
        """Simulated nodes publish no adapters."""
        return Leaderboard()

    def roster(self) -> Roster:
        result = self._result.get()
        if self._roster is None or self._roster_result is not result:
            peers = {name: self._as_peer(name, member) for name, member in self._members.items()}
            self._roster = Roster(self.spec.arm.name, self._updated(), peers)
            self._roster_result = result
        return self._roster

    def at_work(self) -> list[KnownMember]:
        """The nodes that the report counts: neither faulty nor unmeasured."""
        return [peer for name, peer in self.roster().peers.items() if self._members[name].group.counts]

    def node(self, name: str | None) -> Node:
        name = name or next(name for name, member in self._members.items() if not member.group.fault)
        if name not in self._members:
            raise NotFound("This run has no such node. Choose another.")
        member, history, result = self._members[name], self._history_of(name), self._result.get()
        history.add_final_check(self._final(name))
        status = NodeStatus(
            state=self._state(),
            updated=self._updated(),
            peer_id=name,
            name=name,
            role=member.group.fault or "train",
            model=member.model,
            round=history.last.round if history.last else 0,
            rounds=self._world.rounds,
            peers=history.last.peers if history.last else 0,
            banned=result.distrusted,
        )
        if status.state == "stopped":
            status.detail = resume_advice(self._out)
        if result.rejected is not None:
            status.rejected = result.rejected
        return Node(status, history, self._base(name))

    def _base(self, name: str) -> HeldOutCheck:
        if name in self._homes:
            return read_as(HeldOutCheck, self._homes[name].baseline_file) or HeldOutCheck()
        return self._result.get().base.get(self._members[name].group.name) or HeldOutCheck()

    def _as_named_rollouts(self, record: dict[str, Any]) -> list[LoggedGroup]:
        names = {home.last_status().peer_id: name for name, home in self._homes.items()}
        groups = as_rollouts(record)
        return [one.model_copy(update={"origin": names.get(one.origin, one.origin)}) for one in groups]

    def _restart(self) -> None:
        self._members: dict[str, _Member] = {}
        for group, settings in self.spec.arm.groups:
            model, period = str(settings["model"]), self._world.round_seconds / group.speed
            for name in group.node_names():
                self._members[name] = _Member(group, model, period)
        self.online, self._time = Curve(), 0.0
        self._next_count: float | None = None
        self._roster = None
        self._chosen, self._history, self._lines_read = "", NodeSummary(keep_curves=True), 0

    def _take(self, text: bytes, offset: int) -> None:
        line = parse_round(text)
        if line is None or line.node not in self._members:
            return
        member = self._members[line.node]
        member.totals.add(line)
        member.offsets.append(offset)
        self._time, self._roster = max(self._time, line.time), None
        if self._next_count is None or self._time >= self._next_count:
            self.online.add(self._time, sum(map(self._is_online, self._members.values())))
            step = self._world.round_seconds if self.virtual_time else _REAL_COUNT_SECONDS
            self._next_count = self._time + step

    def _history_of(self, name: str) -> NodeSummary:
        if name != self._chosen:
            self._chosen, self._history, self._lines_read = name, NodeSummary(keep_curves=True), 0
        offsets = self._members[name].offsets
        if len(offsets) > self._lines_read:
            with self._rounds_file.open("rb") as file:
                for offset in offsets[self._lines_read :]:
                    file.seek(offset)
                    if line := parse_round(file.readline()):
                        self._history.add(line)
            self._lines_read = len(offsets)
        return self._history

    def _is_online(self, member: _Member) -> bool:
        last = member.totals.last
        if last is None:
            return False
        period = member.period if self.virtual_time else max(member.period, last.seconds)
        return self._time - last.time <= _MISSED_ROUNDS * period

    def _as_peer(self, name: str, member: _Member) -> KnownMember:
        totals, last = member.totals, member.totals.last
        final = self._final(name)
        return KnownMember.model_construct(
            peer_id=name,
            name=name,
            seen=last.time if last else None,
            online=None if member.group.fault else self._is_online(member),  # faulty nodes log no rounds
            role=member.group.fault or "train",
            round=last.round if last else None,
            model=member.model,
            reward=totals.reward,
            heldout=(totals.checks.present(self._base(name)) if final.heldout is None else final).heldout,
            round_seconds=member.period if self.virtual_time or not last else totals.round_seconds,
            tasks=totals.reward_by_task,
            solved=totals.solved,
            learned_from=totals.learned_from,
        )

    def _final(self, name: str) -> HeldOutCheck:
        return self._result.get().final_of(name) or HeldOutCheck()

    def _updated(self) -> float | None:
        return self._rounds_file.stat().st_mtime if self._rounds_file.exists() else None

    def _state(self) -> str:
        if self._result.get().model_fields_set:
            return "finished"
        if is_simulating(self._out):
            return "running" if self._next_count is not None else "starting"
        return "stopped"


def is_simulating(out: Path) -> bool:
    with suppress(OSError):  # a folder that we may not write to cannot be locked
        return Home(out).is_running()
    return False
