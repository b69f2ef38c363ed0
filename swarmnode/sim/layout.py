"""The files of a simulation's folder, shared by the simulator and the dashboard."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import Field, model_validator

from swarmnode.algorithm.loading import recipe_file
from swarmnode.errors import SwarmnodeError
from swarmnode.sim.scenario import Arm, StoredArm
from swarmnode.storage.blobs import BlobStore
from swarmnode.storage.files import read_as, write_record
from swarmnode.storage.home import Home
from swarmnode.storage.migrations.simulation import converted_run_spec
from swarmnode.storage.records import HeldOutCheck, Record, RoundMetrics

SUMMARY_FILE, RUN_FILE, ROUNDS_FILE, RESULT_FILE = "summary.json", "run.json", "rounds.jsonl", "result.json"
SWEEP_FILE = "sweep.json"
_RUN_VERSION = 3


class SweepPlan(Record):
    """The runs that a simulation will play, so that the dashboard can show them before there are results."""

    title: str = ""
    baseline: str | None = None
    runs: list[str] = Field(default_factory=list)


class RunSpec(Record):
    """run.json: the settings that a run began with."""

    arm: StoredArm
    seed: int
    processes: bool
    recipe_hashes: list[str] = Field(default_factory=list)  # a run cannot resume under an edited recipe
    default_recipe: str  # what the recipe `default` meant when the run began
    version: int = _RUN_VERSION

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, fields: object) -> object:
        return converted_run_spec(fields)

    def arm_as_begun(self) -> Arm:
        """The arm with `default` resolved, so that a run ends on the recipe that it began with."""
        arm, resolved = Arm.restored(self.arm), {"recipe": self.default_recipe}
        groups = tuple(
            (spec, settings.model_copy(update=resolved) if settings.recipe == "default" else settings)
            for spec, settings in arm.groups
        )
        return replace(arm, groups=groups)

    def differences(self, other: "RunSpec") -> list[str]:
        """The names of the settings in which two runs differ, ignoring the seed and the number of rounds."""
        ours, theirs = self._conditions(), other._conditions()
        return [name for name in ours if ours[name] != theirs[name]]

    def _conditions(self) -> dict[str, object]:
        # Restoring the settings fills in the default of any setting that the record lacks.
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
        """A node's last held-out check. None if that check caused a rollback, which discarded its weights."""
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
        """Raises if the folder holds a different run. A stored run can only be resumed or lengthened."""
        if (earlier := read_spec(self.folder)) is None:
            return
        is_shorter = self.arm.world.rounds < earlier.arm.world.rounds
        if is_shorter or earlier.differences(self.spec(processes, earlier.default_recipe)):
            raise SwarmnodeError(
                f"{self.folder} holds a run with other settings or more rounds. "
                "Choose another --out, or delete that folder."
            )

    def prepare(self, processes: bool) -> None:
        earlier = read_spec(self.folder)
        if earlier is None or earlier.arm.world.rounds < self.arm.world.rounds:
            self.folder.mkdir(parents=True, exist_ok=True)
            (self.folder / RESULT_FILE).unlink(missing_ok=True)
            spec = self.spec(processes, earlier.default_recipe if earlier else "default")
            write_record(self.folder / RUN_FILE, spec.model_dump(mode="json"))

    def finish(self, result: RunResult) -> None:
        write_record(self.folder / RESULT_FILE, result.as_json())

    def result(self) -> RunResult:
        return read_as(RunResult, self.folder / RESULT_FILE) or RunResult()

    def rounds(self) -> Iterator[RoundMetrics]:
        return read_rounds(self.folder / ROUNDS_FILE)

    def spec(self, processes: bool, default_recipe: str) -> RunSpec:
        files = filter(None, (recipe_file(settings.recipe) for _, settings in self.arm.groups))
        hashes = [hashlib.sha256(file.read_bytes()).hexdigest() for file in files]
        return RunSpec(
            arm=self.arm.stored(),
            seed=self.seed,
            processes=processes,
            recipe_hashes=hashes,
            default_recipe=default_recipe,
        )


def read_spec(folder: Path) -> RunSpec | None:
    return read_as(RunSpec, folder / RUN_FILE)


def run_names(out: Path) -> list[str]:
    """The names of the runs stored in a simulation's folder, such as `swarm/seed-0`."""
    files = out.glob(f"runs/*/seed-*/{RUN_FILE}")
    return sorted(file.parent.relative_to(out / "runs").as_posix() for file in files)


def read_rounds(path: Path) -> Iterator[RoundMetrics]:
    """The rounds logged so far. A half-written last line is skipped."""
    if path.exists():
        with path.open("rb") as file:
            yield from (RoundMetrics.model_validate_json(line) for line in file if line.endswith(b"\n"))
