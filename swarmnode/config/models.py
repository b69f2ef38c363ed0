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
READING_FLAGS = ("question_column", "answer_column", "answer_check", "tolerance", "encoding", "max_skipped")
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
    home: Path = Field(
        Path("~/.swarmnode"),
        validate_default=True,
        description="The node's own folder, for its key, checkpoints and settings. Each node needs its own.",
    )
    name: Label | None = Field(
        None, description="The name that other members see. Default: a nickname made from the node's key."
    )

    @field_validator("home", mode="before")
    @classmethod
    def _absolute(cls, value: Any) -> Path:
        if not isinstance(value, str | Path) or not str(value).strip():
            raise ValueError("give a folder's path")
        return Path(os.path.expanduser(value)).absolute()  # noqa: PTH111 - Path's raises on an unknown user


class DiskSettings(Options):
    max_disk: Annotated[int | None, _size(10**6)] = Field(
        None,
        description="The most disk space for the home's checkpoints, archive, metrics and logs, like 500MB. "
        "Default: no limit, except 1GB for the archive.",
    )
    archive: bool = Field(
        False,
        description="Keep the swarm's verified episodes, for members that join later and for `swarmnode "
        "dataset`. Default: on only for a seed.",
    )
    publish: bool = Field(False, description="Let the swarm's members download this node's adapter.")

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
        (), description="Another node to connect to, as its `join` or `status` prints it. May be repeated."
    )
    listen: Annotated[_List, _each(check_listen)] = Field(
        (),
        max_length=MAX_ADDRESSES,
        description="An address to listen on, like /ip4/0.0.0.0/tcp/4001. Port 0 means the home's last "
        "port, or any free one. May be repeated. Default: as given to `create`, or else every IPv4 and IPv6 "
        "interface, but only this machine for a lone node on its own tasks.",
    )
    announce: Annotated[_List, _each(check_announce)] = Field(
        (),
        max_length=MAX_ADDRESSES,
        description="The address that peers are told in place of the --listen addresses, such as a router's "
        "forwarded port. May be repeated. Default: as given to `create`.",
    )
    relay: Annotated[_List, _each(parse_peer)] = Field(
        (),
        description="A seed that passes calls on to this node, if it is behind NAT. May be repeated. "
        "Default: behind NAT, each public --peer.",
    )
    upnp: bool = Field(
        False, description="Ask the router to forward a port, so that peers can call this node."
    )
    transport: Literal["auto", "daemon", "libp2p"] = Field(
        "auto",
        description="The libp2p implementation: daemon is go-libp2p, and libp2p is py-libp2p. The choice "
        "auto means daemon, except on Windows.",
    )
    relay_service: bool = Field(
        False,
        description="Pass on calls between members that are behind NAT. It needs the daemon transport and "
        "an open port. Default: on only for a seed.",
    )
    max_relay: Annotated[int, _size(10**6)] = Field(
        100 * 10**9, description="The most data to relay in a day. Default: 100GB."
    )
    local_discovery: bool = Field(True, description="Connect to your other nodes on this machine.")
    lan_discovery: bool = Field(
        False, description="Find nodes on the local network, by mDNS. It needs --transport libp2p."
    )
    share_weights: bool = Field(
        True,
        description="In a swarm that was created with --shared-model, average adapters with the team. When "
        "off, the node takes part through text alone.",
    )
    max_bandwidth: Annotated[int | None, _size(1000)] = Field(
        None,
        description="The most network traffic per second, both ways together, like 20KB. It covers gossip "
        "and weights. Default: no limit.",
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

    tools: _List = Field(
        (),
        description="Tools that the model may call, separated by commas. A FILE is a .py file of your own "
        "functions.",
    )
    max_calls: int = Field(4, ge=1, lt=MAX_TURNS, description="The most tool calls in one episode.")
    fuel: int = Field(
        5 * 10**9,
        ge=10**7,
        le=MAX_FUEL,
        description="The most WebAssembly instructions that a model's program may run in the sandbox.",
    )
    partial_credit: bool = Field(
        False, description="Reward code by the share of its tests that pass, and not only when all do."
    )
    rubric: _TextOrPath | None = Field(
        None, description="A text file that tells the --judge how to score replies to the task files."
    )
    judge: _Url | None = Field(
        None,
        description="An OpenAI-compatible server that scores replies by the rubric. Its key is read from "
        "JUDGE_API_KEY.",
    )
    judge_model: _Text | None = Field(
        None, description="The model that the judge's server should use. Default: the first that it lists."
    )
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
        description='The column that holds the questions. A template like "{Body} {Question}" joins '
        "several. The home remembers it for later files that have this column. Default: detected.",
    )
    answer_column: _Text | None = Field(
        None,
        description="The column that holds the answers or labels. The home remembers it for later files "
        "that have this column. Default: detected.",
    )
    answer_check: Literal[
        "auto", "exact", "cased", "text", "number", "fraction", "math", "choice", "any", "json", "code"
    ] = Field(
        "auto",
        description="How a reply is compared with a file's answer. The choice auto picks a check that suits "
        "the answers.",
    )
    tolerance: float = Field(1e-6, ge=0, description="The relative error that --answer-check number allows.")
    encoding: _Text | None = Field(
        None,
        description="The encoding of task files and rubrics that are not Unicode, like windows-1250. "
        "Default: detected.",
    )
    max_skipped: float = Field(
        0.05,
        ge=0,
        le=1,
        description="The share of a file's rows, from 0 to 1, that may be unusable and skipped. A file with "
        "more is refused.",
    )
    test_tasks: _List = Field(
        (),
        description="A file of test rows, which are never trained on. Give one for each task file, in the "
        "same order and separated by commas. Default: a tenth of each file's rows.",
    )
    reward: _TextOrPath | None = Field(
        None,
        description="A .py file of TRL reward functions, which score replies in place of a file's answers. "
        "FILE.py:name@2,other chooses functions and their weights.",
    )
    reward_seconds: float = Field(
        10.0, gt=0, le=600, description="The seconds that --reward may take for each reply of a group."
    )


