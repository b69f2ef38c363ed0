"""The settings, grouped by topic. Each field is also a flag, a SWARMNODE_* variable and a TOML key."""

import importlib.util
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator

from swarmnode.config.user_input import Options, read_hours, read_size, read_token_count, split_at_commas
from swarmnode.protocol.address import MAX_ADDRESSES, check_announce, check_listen, parse_peer
from swarmnode.protocol.codec import Label
from swarmnode.protocol.identity import public_key_of
from swarmnode.protocol.manifest import MAX_FUEL, MAX_RANK, FormatName, PromptText
from swarmnode.protocol.messages import MAX_GROUP_SIZE, MAX_TURNS

MAX_GROUPS = 4096  # in one round
SMALL_FILES_BYTES = 12 * 10**6  # logs, and what the dashboard reads
_ARCHIVE_BYTES = 10**9
_ARCHIVE_SHARE, _PUBLISHED_SHARE, METRICS_SHARE = 0.3, 0.15, 0.1  # of --max-disk
PROMPT_RULES = ("answer_format", "instruction", "system_prompt", "thinking")
TASK_RULES = ("tools", "max_calls", "fuel", "partial_credit", "rubric")


def _each(check: Callable[[str], object]) -> AfterValidator:
    def validate(items: tuple[str, ...]) -> tuple[str, ...]:
        for item in items:
            check(item)
        return items

    return AfterValidator(validate)


def _size(least: int) -> BeforeValidator:
    return BeforeValidator(lambda value: value if value is None else read_size(value, least))


def _server(url: str) -> str:
    match = re.fullmatch(r"https?://(?:[^\s/@:\[\]]+|\[[\w:.%]+\])(?::([0-9]{1,5}))?(?:/\S*)?", url)
    if not match or int(match[1] or 0) > 65535:
        raise ValueError("give a URL like http://localhost:8000/v1")
    return url


def _device(name: str) -> str:
    name, card = name.replace(" ", ""), r"cuda:(0|[1-9]\d?)"
    if not re.fullmatch(rf"auto|all|mps|cuda|cpu(,cpu){{0,63}}|{card}(,{card})*", name):
        raise ValueError(
            "choose auto, all, cpu, mps, cuda, a card like cuda:1, or several like cuda:0,cuda:2"
        )
    devices = name.split(",")
    if "cuda" in name and len(set(devices)) < len(devices):
        raise ValueError("name each card once")
    return name


_Text = Annotated[str, Field(min_length=1)]
_Url = Annotated[_Text, AfterValidator(_server)]
_TextOrPath = Annotated[
    _Text, BeforeValidator(lambda value: str(value) if isinstance(value, Path) else value)
]
_List = Annotated[tuple[str, ...], BeforeValidator(split_at_commas)]


class HomeSettings(Options):
    invite: _Text | None = Field(None, description="An invite, or a built-in swarm's name.")
    home: Path = Field(Path("~/.swarmnode"), validate_default=True, description="The node's own folder.")
    name: Label | None = Field(
        None, description="The name that the swarm sees. Default: a nickname made from the key."
    )

    @field_validator("home", mode="before")
    @classmethod
    def _absolute(cls, value: Any) -> Path:
        if not isinstance(value, str | Path) or not str(value).strip():
            raise ValueError("give a folder's path")
        return Path(os.path.expanduser(value)).absolute()  # noqa: PTH111 - Path's raises on an unknown user


