"""The files of a simulation's folder, shared by the simulator and the dashboard."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import Field, model_validator

from swarmnode.algorithm.loading import recipe_file
from swarmnode.errors import SwarmnodeError
from swarmnode.protocol.codec import Rejected
from swarmnode.sim.scenario import Arm, StoredArm
from swarmnode.storage.blobs import BlobStore
from swarmnode.storage.files import read_as, write_record
from swarmnode.storage.home import Home, shell_path
from swarmnode.storage.migrations.simulation import converted_run_spec, plan_file
from swarmnode.storage.records import HeldOutCheck, Record, RoundMetrics

SUMMARY_FILE, RUN_FILE, ROUNDS_FILE, RESULT_FILE = "summary.json", "run.json", "rounds.jsonl", "result.json"
SWEEP_FILE = "sweep.json"
_RUN_VERSION = 3


class SweepPlan(Record):
    """sweep.json: what the last command set out to do. The dashboard and `--resume` work from it."""

    title: str = ""
    baseline: str | None = None
    target: float | None = None
    runs: list[str] = Field(default_factory=list)  # those that the results are made of
    unfinished: list[str] | None = None  # the runs that are left out only because they are unfinished
    colour_order: list[str] = Field(default_factory=list)  # every arm that the folder has known
    jobs: int | None = None  # decides the thread count, which affects rounding
    directory: str | None = None  # what the runs' relative paths to models and recipes start from

    def select(self, present: Sequence[str], out: Path) -> tuple[list[str], list[str]]:
        """Of the runs that are `present`: those to compare, and those that are left out as unfinished."""
        compared = [name for name in self.runs if name in present] or list(present)
        others = present if self.unfinished is None else self.unfinished
        return compared, [
            name
            for name in others
            if name in present and name not in compared and not (out / "runs" / name / RESULT_FILE).exists()
        ]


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

    @classmethod
    def stored(cls, folder: Path, spec: RunSpec) -> "Run":
        try:
            return cls(Arm.restored(spec.arm), spec.seed, folder)
        except (ValueError, Rejected):
            raise SwarmnodeError(
                f"This release cannot read the settings in {folder / RUN_FILE}.",
                "Upgrade swarmnode, or give another --out.",
            ) from None

    def as_begun(self) -> "Run":
        """The prepared run as it must be played, with the recipe that `default` meant when it began."""
        spec = read_spec(self.folder)
        assert spec
        return replace(self, arm=spec.arm_as_begun())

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
        if changed := earlier.differences(self.spec(processes, earlier.default_recipe)):
            raise SwarmnodeError(
                f"{self.folder} holds a run that differs from this one in: {', '.join(changed)}.",
                "Undo that change, or choose another --out.",
            )
        if (rounds := earlier.arm.world.rounds) > self.arm.world.rounds:
            asked = f"{rounds} rounds, and cannot be shortened to {self.arm.world.rounds}"
            if not self.finished:
                cause = f"{self.folder} holds an unfinished run of {asked}."
                raise SwarmnodeError(cause, resume_advice(self.folder.parents[2]))
            raise SwarmnodeError(
                f"{self.folder} holds a run of {asked}.",
                f"Give arm {self.arm.name} {rounds} rounds or more, name other arms with --arm, "
                "or choose another --out.",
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


def resume_command(out: Path) -> str:
    """The command that finishes the runs in `out`. A user can paste it in any directory."""
    return f"swarmnode simulate --resume --out {shell_path(out.absolute())}"


def resume_advice(out: Path) -> str:
    return f"`{resume_command(out)}` resumes it."


def read_plan(out: Path) -> SweepPlan:
    return read_as(SweepPlan, plan_file(out / SWEEP_FILE)) or SweepPlan()


def newest_first(folders: Iterable[Path]) -> list[Path]:
    """Orders the folders of runs by when each was begun or last lengthened."""
    return sorted(folders, key=lambda folder: (folder / RUN_FILE).stat().st_mtime, reverse=True)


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
