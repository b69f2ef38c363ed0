"""Reads a scenario file into arms, each with the full settings of every node.

The order of precedence is: a group of nodes, its arm, a command-line flag, the top of the file. So one flag
can scale a whole simulation without erasing the differences between its arms.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field, JsonValue, field_validator

from swarmnode.algorithm.loading import LoadedRecipe
from swarmnode.config.models import RulesSettings
from swarmnode.config.settings import LEARNING_SETTINGS, Settings
from swarmnode.config.user_input import (
    Options,
    Sourced,
    flag,
    read_toml,
    refuse_unknown,
    sourced,
    split_at_commas,
    validated,
)
from swarmnode.envs.catalog import entries_for
from swarmnode.envs.taskset import usable_tasks
from swarmnode.errors import SwarmnodeError
from swarmnode.inference.scripted import SCRIPTED
from swarmnode.protocol.manifest import FormatName, Manifest
from swarmnode.storage.blobs import BlobStore
from swarmnode.swarm.organising.rules import manifest_for

DEFAULT_SCENARIO = Path(__file__).with_name("default.toml")
_NAME = re.compile(r"[A-Za-z0-9][\w.+-]{0,39}", re.ASCII)
_LISTED = "docs/simulation.md lists them."
_Rounds = Annotated[float, Field(ge=0)]

Fault = Literal[
    "false_reward",
    "wrong_question",
    "marker_before",
    "marker_inside",
    "marker_after",
    "marker_middle",
    "marker_reworded",
    "marker_everywhere",
    "marker_in_steps",
    "marker_in_answer",
    "padding",
    "inverted",
    "special_tokens",
    "flood",
    "replay",
    "many_identities",
    "stall",
]


class Sweep(Options):
    format: Literal[1] = 1
    title: str = ""
    seeds: Annotated[tuple[Annotated[int, Field(ge=0)], ...], Field(min_length=1)] = (0,)
    baseline: str | None = None
    target: float | None = Field(None, allow_inf_nan=False)  # a held-out score, to report the time to

    @field_validator("seeds", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        return value.split(",") if isinstance(value, str) else [value] if type(value) is int else value


class Partition(Options):
    start: _Rounds
    end: _Rounds
    share: float = Field(0.5, gt=0, lt=1)


class World(Options):
    """An arm's network and timing. Times are in rounds of a node of speed 1, unless named as seconds."""

    rounds: int = Field(20, ge=1)
    round_seconds: float = Field(10.0, ge=0.1)
    answer_format: FormatName = "short"
    alone: bool = False
    latency_seconds: float = Field(0.0, ge=0)
    loss: float = Field(0.0, ge=0, le=1)
    churn: float = Field(0.0, ge=0, lt=1)
    uptime: float = Field(10.0, gt=0)
    partitions: tuple[Partition, ...] = ()
    shared_model: bool = False
    megabits: float | None = Field(None, gt=0)  # each member's link, a second and each way, for weights
    exchange_seconds: float = Field(0.25, ge=0, le=3600)  # of CPU time that an exchange costs a real member
    eval_nodes: int = Field(2, ge=0)
    marker: str = Field("", max_length=200)


class NodeGroup(Options):
    """A group of identical nodes in a scenario: their number, speed, fault and the like."""

    name: str = Field("node", pattern=f"^{_NAME.pattern}$")
    count: int = Field(1, ge=1, le=100_000)
    speed: float = Field(1.0, ge=0.001, le=1000)
    joins: _Rounds = 0.0
    leaves: _Rounds | None = None
    skill: float = Field(0.4, ge=0, le=1)
    knows: Annotated[tuple[str, ...], BeforeValidator(split_at_commas)] = ()
    warm_start_steps: int = Field(60, ge=1)
    worked: bool = False
    vouched: bool = False
    measured: bool = True
    fault: Fault | None = None

    @property
    def counts(self) -> bool:
        """Whether this group's nodes count in the results."""
        return self.measured and not self.fault

    def node_names(self) -> list[str]:
        return [f"{self.name}-{n + 1}" for n in range(self.count)]


class StoredArm(BaseModel):
    name: str
    world: World
    manifest: str  # in hex
    groups: list[tuple[NodeGroup, dict[str, JsonValue]]]


@dataclass(frozen=True)
class Arm:
    name: str
    world: World
    manifest: Manifest
    groups: tuple[tuple[NodeGroup, Settings], ...]

    def nodes(self) -> list[tuple[str, NodeGroup, Settings]]:
        return [(name, spec, settings) for spec, settings in self.groups for name in spec.node_names()]

    @cached_property
    def team(self) -> dict[str, Settings]:
        """The nodes that train the shared model, which is that of the first node that could."""
        able = {
            name: one
            for name, spec, one in self.nodes()
            if one.model != SCRIPTED and one.tuning == "lora" and one.role != "contribute" and not spec.knows
        }
        first = next(((one.model, one.lora_rank) for one in able.values() if self.world.shared_model), None)
        return {name: one for name, one in able.items() if (one.model, one.lora_rank) == first}

    @cached_property
    def measured(self) -> set[str]:
        return {name for name, spec, _ in self.nodes() if spec.counts}

    def stored(self) -> StoredArm:
        groups = [
            (spec, one.model_dump(mode="json", include=set(LEARNING_SETTINGS))) for spec, one in self.groups
        ]
        return StoredArm(
            name=self.name, world=self.world, manifest=self.manifest.encode().hex(), groups=groups
        )

    @classmethod
    def restored(cls, stored: StoredArm) -> "Arm":
        manifest = bytes.fromhex(stored.manifest)
        groups = tuple((spec, Settings.model_validate(settings)) for spec, settings in stored.groups)
        return cls(stored.name, stored.world, Manifest.decode(manifest, len(manifest)), groups)


