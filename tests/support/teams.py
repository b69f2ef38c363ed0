"""A team of real processes in a Lab."""

from contextlib import contextmanager

import psutil

from swarmnode.storage.home import Home
from swarmnode.swarm.swarm_files import SwarmFiles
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
        return self._lab.status(name)["peer_id"]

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