class DiskSettings(Options):
    max_disk: Annotated[int | None, _size(10**6)] = Field(
        None, description="Disk space for the home's checkpoints, archive, metrics and logs, like 500MB."
    )
    archive: bool = Field(
        False, description="Keep verified episodes, for newcomers and `dataset`. Default: only a seed does."
    )
    publish: bool = Field(False, description="Offer this node's adapter to the swarm's members.")

    def archive_bytes(self, role: str) -> int:
        if self.max_disk is None:
            return _ARCHIVE_BYTES
        if role == "seed":
            share = 1 - _PUBLISHED_SHARE if self.publish else 1
            return max(self.max_disk // 2, int(self.max_disk * share) - SMALL_FILES_BYTES)
        return int(self.max_disk * _ARCHIVE_SHARE)

    @property
    def checkpoint_bytes(self) -> int | None:
        """What `max_disk` leaves for a training node's checkpoints, including one being written."""
        share = 1 - METRICS_SHARE
        if self.archive:
            share -= _ARCHIVE_SHARE
        if self.publish:
            share -= _PUBLISHED_SHARE
        return None if self.max_disk is None else int(self.max_disk * share) - SMALL_FILES_BYTES


class NetworkSettings(DiskSettings, HomeSettings):
    peer: Annotated[_List, _each(parse_peer)] = Field(
        (), description="A peer's multiaddress. May be repeated."
    )
    listen: Annotated[_List, _each(check_listen)] = Field(
        (),
        max_length=MAX_ADDRESSES,
        description="A multiaddress to listen on. May be repeated. Default: a TCP port that the home keeps.",
    )
    announce: Annotated[_List, _each(check_announce)] = Field(
        (),
        max_length=MAX_ADDRESSES,
        description="An address to give peers in place of the --listen addresses. May be repeated.",
    )
    relay: Annotated[_List, _each(parse_peer)] = Field(
        (), description="A seed that relays calls to this node. Default: if behind NAT, each public --peer."
    )
    upnp: bool = Field(False, description="Ask the router to forward a port.")
    transport: Literal["auto", "daemon", "libp2p"] = Field(
        "auto", description="go-libp2p's daemon, or py-libp2p. auto is the daemon, except on Windows."
    )
    relay_service: bool = Field(
        False, description="Relay calls between members behind NAT. Default: only a seed does."
    )
    max_relay: Annotated[int, _size(10**6)] = Field(
        100 * 10**9, description="The most data to relay in a day. Default: 100GB."
    )
    local_discovery: bool = Field(True, description="Find this user's other nodes on this machine.")
    lan_discovery: bool = Field(
        False, description="Find nodes on the local network. Needs --transport libp2p."
    )
    share_weights: bool = Field(
        True, description="Average weights with the team, in a swarm that was created with --shared-model."
    )
    max_bandwidth: Annotated[int | None, _size(1000)] = Field(
        None,
        description="The most gossip per second, both ways together, like 20KB. Also for weights.",
    )

    @property
    def host(self) -> str:
        if self.transport != "auto":
            return self.transport
        return "libp2p" if os.name == "nt" else "daemon"

    @field_validator("lan_discovery")
    @classmethod
    def _host_with_mdns(cls, wanted: bool, info: ValidationInfo) -> bool:
        if wanted and info.data.get("transport") != "libp2p" and os.name != "nt":
            raise ValueError("only py-libp2p has it, so add --transport libp2p")
        return wanted

    @field_validator("relay_service")
    @classmethod
    def _host_that_relays(cls, wanted: bool, info: ValidationInfo) -> bool:
        if wanted and (info.data.get("transport") == "libp2p" or os.name == "nt"):
            raise ValueError("py-libp2p does not relay, so it needs --transport daemon, on Linux or macOS")
        return wanted


class EnvironmentSettings(Options):
    """Tools, the sandbox and the judge."""

    tools: _List = Field((), description="What the model may call: python, calculator, search, or FILE.py.")
    max_calls: int = Field(4, ge=1, lt=MAX_TURNS, description="Tool calls in one episode.")
    fuel: int = Field(
        5 * 10**9, ge=10**7, le=MAX_FUEL, description="WebAssembly instructions that a program may run."
    )
    partial_credit: bool = Field(False, description="Reward code by the share of its tests that it passes.")
    rubric: _TextOrPath | None = Field(
        None, description="A text file by which a judge scores the task files."
    )
    judge: _Url | None = Field(None, description="An OpenAI-compatible server that judges for this node.")
    judge_model: _Text | None = Field(None, description="The judge's model. Default: its server's first.")
    token_budget: Annotated[int | None, BeforeValidator(read_token_count)] = Field(
        None,
        ge=0,
        lt=2**63,
        description="The most tokens that this home may buy from its endpoint and judge, over all runs, like "
        "5M. Default: the home's last budget, or else 1M with an API key and no limit without.",
    )


class ImportSettings(EnvironmentSettings):
    question_column: _Text | None = Field(
        None,
        description='The column of questions, or a template like "{Body} {Question}". Default: detected.',
    )
    answer_column: _Text | None = Field(None, description="A task file's answers. Default: detected.")
    answer_check: Literal[
        "auto", "exact", "cased", "text", "number", "fraction", "math", "choice", "any", "json", "code"
    ] = Field("auto", description="How a task file's answers are compared.")
    tolerance: float = Field(1e-6, ge=0, description="The relative error that the number check allows.")
    encoding: _Text | None = Field(
        None, description="The encoding of task files and rubrics, like windows-1250. Default: detected."
    )
    max_skipped: float = Field(
        0.05,
        ge=0,
        le=1,
        description="The share of a task file's rows that may be unusable, and are then skipped.",
    )
    test_tasks: _List = Field((), description="A file of held-out rows for each task file, in their order.")
    reward: _TextOrPath | None = Field(
        None, description="TRL reward functions that score the task files: FILE.py, or FILE.py:name@2,other."
    )
    reward_seconds: float = Field(
        10.0, gt=0, le=600, description="The time for --reward, for each completion of a group."
    )


class RulesSettings(ImportSettings):
    """The rules of a swarm that this node creates or updates."""

    answer_format: FormatName | None = Field(
        None, description="How an answer is asked for and found. Default: chosen from the tasks."
    )
    instruction: PromptText | None = Field(
        None, description="The line after each question, which may be empty. Default: the answer format's."
    )
    system_prompt: PromptText | None = Field(
        None, description="The system prompt of questions that have none."
    )
    thinking: bool = Field(False, description="Have models think in a <think> block before they answer.")

    def rules(self) -> dict[str, Any]:
        """The prompt rules that the user gave, as manifest fields. Only `instruction` may be empty."""
        given = self.model_dump(include=self.model_fields_set & set(PROMPT_RULES))
        return {name: value if name == "instruction" else value or None for name, value in given.items()}


class SwarmSettings(RulesSettings, NetworkSettings):
    """Which swarm, and which of its tasks."""

    tasks: _List = Field(
        (), description="Tasks to draw, with optional levels: arithmetic,swaps:2-4. Default: all."
    )


class RolloutSettings(Options):
    role: Literal["train", "contribute", "learn"] = Field(
        "train", description="contribute only samples and shares; learn only trains on peers' groups."
    )
    local: int = Field(4, ge=1, le=MAX_GROUPS, description="Questions to sample each round.")
    external: int | None = Field(
        None,
        ge=0,
        le=MAX_GROUPS,
        description="Peers' groups to train on each round, at most. Default: the recipe's.",
    )
    resample: int = Field(
        0,
        ge=0,
        le=MAX_GROUPS,
        description="Sample up to four times as many questions, until this many groups have unequal rewards.",
    )
    teach: int = Field(
        12, ge=0, le=MAX_GROUPS, description="Episodes to sample each round for failing peers that ask."
    )
    group_size: int = Field(8, ge=2, le=MAX_GROUP_SIZE, description="Completions of each question.")
    max_new_tokens: int | None = Field(
        None, ge=1, le=32768, description="The longest completion. Default: the swarm's."
    )

    grow_limits: bool = Field(
        False, description="Start with a quarter of the turns and tokens, and allow more as they are needed."
    )

    def questions(self, alone: bool) -> int:
        """How many questions to sample in a round. A lone node also samples those that peers would send."""
        if self.role == "learn":
            return 0
        if self.role == "train" and alone:
            return self.local + (4 if self.external is None else self.external)
        return self.local


class RecipeSettings(Options):
    recipe: _TextOrPath = Field(
        "default", description="default, rl, groups, sapo (the paper's), a .py file or an installed name."
    )
    guards: Literal["auto", "on", "off"] = Field(
        "auto", description="Check peers' text for poisoning. auto is on, except with --recipe sapo."
    )
    trust: Annotated[_List, _each(public_key_of)] = Field(
        (), description="A peer whose text skips the text guards. May be repeated."
    )

    @property
    def guarded(self) -> bool:
        return self.recipe != "sapo" if self.guards == "auto" else self.guards == "on"


class LoopSettings(RecipeSettings, RolloutSettings):
    rounds: int | None = Field(None, ge=0, description="Stop at this round, counting earlier runs.")
    minutes: float | None = Field(None, gt=0, le=10**7, description="Stop this run within so many minutes.")
    epochs: float | None = Field(
        None, gt=0, description="Stop after this many passes over the task files, counting earlier runs."
    )
    patience: int | None = Field(
        None,
        ge=0,
        description="Stop after this many held-out checks with no gain; 0 for never. "
        "Default: 4 for a lone node on its own files without --rounds or --epochs, and else 0.",
    )
    seed: int | None = Field(
        None, ge=0, lt=2**63, description="Fixes questions, samples and the adapter's start."
    )
    eval_every: int | None = Field(
        None,
        ge=0,
        description="Rounds between small held-out checks; 0 for none. Default: within a tenth of the time.",
    )
    eval_questions: int = Field(80, ge=1, le=100_000, description="Questions in each held-out check.")


class TrainerSettings(Options):
    tuning: Literal["lora", "full"] = Field("lora", description="Train an adapter, or every weight.")
    learning_rate: float | None = Field(
        None, gt=0, description="GRPO's. Default: up to 3e-4 and then 1e-4 for LoRA; 5e-6 for full."
    )
    imitation_rate: float | None = Field(
        None, gt=0, description="The learning rate for imitation. Default: from --learning-rate or the model."
    )
    kl: float = Field(0.0, ge=0, description="Weight of the KL term against the base model.")
    max_grad_norm: float = Field(1.0, gt=0, description="Gradients are clipped to this norm.")
    updates: int = Field(1, ge=1, le=64, description="Optimiser steps on each round's batch.")

    @property
    def step_size(self) -> float:
        return self.learning_rate or {"lora": 1e-4, "full": 5e-6}[self.tuning]

    @property
    def imitation_step_size(self) -> float:
        """The learning rate on demonstrations. It can be higher, because their gradients are less noisy."""
        return self.imitation_rate or 3 * self.step_size


class ModelSettings(TrainerSettings):
    model: _TextOrPath | None = Field(
        None, description="A hub name or a folder. Default: the home's model, or one that suits the hardware."
    )
    from_adapter: _TextOrPath | None = Field(
        None, description="Start from a LoRA adapter: a folder, a hub name, or a member's peer id or name."
    )
    lora_rank: int = Field(16, ge=1, le=MAX_RANK, description="The adapter's rank.")
    device: Annotated[str, AfterValidator(_device)] = Field(
        "auto", description="Where the model runs. `join` can take all GPUs, or a list."
    )
    shard: bool = Field(
        False, description="Split the model across the devices. Default: only if it fits on no single one."
    )
    quantize: Literal["auto", "none", "4bit"] = Field(
        "auto", description="Keep the base model in 4 bits. auto does so if nothing else fits."
    )
    dtype: Literal["auto", "bfloat16", "float16", "float32"] = Field(
        "auto", description="The base model's precision."
    )
    sampler: Literal["auto", "builtin", "vllm"] = Field(
        "auto", description="auto tries vLLM on CUDA if it is installed, and keeps the faster."
    )
    threads: int | None = Field(
        None, ge=1, le=1024, description="CPU threads. Default: the cores that other programs leave free."
    )
    max_memory: Annotated[int | None, _size(10**6)] = Field(
        None, description="The memory to stay within, like 4GB. Default: what is free."
    )

    @field_validator("sampler")
    @classmethod
    def _usable_sampler(cls, sampler: str, info: ValidationInfo) -> str:
        if sampler == "vllm" and info.data.get("tuning") == "full":
            raise ValueError("vLLM is handed an adapter, so it needs --tuning lora")
        if sampler == "vllm" and info.data.get("device", "").count(":") == 1:
            raise ValueError("vLLM takes the first card, so choose one with CUDA_VISIBLE_DEVICES")
        if sampler == "vllm" and not vllm_is_installed():
            raise ValueError("vLLM is not installed; run `pip install vllm`")
        return sampler


class EndpointSettings(Options):
    endpoint: _Url | None = Field(
        None, description="Contribute from an OpenAI-compatible server at this URL."
    )
    endpoint_key: _Text | None = Field(
        None, repr=False, description="The endpoint's API key. Prefer SWARMNODE_ENDPOINT_KEY."
    )

    @field_validator("endpoint")
    @classmethod
    def _url_to_contribute_from(cls, url: str | None, info: ValidationInfo) -> str | None:
        if url and info.data.get("role") != "contribute":
            raise ValueError("a server's model cannot be trained, so add --role contribute")
        return url


class StorageSettings(DiskSettings):
    checkpoint_seconds: float = Field(
        60.0, ge=0, description="Time between checkpoints; 0 saves every round."
    )
    log_to: Annotated[tuple[Literal["tensorboard", "wandb"], ...], BeforeValidator(split_at_commas)] = Field(
        (), description="Also log to tensorboard or wandb."
    )


class DashboardSettings(Options):
    dashboard: bool = Field(False, description="Serve the dashboard on this machine.")
    dashboard_port: int = Field(8765, ge=0, le=65535, description="The dashboard's port; 0 for any.")


class LimitSettings(Options):
    priority: Literal["low", "normal"] = Field("low", description="The command's priority among processes.")
    on_battery: Literal["pause", "run"] = Field("pause", description="What to do while unplugged.")
    yield_cpu: float | None = Field(
        None,
        gt=0,
        lt=1,
        description="Pause while other programs use more than this share of the CPU, like 0.3.",
    )
    hours: Annotated[_List, _each(read_hours)] = Field(
        (), description="Train only at these local times, like 22:00-07:00."
    )


def is_installed(package: str) -> bool:
    return importlib.util.find_spec(package) is not None


def vllm_is_installed() -> bool:
    return is_installed("vllm")
