"""The files of a simulation's folder, for those who write them and those who read them."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from swarmnode.errors import SwarmnodeError
from swarmnode.sim.scenario import Arm
from swarmnode.storage.blobs import BlobStore
from swarmnode.storage.files import read_record, write_record
from swarmnode.storage.home import Home

SUMMARY_FILE, RUN_FILE, ROUNDS_FILE, RESULT_FILE = "summary.json", "run.json", "rounds.jsonl", "result.json"


@dataclass(frozen=True)
class Run:
    arm: Arm
    seed: int
    folder: Path

    @classmethod
    def within(cls, out: Path, arm: Arm, seed: int) -> "Run":
        return cls(arm, seed, out / "runs" / arm.name / f"seed-{seed}")

    @property
    def finished(self) -> bool:
        return (self.folder / RESULT_FILE).exists()

    @property
    def store(self) -> BlobStore:
        return Home(self.folder.parents[2]).store

    def check(self, processes: bool) -> None:
        """An earlier run here can be resumed or lengthened, but not changed."""
        earlier, wanted = read_record(self.folder / RUN_FILE), self._order(processes)
        if earlier is None:
            return
        # Through the settings, so that those added by a later release take their defaults.
        earlier["arm"] = Arm.from_description(earlier["arm"]).described()
        rounds = earlier["arm"]["world"]["rounds"]
        earlier["arm"]["world"]["rounds"] = max(rounds, self.arm.world.rounds)
        if earlier != wanted:
            raise SwarmnodeError(
                f"{self.folder} holds a run with other settings or more rounds. "
                "Choose another --out, or delete that folder."
            )

    def prepare(self, processes: bool) -> None:
        earlier = read_record(self.folder / RUN_FILE)
        if earlier is None or earlier["arm"]["world"]["rounds"] < self.arm.world.rounds:
            self.folder.mkdir(parents=True, exist_ok=True)
            (self.folder / RESULT_FILE).unlink(missing_ok=True)
            write_record(self.folder / RUN_FILE, self._order(processes))

    def result(self) -> dict[str, Any]:
        return read_record(self.folder / RESULT_FILE) or {}

    def lines(self) -> Iterator[dict[str, Any]]:
        return read_lines(self.folder / ROUNDS_FILE)

    def _order(self, processes: bool) -> dict[str, Any]:
        return {"arm": self.arm.described(), "seed": self.seed, "processes": processes}


def read_lines(path: Path) -> Iterator[dict[str, Any]]:
    """The last one may be half written."""
    if path.exists():
        with path.open("rb") as file:
            yield from (json.loads(line) for line in file if line.endswith(b"\n"))