@dataclass(frozen=True)
class Scenario:
    sweep: Sweep
    arms: tuple[Arm, ...]  # the arms to play
    arm_names: tuple[str, ...]  # every arm in the file
    arm_named: Callable[[str], Arm]  # loads its tasks, and so may raise SwarmnodeError


def load_scenario(path: str | Path | None, flags: Mapping[str, Any], store: BlobStore) -> Scenario:
    place = str(path or "the default scenario")
    top = sourced(read_toml(Path(path or DEFAULT_SCENARIO)), place)
    if "seed" in top and "seeds" not in top:
        top["seeds"] = top.pop("seed")
    given = {name: (value, flag(name)) for name, value in flags.items() if value is not None}
    if "seed" in given:
        given["seeds"] = given.pop("seed")
    only = given.pop("arms", ((), ""))[0]
    tables, where = top.pop("arms", ({"swarm": {}}, ""))
    if (
        not tables
        or not isinstance(tables, dict)
        or not all(isinstance(one, dict) for one in tables.values())
    ):
        raise SwarmnodeError(f"{where} must hold a table for each arm, like [arms.solo].")
    if "nodes" in given and isinstance(top.get("nodes", (0,))[0], list):
        raise SwarmnodeError(
            f"{place} has groups of nodes, so --nodes is unclear. Change their counts there."
        )
    top |= given
    arm_keys = {
        "nodes",
        "skill",
        "warm_start_steps",
        *World.model_fields,
        *RulesSettings.model_fields,
        *LEARNING_SETTINGS,
    }
    refuse_unknown(top, {*arm_keys, *Sweep.model_fields}, _LISTED)
    sweep = validated(Sweep, top)
    for name in (*only, *filter(None, [sweep.baseline])):
        if name not in tables:
            raise SwarmnodeError(f"{place} has no arm {name!r}. Its arms are {', '.join(tables)}.")
    if len({name.lower() for name in tables}) < len(tables) or not all(map(_NAME.fullmatch, tables)):
        raise SwarmnodeError(
            f"Arms in {place} name folders: give them distinct names of letters, digits and dashes."
        )
    own_keys = {name: sourced(table, f"arm {name} of {place}") for name, table in tables.items()}
    for own in own_keys.values():
        refuse_unknown(own, arm_keys, _LISTED)

    @cache
    def arm_named(name: str) -> Arm:
        return _arm(name, top | own_keys[name], store)

    arms = tuple(arm_named(name) for name in tables if not only or name in only)
    sweep = sweep.model_copy(update={"seeds": tuple(dict.fromkeys(sweep.seeds))})
    return Scenario(sweep, arms, tuple(tables), arm_named)


def _arm(name: str, found: Sourced, store: BlobStore) -> Arm:
    found = {"eval_every": (0, "")} | found
    world, shared = validated(World, found), validated(Settings, found)
    entries = entries_for(shared.tasks or ["starter"], shared, store)
    rules = shared.rules() | {"max_new_tokens": shared.max_new_tokens}
    manifest = manifest_for("simulation", bytes(16), entries, rules, store)
    world = world.model_copy(update={"answer_format": manifest.answer_format})
    inherited = {key: entry for key, entry in found.items() if key != "tasks"}
    nodes, where = found.get("nodes", (4, ""))
    listed = isinstance(nodes, list) and nodes and all(isinstance(table, dict) for table in nodes)
    groups = []
    for own in [sourced(table, where) for table in nodes] if listed else [{"count": (nodes, where)}]:
        refuse_unknown(own, {*NodeGroup.model_fields, *LEARNING_SETTINGS}, _LISTED)
        spec, settings = validated(NodeGroup, inherited | own), validated(Settings, inherited | own)
        if spec.fault:
            settings = settings.model_copy(update={"model": SCRIPTED})
        if not settings.model:
            raise SwarmnodeError(
                f'Arm {name} has no model. Set model = "a hub name, a folder or {SCRIPTED}".'
            )
        if str(spec.fault).startswith("marker") and not world.marker:
            raise SwarmnodeError(f'Arm {name} has a {spec.fault} fault but no phrase. Set marker = "...".')
        tasks = usable_tasks(manifest, settings.tasks, settings.group_size, store)
        games = [entry.id for entry in tasks.drawn if tasks.task(entry.id).max_turns > 1]
        if games and settings.model == SCRIPTED:
            raise SwarmnodeError(
                f"A scripted node of arm {name} cannot play the turns of {games[0]}. Give it a model."
            )
        if spec.knows and settings.model == SCRIPTED:
            raise SwarmnodeError(
                f"A scripted node of arm {name} cannot learn what `knows` names. Set `skill`."
            )
        usable_tasks(manifest, spec.knows, settings.group_size, store)
        LoadedRecipe(settings)
        groups.append((spec, settings))
    if len({spec.name for spec, _ in groups}) < len(groups):
        raise SwarmnodeError(f"{where} has two groups of one name. Give each its own name.")
    if not any(spec.counts for spec, _ in groups):
        raise SwarmnodeError(
            f"Arm {name} has only faulty or unmeasured nodes, so there is nothing to measure."
        )
    arm = Arm(name, world, manifest, tuple(groups))
    if world.shared_model and (world.alone or not arm.team):
        raise SwarmnodeError(
            f"Arm {name} has shared_model, which needs nodes that train a LoRA adapter and are not alone."
        )
    return arm