class RulesSettings(ImportSettings):
    """The rules of a swarm that this node creates or updates."""

    answer_format: FormatName | None = Field(
        None,
        description="How the model is asked to give its answer, and how the answer is found in a reply. In "
        "a swarm with an organiser, only the organiser sets this and the other prompt flags. Default: "
        "chosen from the tasks.",
    )
    instruction: PromptText | None = Field(
        None,
        description="The line that follows each question. It may be empty. Default: that of the answer "
        "format.",
    )
    system_prompt: PromptText | None = Field(
        None,
        description="The system prompt for questions that have none. Default: for a file of labels, one "
        "that lists them.",
    )
    thinking: bool = Field(False, description="Have the model think in a <think> block before it answers.")

    def rules(self) -> dict[str, Any]:
        """The prompt rules that the user gave, as manifest fields. Only `instruction` may be empty."""
        given = self.model_dump(include=self.model_fields_set & set(PROMPT_RULES))
        return {name: value if name == "instruction" else value or None for name, value in given.items()}


class SwarmSettings(RulesSettings, NetworkSettings):
    """Which swarm, and which of its tasks."""

    tasks: _List = Field(
        (),
        description="What to train on: a file of questions and answers (CSV, TSV, JSON or Parquet), a data "
        "set as hf:OWNER/NAME, a .py task or a built-in task. Separate several with commas. Levels follow a "
        "colon and a weight follows an @, as in arithmetic@2,swaps:2-4. Peers' groups may still be on any "
        "task of the swarm. Default: the swarm's tasks.",
    )


