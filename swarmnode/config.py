"""A node's settings. Later sources win: defaults, a TOML file, SWARMNODE_* variables, then flags."""

import importlib.util
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationInfo, field_validator

from swarmnode.protocol.address import MAX_ADDRESSES, check_announce, check_listen, parse_peer
from swarmnode.protocol.codec import Label
from swarmnode.protocol.identity import public_key_of
from swarmnode.protocol.messages import MAX_GROUP_SIZE
from swarmnode.user_input import (
    Options,
    Sourced,
    read_hours,
    read_size,
    read_toml,
    refuse_unknown,
    sourced,
    validated,
)

ENV_PREFIX = "SWARMNODE_"
_Text = Annotated[str, Field(min_length=1)]
_READERS: dict[str, Callable[[str], object]] = {
    "peer": parse_peer,
    "relay": parse_peer,
    "listen": check_listen,
    "announce": check_announce,
    "trust": public_key_of,
    "hours": read_hours,
}


class Settings(Options):
    """Each field is a key of the file, a variable, a flag of `join`, and an argument of `swarmnode.join`."""

    invite: _Text | None = Field(None, description="An invite, or a built-in swarm's name.")
    model: _Text | None = Field(
        None, description="A hub name or a folder. Default: the home's model, or one that suits the hardware."
    )
    home: Path = Field(Path("~/.swarmnode"), validate_default=True, description="The node's own folder.")
    peer: tuple[str, ...] = Field((), description="A peer's multiaddress. May be repeated.")
    listen: tuple[str, ...] = Field(
        (),
        max_length=MAX_ADDRESSES,
        description="A multiaddress to listen on. May be repeated. Default: a TCP port that the home keeps.",
    )
    local_discovery: bool = Field(True, description="Find this user's other nodes on this machine.")
    announce: tuple[str, ...] = Field(
        (),
        max_length=MAX_ADDRESSES,
        description="An address to give others in place of those. May be repeated.",
    )
    relay: tuple[str, ...] = Field(
        (), description="A seed through which to be reachable. Default: behind NAT, the public peers given."
    )
    upnp: bool = Field(False, description="Ask the router to forward a port.")
    transport: Literal["auto", "daemon", "libp2p"] = Field(
        "auto", description="go-libp2p's daemon, or py-libp2p. auto is the daemon, except on Windows."
    )
    lan_discovery: bool = Field(
        False, description="Find nodes on the local network. Needs --transport libp2p."
    )
    name: Label | None = Field(
        None, description="What the swarm sees. Default: a nickname made from the key."
    )
    role: Literal["train", "contribute", "learn"] = Field(
        "train", description="contribute only samples and shares; learn only trains on peers' groups."
    )
    endpoint: _Text | None = Field(
        None, description="Contribute from an OpenAI-compatible server at this URL."
    )
    endpoint_key: _Text | None = Field(
        None, repr=False, description="Its API key. Prefer SWARMNODE_ENDPOINT_KEY."
    )
    trust: tuple[str, ...] = Field(
        (), description="A peer whose text skips the text guards. May be repeated."
    )
    rounds: int | None = Field(None, ge=0, description="The total to reach, earlier runs included.")
    tasks: tuple[str, ...] = Field(
        (), description="Tasks to draw, with optional levels: arithmetic,swaps:2-4. Default: all."
    )
    question_column: _Text | None = Field(None, description="In task files. Default: found by its name.")
    answer_column: _Text | None = Field(None, description="In task files. Default: found by its name.")
    answer_check: Literal["auto", "exact", "text", "number", "fraction", "choice", "any", "json"] = Field(
        "auto", description="How a task file's answers are compared."
    )
    tolerance: float = Field(1e-6, ge=0, description="The relative error that the number check allows.")
    local: int = Field(4, ge=1, le=4096, description="Questions to sample each round.")
    external: int | None = Field(
        None,
        ge=0,
        le=4096,
        description="Peers' groups to train on each round, at most. Default: 12, or 4 for sapo.",
    )
    recipe: Literal["default", "sapo"] = Field(
        "default", description="sapo is the paper's, with nothing added."
    )
    resample: int = Field(
        0,
        ge=0,
        le=4096,
        description="Sample more questions, up to four times as many, until this many teach.",
    )
    group_size: int = Field(8, ge=2, le=MAX_GROUP_SIZE, description="Completions of each question.")
    max_new_tokens: int | None = Field(
        None, ge=1, le=32768, description="The longest completion. Default: the swarm's."
    )
    seed: int | None = Field(
        None, ge=0, lt=2**63, description="Fixes questions, samples and the adapter's start."
    )
    tuning: Literal["lora", "full"] = Field("lora", description="Train an adapter, or every weight.")
    lora_rank: int = Field(16, ge=1, le=512, description="The adapter's rank.")
    learning_rate: float | None = Field(None, gt=0, description="Default: 1e-4 for LoRA, 5e-6 for full.")
    kl: float = Field(0.0, ge=0, description="Weight of the KL term against the base model.")
    max_grad_norm: float = Field(1.0, gt=0, description="Gradients are clipped to this norm.")
    updates: int = Field(1, ge=1, le=64, description="Optimiser steps on each round's batch.")
    device: Literal["auto", "cpu", "cuda", "mps"] = Field("auto", description="Where the model runs.")
    dtype: Literal["auto", "bfloat16", "float32"] = Field("auto", description="The base model's precision.")
    sampler: Literal["auto", "builtin", "vllm"] = Field(
        "auto", description="auto tries vLLM on CUDA if it is installed, and keeps the faster."
    )
    threads: int | None = Field(
        None, ge=1, le=1024, description="CPU threads. Default: the cores that other programs leave free."
    )
    max_memory: int | None = Field(
        None, description="Plan to stay below this, like 4GB. Default: what is free."
    )
    checkpoint_seconds: float = Field(
        60.0, ge=0, description="Time between checkpoints; 0 saves every round."
    )
    eval_every: int = Field(100, ge=0, description="Rounds between small held-out checks; 0 for none.")
    eval_questions: int = Field(80, ge=1, le=100_000, description="Questions in each of those checks.")
    dashboard: bool = Field(False, description="Serve the dashboard on this machine.")
    dashboard_port: int = Field(8765, ge=0, le=65535, description="Its port; 0 for any.")
    log_to: tuple[Literal["tensorboard", "wandb"], ...] = Field(
        (), description="Also log to tensorboard or wandb."
    )
    priority: Literal["low", "normal"] = Field("low", description="The command's priority among processes.")
    on_battery: Literal["pause", "run"] = Field("pause", description="What to do while unplugged.")
    yield_cpu: float | None = Field(
        None,
        gt=0,
        lt=1,
        description="Pause while other programs use more than this share of the CPU, like 0.3.",
    )
    hours: tuple[str, ...] = Field((), description="Train only at these local times, like 22:00-07:00.")
    max_bandwidth: int | None = Field(None, description="Gossip a second, both ways together, like 20KB.")
    max_disk: int | None = Field(
        None, description="For the home's checkpoints, metrics and logs, like 500MB."
    )

    @property
    def guarded(self) -> bool:
        return self.recipe != "sapo"

    @property
    def external_groups(self) -> int:
        if self.role == "contribute":
            return 0
        return {"default": 12, "sapo": 4}[self.recipe] if self.external is None else self.external

    def questions(self, alone: bool) -> int:
        """How many to sample in a round. A node with no peers makes up the paper's batch by itself."""
        if self.role != "train":
            return 0 if self.role == "learn" else self.local
        return self.local + alone * (4 if self.external is None else self.external)

    @property
    def host(self) -> str:
        return self.transport if self.transport != "auto" else "libp2p" if os.name == "nt" else "daemon"

    @property
    def step_size(self) -> float:
        return self.learning_rate or {"lora": 1e-4, "full": 5e-6}[self.tuning]

    @field_validator("model", mode="before")
    @classmethod
    def _path_as_text(cls, value: Any) -> Any:
        return str(value) if isinstance(value, Path) else value

    @field_validator("home", mode="before")
    @classmethod
    def _absolute(cls, value: Any) -> Path:
        if not isinstance(value, str | Path) or not str(value).strip():
            raise ValueError("give a folder's path")
        return Path(os.path.expanduser(value)).absolute()  # noqa: PTH111 - Path's raises on an unknown user

    @field_validator(
        "peer", "listen", "announce", "relay", "trust", "tasks", "log_to", "hours", mode="before"
    )
    @classmethod
    def _split_at_commas(cls, value: Any) -> Any:
        items = [value] if isinstance(value, str) else value
        if not isinstance(items, list | tuple) or not all(isinstance(item, str) for item in items):
            raise ValueError("give text, or a list of texts")
        return tuple(part.strip() for item in items for part in item.split(",") if part.strip())

    @field_validator(*_READERS)
    @classmethod
    def _readable(cls, items: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
        for item in items:
            _READERS[str(info.field_name)](item)
        return items

    @field_validator("lan_discovery")
    @classmethod
    def _host_with_mdns(cls, wanted: bool, info: ValidationInfo) -> bool:
        if wanted and info.data.get("transport") != "libp2p" and os.name != "nt":
            raise ValueError("only py-libp2p has it, so add --transport libp2p")
        return wanted

    @field_validator("endpoint")
    @classmethod
    def _url_to_contribute_from(cls, url: str | None, info: ValidationInfo) -> str | None:
        if url and not re.fullmatch(r"https?://[^\s/@]+(/\S*)?", url):
            raise ValueError("give a URL like http://localhost:8000/v1")
        if url and info.data.get("role") != "contribute":
            raise ValueError("a server's model cannot be trained, so add --role contribute")
        return url

    @field_validator("sampler")
    @classmethod
    def _usable_sampler(cls, sampler: str, info: ValidationInfo) -> str:
        if sampler == "vllm" and info.data.get("tuning") == "full":
            raise ValueError("vLLM is handed an adapter, so it needs --tuning lora")
        if sampler == "vllm" and not vllm_is_installed():
            raise ValueError("vLLM is not installed; run `pip install vllm`")
        return sampler

    @field_validator("max_memory", "max_disk", "max_bandwidth", mode="before")
    @classmethod
    def _bytes(cls, value: Any, info: ValidationInfo) -> Any:
        # A small bare number is likelier a forgotten unit than a count of bytes.
        least = 1000 if info.field_name == "max_bandwidth" else 10**6
        return (
            value if value is None or (isinstance(value, int) and value >= least) else read_size(str(value))
        )


# Those that say what is learned and how, which a simulated node has too.
LEARNING_SETTINGS = (
    *("model", "tasks", "local", "external", "recipe", "resample", "group_size", "max_new_tokens"),
    *("tuning", "lora_rank", "learning_rate", "kl", "max_grad_norm", "updates", "device", "dtype", "sampler"),
    *("eval_every", "eval_questions", "question_column", "answer_column", "answer_check", "tolerance"),
)


def load_settings(
    given: Mapping[str, Any], config: str | Path | None = None, environ: Mapping[str, str] = os.environ
) -> Settings:
    """`given` holds flags or arguments; None there means not given."""
    found: Sourced = {}
    config = config or environ.get(f"{ENV_PREFIX}CONFIG")
    if config:
        found = sourced(read_toml(Path(config)), str(config))
    for variable, text in environ.items():
        if variable.startswith(ENV_PREFIX) and variable != f"{ENV_PREFIX}CONFIG" and text:
            found[variable.removeprefix(ENV_PREFIX).lower()] = text, variable
    found |= {name: (value, flag(name)) for name, value in given.items() if value is not None}
    refuse_unknown(found, Settings.model_fields, "`swarmnode join --help` lists them.")
    return validated(Settings, found)


def vllm_is_installed() -> bool:
    return importlib.util.find_spec("vllm") is not None


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")
