"""Teams for tests: of real processes in a Lab, or of members in this process."""

import secrets
from contextlib import contextmanager

import numpy as np
import psutil

from swarmnode.protocol.team import MAX_MESSAGE_BYTES, ExchangePlan, TeamOffer
from swarmnode.storage.home import Home
from swarmnode.swarm.swarm_files import SwarmFiles
from swarmnode.team.planning import plan_exchange
from tests.support.lab import LOOPBACK


class RealTeam:
    """Creates a swarm with a shared model in the home `seed`, and starts a seed there."""

    def __init__(self, lab, model, *rules, host=None, has_seed=True):
        self._lab, self._model, self._host = lab, model, host
        listen = "/ip4/0.0.0.0/tcp/4001" if host else LOOPBACK
        self.invite = lab.create("seed", "--shared-model", model, "--listen", listen, *rules, host=host)
        if has_seed:
            self.seed()

    def seed(self):
        self._lab.command("seed", "seed", host=self._host)
        self._lab.wait(lambda: self._lab.status("seed")["state"] == "running", "seed")

    def join(self, name, *flags, host=None):
        model = () if isinstance(self._model, str) else ("--model", self._model)  # a hub name needs no flag
        self._lab.command(name, "join", self.invite, "--threads", 1, *model, *flags, host=host)

    def stop(self, name):
        self._lab.processes[name].terminate()
        assert self._lab.processes[name].wait(120) == 0, self._lab.output(name)

    def peer_id(self, name):
        self._lab.wait(Home(self._lab.folder / name).status_file.exists)
        return Home(self._lab.folder / name).last_status().peer_id

    def status(self, name):
        return Home(self._lab.folder / name).last_status().model_dump()["team"]

    def files(self, name):
        return SwarmFiles(Home(self._lab.folder / name), self.invite).team

    def steps(self, of, seen_by):
        return (self.status(seen_by) or {"steps": {}})["steps"].get(self.peer_id(of), 0)

    def wait_for_steps_from(self, *members, seen_by, least=5, seconds=180):
        """Waits until the team's weights, as each of `seen_by` has them, hold new steps of every member."""
        pairs = [(member, witness) for member in members for witness in seen_by]
        before = {member: max(self.steps(member, one) for one in (member, *seen_by)) for member in members}
        self._lab.wait(
            lambda: all(self.steps(member, witness) >= before[member] + least for member, witness in pairs),
            *members,
            *seen_by,
            seconds=seconds,
        )

    def wait_for_an_exchange_to_begin(self, name):
        """A member hands over its weights in a file, which stays untouched between exchanges."""
        count, file = self.status(name)["exchanges"], self.files(name).exchange_file
        self._lab.wait(lambda: self.status(name)["exchanges"] > count, name)
        written = file.stat().st_mtime
        self._lab.wait(lambda: file.stat().st_mtime > written, name)

    def averaging_process(self, name):
        return next(one for one in self._lab.children(name) if "swarmnode.team.worker" in one.cmdline())

    def processes(self, name):
        return [psutil.Process(self._lab.processes[name].pid), *self._lab.children(name)]

    @contextmanager
    def asleep(self, name):
        processes = self.processes(name)
        for process in processes:
            process.suspend()
        try:
            yield
        finally:
            for process in processes:
                process.resume()


def exchange(*nodes, meanwhile=lambda: None, missed_by=(), **changes):
    """An exchange with a plain weighted mean. Offers and plans go through their wire format."""
    members = {node.member.peer_id: node.member for node in nodes}
    extra = {name: {"links": tuple(members)} | changes.get(name, {}) for name in members}
    offers = {
        name: TeamOffer.decode(member.offer().model_copy(update=extra[name]).encode(), MAX_MESSAGE_BYTES)
        for name, member in members.items()
    }
    plan = ExchangePlan.decode(
        plan_exchange(offers, next(iter(members)), secrets.token_bytes(16), "now").encode(), MAX_MESSAGE_BYTES
    )
    mean = sum(seat.weight * members[seat.peer_id].contribution(plan) for seat in plan.seats)
    meanwhile()
    for node in nodes:
        if node not in missed_by:
            node.has_worked = node.member.finish(plan, np.float32(mean))
    return plan