class RolloutSettings(Options):
    role: Literal["train", "contribute", "learn"] = Field(
        "train",
        description="What this node does. With train it samples, shares and trains; with contribute it only "
        "samples and shares; with learn it only trains on peers' groups.",
    )
    local: int = Field(
        4,
        ge=1,
        le=MAX_GROUPS,
        description="Questions that this node samples each round. A node with no peers adds 4 questions in "
        "place of their groups, or as many as you give as --external.",
    )
    external: int | None = Field(
        None,
        ge=0,
        le=MAX_GROUPS,
        description="The most groups from peers to train on each round. Default: 12, or 4 with --recipe "
        "sapo.",
    )
    resample: int = Field(
        0,
        ge=0,
        le=MAX_GROUPS,
        description="Sample up to three more batches in a round, until this many of the node's own groups "
        "have unequal rewards. Only such groups teach anything.",
    )
    teach: int = Field(
        12,
        ge=0,
        le=MAX_GROUPS,
        description="Episodes to sample each round for peers that ask for help, if this node is clearly "
        "better than they are. 0 for none.",
    )
    group_size: int = Field(8, ge=2, le=MAX_GROUP_SIZE, description="Replies to sample for each question.")
    max_new_tokens: int | None = Field(
        None,
        ge=1,
        le=32768,
        description="The longest reply, in tokens. Default: the swarm's, which is 16 in starter and 256 in "
        "starter-reasoning.",
    )

    grow_limits: bool = Field(
        False,
        description="Start with a quarter of the allowed turns and tokens, and allow more as the model "
        "needs them.",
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
        "default",
        description="The learning algorithm. The default imitates a file's answers and peers' "
        "demonstrations, and uses GRPO; rl leaves out the file's answers; groups is GRPO on groups alone; "
        "sapo follows the SAPO paper. A .py file or an installed name is a recipe of your own.",
    )
    guards: Literal["auto", "on", "off"] = Field(
        "auto",
        description="Check peers' text for poisoning before training on it. The choice auto means on, "
        "except with --recipe sapo.",
    )
    trust: Annotated[_List, _each(public_key_of)] = Field(
        (), description="The id of a peer whose text skips the guards. May be repeated."
    )

    @property
    def guarded(self) -> bool:
        return self.recipe != "sapo" if self.guards == "auto" else self.guards == "on"


class LoopSettings(RecipeSettings, RolloutSettings):
    rounds: int | None = Field(
        None,
        ge=0,
        description="Stop at this round, counting earlier runs. A round is one batch of questions and the "
        "training on it. 0 only downloads and loads the model. Default: no limit.",
    )
    minutes: float | None = Field(
        None,
        gt=0,
        le=10**7,
        description="Stop within this many minutes, start-up included. Default: no limit.",
    )
    epochs: float | None = Field(
        None,
        gt=0,
        description="Stop after this many passes over the task files, counting earlier runs. Default: no "
        "limit.",
    )
    patience: int | None = Field(
        None,
        ge=0,
        description="Stop after this many held-out checks with no gain, once every row has been seen. 0 for "
        "never. Default: 4 for a lone node on its own files without --rounds or --epochs, and else 0.",
    )
    seed: int | None = Field(
        None,
        ge=0,
        lt=2**63,
        description="The random seed for questions, samples and the adapter's start. Give peers different "
        "seeds. Default: the checkpoint's, or random.",
    )
    eval_every: int | None = Field(
        None,
        ge=0,
        description="Rounds between checks on held-out questions. The checks choose the best weights, and "
        "undo a clear drop. 0 for none, and so no rollback. Default: as often as fits in a tenth of the "
        "time.",
    )
    eval_questions: int = Field(80, ge=1, le=100_000, description="Questions in each held-out check.")


class TrainerSettings(Options):
    tuning: Literal["lora", "full"] = Field(
        "lora",
        description="What to train: lora is an adapter on the text model's linear layers, and full is every "
        "weight. It cannot change once the home has a checkpoint.",
    )
    learning_rate: float | None = Field(
        None,
        gt=0,
        description="The learning rate of GRPO, for AdamW with no weight decay. A rate that you give stays "
        "fixed. Default: up to 3e-4 and then 1e-4 for LoRA, or 5e-6 with --tuning full.",
    )
    imitation_rate: float | None = Field(
        None,
        gt=0,
        description="The learning rate for imitating a file's answers and peers' demonstrations. Default: "
        "three times a given --learning-rate; or else 3e-4 on demonstrations with LoRA, and on a file's "
        "answers a rate that suits the model.",
    )
    kl: float = Field(
        0.0, ge=0, description="The weight of the KL penalty, which keeps the model near the base model."
    )
    max_grad_norm: float = Field(1.0, gt=0, description="Gradients are clipped to this norm.")
    updates: int = Field(
        1,
        ge=1,
        le=64,
        description="Optimiser steps on each round's batch. If one fails, all are undone, so more than one "
        "needs memory for a copy of the trained weights and the optimiser's state.",
    )

    @property
    def step_size(self) -> float:
        return self.learning_rate or {"lora": 1e-4, "full": 5e-6}[self.tuning]

    @property
    def imitation_step_size(self) -> float:
        """The learning rate on demonstrations. It can be higher, because their gradients are less noisy."""
        return self.imitation_rate or 3 * self.step_size


