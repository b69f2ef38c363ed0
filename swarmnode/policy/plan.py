"""How a model will be run on this machine, worked out from its config before any weights are fetched."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from swarmnode.config import Settings
from swarmnode.errors import SwarmnodeError, first_line
from swarmnode.policy.hardware import Hardware
from swarmnode.policy.head import CPU_CHUNK_LOGITS as CHUNK_LOGITS

_MB, _GB = 10**6, 10**9
_LIBRARIES = 600 * _MB  # Python, torch and transformers, or on a GPU its context and workspaces
_SLACK = 1.25  # what the allocator holds beyond the tensors that are alive
_LONG_PROMPT = 256


@dataclass(frozen=True)
class Shape:
    parameters: int
    linear_sides: int  # inputs plus outputs of every linear layer: a LoRA adapter's size at rank 1
    layers: int
    hidden: int
    intermediate: int
    heads: int
    key_width: int
    vocabulary: int


@dataclass(frozen=True)
class Plan:
    device: str
    dtype: torch.dtype
    micro_batch_tokens: int
    gradient_checkpointing: bool
    cache_tokens: int  # key-value slots in one wave of sampling
    memory: int  # expected peak, in bytes

    def describe(self, settings: Settings) -> str:
        tuning = f"LoRA rank {settings.lora_rank}" if settings.tuning == "lora" else "full fine-tuning"
        return (
            f"{self.device}, {str(self.dtype).removeprefix('torch.')}, {tuning}, "
            f"micro-batches of {self.micro_batch_tokens} tokens, "
            f"gradient checkpointing {'on' if self.gradient_checkpointing else 'off'}, "
            f"up to {self.memory / _GB:.1f} GB"
        )


# Open, ungated chat models, largest first.
SUGGESTIONS = {
    "Qwen/Qwen2.5-1.5B-Instruct": Shape(1_543_714_304, 1_154_048, 28, 1536, 8960, 12, 256, 151_936),
    "Qwen/Qwen2.5-0.5B-Instruct": Shape(494_032_768, 549_888, 24, 896, 4864, 14, 128, 151_936),
    "HuggingFaceTB/SmolLM2-360M-Instruct": Shape(361_821_120, 542_720, 32, 960, 2560, 15, 320, 49_152),
    "HuggingFaceTB/SmolLM2-135M-Instruct": Shape(134_515_008, 305_280, 30, 576, 1536, 9, 192, 49_152),
}


def read_shape(name: str, folder: Path) -> Shape:
    try:
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        with torch.device("meta"):
            model = AutoModelForCausalLM.from_config(config, trust_remote_code=False)
    except (ValueError, KeyError, OSError) as error:
        raise SwarmnodeError(
            f"transformers cannot build {name} as a causal language model ({first_line(error)}). "
            "Upgrade transformers, or choose a model that needs no code of its own."
        ) from error
    return shape_of(model)


def shape_of(model: Any) -> Shape:
    config = model.config.get_text_config()
    vocabulary, hidden = model.get_input_embeddings().weight.shape
    heads = getattr(config, "num_attention_heads", 1)
    head_size = getattr(config, "head_dim", None) or hidden // heads
    linear = [
        module for module in model.base_model.modules() if type(module).__name__ in ("Linear", "Conv1D")
    ]
    return Shape(
        parameters=sum(parameter.numel() for parameter in model.parameters()),
        linear_sides=sum(sum(module.weight.shape) for module in linear),
        layers=config.num_hidden_layers,
        hidden=hidden,
        intermediate=max(max(module.weight.shape) for module in linear),
        heads=heads,
        key_width=(getattr(config, "num_key_value_heads", None) or heads) * head_size,
        vocabulary=vocabulary,
    )


def make_plan(name: str, shape: Shape, hardware: Hardware, settings: Settings, max_new_tokens: int) -> Plan:
    """The fastest plan that fits, or a refusal that names a model that would."""
    options = _options(shape, hardware, settings, max_new_tokens)
    budget = _budget(hardware, settings)
    for plan in options:
        if plan.memory <= budget:
            return plan
    smaller = _fitting(hardware, settings, max_new_tokens)
    advice = f"Use --model {smaller[0]}" if smaller else "Free some memory or raise --max-memory"
    advice += ", or --tuning lora" * (settings.tuning == "full")
    raise SwarmnodeError(
        f"{name} needs at least {min(plan.memory for plan in options) / _GB:.1f} GB on {hardware.device}, "
        f"and {budget / _GB:.1f} GB may be used. {advice}."
    )


def suggest_model(hardware: Hardware, settings: Settings, max_new_tokens: int) -> str:
    """The largest suggestion that fits and that this machine can take through a round in seconds."""
    cpu_limit = hardware.cores * (50e6 if hardware.bf16 else 25e6)
    limit = {"cuda": 2e9, "mps": 0.6e9, "cpu": cpu_limit}[hardware.device]
    quick = [
        name for name in _fitting(hardware, settings, max_new_tokens) if SUGGESTIONS[name].parameters <= limit
    ]
    return quick[0] if quick else list(SUGGESTIONS)[-1]


def _budget(hardware: Hardware, settings: Settings) -> float:
    return min(0.9 * hardware.memory, settings.max_memory or hardware.memory)


def _fitting(hardware: Hardware, settings: Settings, max_new_tokens: int) -> list[str]:
    budget = _budget(hardware, settings)
    return [
        name
        for name, shape in SUGGESTIONS.items()
        if any(plan.memory <= budget for plan in _options(shape, hardware, settings, max_new_tokens))
    ]


def _options(shape: Shape, hardware: Hardware, settings: Settings, max_new_tokens: int) -> list[Plan]:
    """Fastest first."""
    # Full fine-tuning stays in fp32: its small steps would round away in bf16 weights.
    automatic = "bfloat16" if hardware.bf16 and settings.tuning == "lora" else "float32"
    dtype: torch.dtype = getattr(torch, automatic if settings.dtype == "auto" else settings.dtype)
    size = dtype.itemsize
    if settings.tuning == "lora":
        resident = shape.parameters * size + shape.linear_sides * settings.lora_rank * (16 + 2 * size)
    else:
        resident = shape.parameters * size * (5 if settings.kl else 4)

    depth = _LONG_PROMPT + max_new_tokens
    group = _LONG_PROMPT + settings.group_size * max_new_tokens
    layer = size * (4 * shape.intermediate + 7 * shape.hidden + 14 * shape.key_width + shape.heads * depth)
    slot = size * 2 * shape.layers * shape.key_width
    logits = 10 * max(CHUNK_LOGITS, 64 * shape.vocabulary)

    plans = []
    # A CPU's matrix products are at full speed from a few hundred rows; more only costs memory.
    sizes = (min(max(group, 512), 1280), 512, 384) if hardware.device == "cpu" else (16384, 8192, 4096, 2048, 1024, 512)
    for checkpointing in (False, True):
        kept = shape.layers * size * shape.hidden + 2 * layer if checkpointing else (shape.layers + 1) * layer
        for tokens in dict.fromkeys(max(tokens, depth) for tokens in sizes):
            cache_tokens = max(group, min(tokens * kept // slot, 16 * group))
            working = max(tokens * kept, cache_tokens * slot) + logits
            memory = int(_LIBRARIES + resident + _SLACK * working)
            plans.append(Plan(hardware.device, dtype, tokens, checkpointing, cache_tokens, memory))
    return plans
