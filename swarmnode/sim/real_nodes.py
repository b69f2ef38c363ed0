"""Plays one run of one arm as real `join` processes, with real libp2p on loopback."""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Iterable

from swarmnode.config.settings import ENV_PREFIX, LEARNING_SETTINGS, Settings
from swarmnode.envs.dice import Dice
from swarmnode.errors import SwarmnodeError
from swarmnode.inference.scripted import SCRIPTED
from swarmnode.model.source import locate
from swarmnode.protocol.envelope import MANIFEST, seal
from swarmnode.protocol.invite import Invite
from swarmnode.protocol.manifest import swarm_id
from swarmnode.sim.layout import ROUNDS_FILE, Run, RunResult, read_rounds
from swarmnode.sim.scenario import Arm
from swarmnode.storage.files import json_line, write_atomically
from swarmnode.storage.home import Home
from swarmnode.storage.records import RoundMetrics
from swarmnode.swarm.organising.shared_model import shared_model_of
from swarmnode.swarm.swarm_files import SwarmFiles

_VIRTUAL_WORLD = ("latency_seconds", "loss", "churn", "partitions", "marker", "megabits")
_VIRTUAL_GROUP = ("speed", "joins", "leaves", "fault", "knows")


def require_real(arm: Arm) -> None:
    asked = [name for name in _VIRTUAL_WORLD if getattr(arm.world, name)]
    for spec, settings in arm.groups:
        asked += [
            name for name in _VIRTUAL_GROUP if getattr(spec, name) != type(spec).model_fields[name].default
        ]
        if settings.model == SCRIPTED:
            asked.append("a scripted model")
    if asked:
        raise SwarmnodeError(
            f"Arm {arm.name} uses {asked[0]}, which real nodes cannot. Leave --processes out."
        )


class RealNodes:
    def __init__(self, run: Run) -> None:
        self._run = run = run.as_begun()
        (run.folder / ROUNDS_FILE).write_bytes(b"")  # it is filled again from the nodes' own logs
        self._homes = {name: Home(run.folder / "nodes" / name) for name, _, _ in run.arm.nodes()}
        for home in self._homes.values():
            home.make()
            if run.store.folder.exists():
                shutil.copytree(run.store.folder, home.store.folder, dirs_exist_ok=True)
        self._names = {home.identity().peer_id: name for name, home in self._homes.items()}
        organiser, manifest = next(iter(self._homes.values())).identity(), run.arm.manifest
        teachers = tuple(
            self._homes[name].identity().public_key for name, spec, _ in run.arm.nodes() if spec.vouched
        )
        manifest = manifest.model_copy(update={"teachers": teachers or None})
        if member := next(iter(run.arm.team.values()), None):
            shared = shared_model_of(locate(str(member.model)), member.lora_rank)
            manifest = manifest.model_copy(update={"shared_model": shared})
        swarm = swarm_id(organiser.public_key, manifest.salt)
        invite = Invite(swarm=swarm).to_text()
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._checked = [
            name
            for spec, _ in run.arm.groups
            if spec.counts
            for name in spec.node_names()[: run.arm.world.eval_nodes]
        ]
        self._sizes: dict[str, int] = {}  # the size of each node's metrics file when it was last read
        self._copied: set[tuple[str, int]] = set()
        for name, _, settings in run.arm.nodes():
            SwarmFiles(self._homes[name], invite).save_manifest(
                seal(organiser, swarm, MANIFEST, 1, manifest.encode())
            )
            self._processes[name] = self._start(name, settings, invite)

    def is_done(self) -> bool:
        codes = {name: process.poll() for name, process in self._processes.items()}
        for name, code in codes.items():
            if code:
                said = (
                    (self._homes[name].path / "output.log").read_text(errors="replace").strip().splitlines()
                )
                raise SwarmnodeError(f"Node {name} of arm {self._run.arm.name} failed. {''.join(said[-1:])}")
        self._copy_new_lines()
        if None in codes.values():
            return False
        self._finish(self._lines(self._homes))
        return True

    def _copy_new_lines(self) -> None:
        """Copies the nodes' new metrics to the run's log.

        It reads whole files, which a resume may shorten.
        """
        files = {name: home.metrics_file for name, home in self._homes.items()}
        sizes = {name: file.stat().st_size for name, file in files.items() if file.exists()}
        lines = self._lines(name for name in sizes if sizes[name] != self._sizes.get(name))
        self._sizes = sizes
        with (self._run.folder / ROUNDS_FILE).open("ab") as file:
            file.writelines(
                json_line(one.as_json()) for one in lines if (one.node, one.round) not in self._copied
            )
        self._copied |= {(line.node, line.round) for line in lines}

    def stop(self) -> None:
        for process in self._processes.values():
            process.terminate()
        for process in self._processes.values():
            process.wait()

    def _start(self, name: str, settings: Settings, invite: str) -> "subprocess.Popen[bytes]":
        home, world = self._homes[name], self._run.arm.world
        # The last round is always checked.
        every = (
            settings.eval_every
            if settings.eval_every and not world.rounds % settings.eval_every
            else world.rounds
        )
        values = settings.model_dump(mode="json", include=set(LEARNING_SETTINGS), exclude_none=True) | {
            "invite": invite,
            "home": str(home.path),
            "rounds": world.rounds,
            "seed": Dice("node", self._run.seed, name).seed(),
            "listen": "/ip4/127.0.0.1/tcp/0",
            "local_discovery": not world.alone,
            "share_weights": name in self._run.arm.team,
            "eval_every": every if name in self._checked else 0,
        }
        config = home.path / "settings.toml"
        config.write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in values.items()))
        environment = {key: value for key, value in os.environ.items() if not key.startswith(ENV_PREFIX)}
        command = [sys.executable, "-P", "-m", "swarmnode", "join", "--config", str(config)]
        with (home.path / "output.log").open("wb") as output:
            return subprocess.Popen(command, stdout=output, stderr=output, env=environment)

    def _lines(self, names: Iterable[str]) -> list[RoundMetrics]:
        lines = []
        for name in names:
            for line in read_rounds(self._homes[name].metrics_file):
                line.node, line.origins = name, [self._names.get(origin, origin) for origin in line.origins]
                lines.append(line)
        return sorted(lines, key=lambda line: line.time)

    def _finish(self, lines: list[RoundMetrics]) -> None:
        write_atomically(self._run.folder / ROUNDS_FILE, b"".join(json_line(one.as_json()) for one in lines))
        final = {line.node: line.figures() for line in lines if line.heldout is not None}
        rejected = sum(
            (Counter(home.last_status().rejected) for home in self._homes.values()), Counter[str]()
        )
        self._run.finish(
            RunResult(base={}, final=final, network_cpu_seconds=0.0, bytes_sent=None, rejected=rejected)
        )