class ModelSettings(TrainerSettings):
    model: _TextOrPath | None = Field(
        None,
        description="The model to train: a Hugging Face name or a folder. It must be a causal language "
        "model that needs no code of its own. It cannot change once the home has a checkpoint; if its "
        "folder has moved, give the new place. Default: the home's, or one that suits the hardware.",
    )
    from_adapter: _TextOrPath | None = Field(
        None,
        description="Start from a LoRA adapter: a folder, a Hugging Face name, or a member's peer id or "
        "name.",
    )
    lora_rank: int = Field(
        16,
        ge=1,
        le=MAX_RANK,
        description="The rank of the LoRA adapter, whose alpha is twice the rank. It cannot change once the "
        "home has a checkpoint.",
    )
    device: Annotated[str, AfterValidator(_device)] = Field(
        "auto",
        description="Where the model runs. The choice auto tries CUDA, then MPS, then the CPU, and passes "
        "over a card or driver that PyTorch cannot use, with advice. `join` also takes all, or a list such "
        "as cuda:0,cuda:2.",
    )
    shard: bool = Field(
        False,
        description="Split the model across the devices that --device names. Default: only if it fits on no "
        "single one.",
    )
    quantize: Literal["auto", "none", "4bit"] = Field(
        "auto",
        description="Keep the base model in 4 bits, to save memory. The choice auto does so only if nothing "
        "else fits.",
    )
    dtype: Literal["auto", "bfloat16", "float16", "float32"] = Field(
        "auto",
        description="The base model's precision. With LoRA, auto means 16-bit integer products on most x86 "
        "CPUs; or else bfloat16 where the device has it; or else float16 on CUDA, with float32 if that "
        "overflows. Otherwise it means float32.",
    )
    sampler: Literal["auto", "builtin", "vllm"] = Field(
        "auto",
        description="The engine that writes replies. The choice auto tries vLLM on CUDA if it is installed, "
        "and keeps the faster engine.",
    )
    threads: int | None = Field(
        None,
        ge=1,
        le=1024,
        description="CPU threads to use. Default: the cores that other programs leave free, following their "
        "load.",
    )
    max_memory: Annotated[int | None, _size(10**6)] = Field(
        None,
        description="The memory to plan for, like 4GB. On a GPU it is the GPU's memory. It is not a hard "
        "cap. Default: what is free.",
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
        None,
        description="Sample from this OpenAI-compatible server, in place of a local model. It needs --role "
        "contribute.",
    )
    endpoint_key: _Text | None = Field(
        None,
        repr=False,
        description="The API key for --endpoint. SWARMNODE_ENDPOINT_KEY keeps it out of your shell's "
        "history.",
    )

    @field_validator("endpoint")
    @classmethod
    def _url_to_contribute_from(cls, url: str | None, info: ValidationInfo) -> str | None:
        if url and info.data.get("role") != "contribute":
            raise ValueError("a server's model cannot be trained, so add --role contribute")
        return url


class StorageSettings(DiskSettings):
    checkpoint_seconds: float = Field(
        60.0, ge=0, description="Seconds between checkpoints. 0 saves every round."
    )
    log_to: Annotated[tuple[Literal["tensorboard", "wandb"], ...], BeforeValidator(split_at_commas)] = Field(
        (),
        description="Also log every figure of a round, to tensorboard/ in the home or to Weights & Biases. "
        "Install that package yourself.",
    )


class DashboardSettings(Options):
    dashboard: bool = Field(False, description="Show live charts in the browser, served from this machine.")
    dashboard_port: int = Field(
        8765, ge=0, le=65535, description="The dashboard's port. 0 takes any free one."
    )


class LimitSettings(Options):
    priority: Literal["low", "normal"] = Field(
        "low",
        description="The process's CPU priority. With low, other programs go first. `swarmnode.join` in "
        "Python leaves its caller's priority alone.",
    )
    on_battery: Literal["pause", "run"] = Field(
        "pause", description="What to do while a laptop is unplugged."
    )
    yield_cpu: float | None = Field(
        None,
        gt=0,
        lt=1,
        description="Pause while other programs use more than this share of the CPU, like 0.3. Default: "
        "never.",
    )
    hours: Annotated[_List, _each(read_hours)] = Field(
        (), description="Train only at these local times, like 22:00-07:00. May be repeated. Default: always."
    )


def is_installed(package: str) -> bool:
    return importlib.util.find_spec(package) is not None


def vllm_is_installed() -> bool:
    return is_installed("vllm")
