"""The files of a simulation's folder, for those who write them and those who read them."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import Field

from swarmnode.algorithm.loading import recipe_file
from swarmnode.errors import SwarmnodeError
from swarmnode.sim.scenario import Arm, StoredArm
from swarmnode.storage.blobs import BlobStore
from swarmnode.storage.files import read_as, write_record
from swarmnode.storage.home import Home
from swarmnode.storage.records import HeldOutCheck, Record, RoundMetrics

SUMMARY_FILE, RUN_FILE, ROUNDS_FILE, RESULT_FILE = "summary.json", "run.json", "rounds.jsonl", "result.json"
SWEEP_FILE = "sweep.json"
_RUN_VERSION = 2


class SweepPlan(Record):
    """What the results will be made of, for those who watch before there are any."""

    title: str = ""
    baseline: str | None = None
    runs: list[str] = Field(default_factory=list)


class RunSpec(Record):
    arm: StoredArm
    seed: int
    processes: bool
    # Of recipe files, so that a run cannot resume under an edited one.
    recipe_hashes: list[str] = Field(default_factory=list)
    version: int = 1

    def arm_as_begun(self) -> Arm:
        """Version 1's default recipe is today's `groups`. A run must end on the recipe that it began with."""
        arm = Arm.restored(self.arm)
        renamed = {"default": "groups"} if self.version == 1 else {}
        groups = tuple(
            (spec, one.model_copy(update={"recipe": renamed.get(one.recipe, one.recipe)}))
            for spec, one in arm.groups
        )
        return replace(arm, groups=groups)

    def differences(self, other: "RunSpec") -> list[str]:
        """The names of all that differs between the two, but for their seeds and their numbers of rounds."""
        ours, theirs = self._conditions(), other._conditions()
        return [name for name in ours if ours[name] != theirs[name]]

    def _conditions(self) -> dict[str, object]:
        # Through the settings, so that those added by a later release take their defaults.
        arm = self.arm_as_begun().stored()
        groups = [spec.model_dump() | settings for spec, settings in arm.groups]
        return {
            **{key: [group[key] for group in groups] for key in groups[0]},
            **arm.world.model_dump(exclude={"rounds"}),
            "the swarm's tasks or rules": arm.manifest,
            "a recipe's file": self.recipe_hashes,
            "--processes": self.processes,
        }


class RunResult(Record):
    base: dict[str, HeldOutCheck] = Field(default_factory=dict)  # by group of nodes
    final: dict[str, HeldOutCheck] = Field(default_factory=dict)  # by node
    network_cpu_seconds: float = 0.0
    bytes_sent: float | None = None
    rejected: dict[str, int] | None = None
    distrusted: list[str] = Field(default_factory=list)

    def final_of(self, node: str) -> HeldOutCheck | None:
        """None also if that check sent the node back, since it was then of discarded weights."""
        check = self.final.get(node)
        return check if check and check.rolled_back_to is None else None


@dataclass(frozen=True)
class Run:
    arm: Arm
    seed: int
    folder: Path

    @classmethod
    def within(cls, out: Path, arm: Arm, seed: int) -> "Run":
        return cls(arm, seed, out / "runs" / arm.name / f"seed-{seed}")

    @property
    def name(self) -> str:
        return "/".join(self.folder.parts[-2:])

    @property
    def finished(self) -> bool:
        return (self.folder / RESULT_FILE).exists()

    @property
    def store(self) -> BlobStore:
        return Home(self.folder.parents[2]).store

    def check(self, processes: bool) -> None:
        """An earlier run here can be resumed or lengthened, but not changed."""
        if (earlier := read_as(RunSpec, self.folder / RUN_FILE)) is None:
            return
        is_shorter = self.arm.world.rounds < earlier.arm.world.rounds
        if is_shorter or earlier.differences(self.spec(processes, earlier.version)):
            raise SwarmnodeError(
                f"{self.folder} holds a run with other settings or more rounds. "
                "Choose another --out, or delete that folder."
            )

    def prepare(self, processes: bool) -> None:
        earlier = read_as(RunSpec, self.folder / RUN_FILE)
        if earlier is None or earlier.arm.world.rounds < self.arm.world.rounds:
            self.folder.mkdir(parents=True, exist_ok=True)
            (self.folder / RESULT_FILE).unlink(missing_ok=True)
            spec = self.spec(processes, earlier.version if earlier else _RUN_VERSION)
            write_record(self.folder / RUN_FILE, spec.model_dump(mode="json"))

    def finish(self, result: RunResult) -> None:
        write_record(self.folder / RESULT_FILE, result.as_json())

    def result(self) -> RunResult:
        return read_as(RunResult, self.folder / RESULT_FILE) or RunResult()

    def rounds(self) -> Iterator[RoundMetrics]:
        return read_rounds(self.folder / ROUNDS_FILE)

    def spec(self, processes: bool, version: int) -> RunSpec:
        files = filter(None, (recipe_file(settings.recipe) for _, settings in self.arm.groups))
        hashes = [hashlib.sha256(file.read_bytes()).hexdigest() for file in files]
        return RunSpec(
            arm=self.arm.stored(),
            seed=self.seed,
            processes=processes,
            recipe_hashes=hashes,
            version=version,
        )


def run_names(out: Path) -> list[str]:
    """Such as `swarm/seed-0`."""
    files = out.glob(f"runs/*/seed-*/{RUN_FILE}")
    return sorted(file.parent.relative_to(out / "runs").as_posix() for file in files)


def read_rounds(path: Path) -> Iterator[RoundMetrics]:
    """The last line may be half written."""
    if path.exists():
        with path.open("rb") as file:
            yield from (RoundMetrics.model_validate_json(line) for line in file if line.endswith(b"\n"))
