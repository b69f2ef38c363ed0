"""How a model will be run on this machine, worked out from its config before any weights are fetched."""

from dataclasses import dataclass, replace

import torch

from swarmnode.config.models import ModelSettings, is_installed, vllm_is_installed
from swarmnode.errors import SwarmnodeError
from swarmnode.model.kernels.lm_head import GPU_CHUNK_LOGITS
from swarmnode.model.planning.hardware import Hardware
from swarmnode.model.planning.shape import Shape
from swarmnode.model.planning.workload import Workload

_MB, _GB = 10**6, 10**9
_LIBRARY_BYTES = 600 * _MB  # Python, torch and transformers, or on a GPU its context and workspaces
_SLACK, _PACKED_SLACK = 1.9, 1.3  # allocator memory divided by live tensors' memory
_WAVE_GROUPS = 16  # the most groups in one wave, which is the completions that are sampled together
_CPU_TOKENS = 512
_QUANTISED_BYTES = {4: 0.516, 8: 1.0}  # bytes for one weight, with its share of the scales
_PACKED_FOUR_BITS = 0.532
_INSTALL_QUANTISER = "Run `pip install bitsandbytes`"
VLLM_WORKSPACE = 2 * _GB


@dataclass(frozen=True)
class Plan:
    device: str
    dtype: torch.dtype
    micro_batch_tokens: int
    gradient_checkpointing: bool
    cache_tokens: int  # tokens in the key-value cache, in one wave of sampling
    wave_rows: int  # completions in one wave
    memory: int  # expected peak, in bytes
    packed: bool = False  # whether frozen matrices are packed for the tuned CPU product; `dtype` is then fp32
    bits: int | None = None  # bits for each weight of the frozen linear layers, if quantised
    sharded: bool = False  # whether the frozen weights are spread over several processes
    vllm_cache: int = 0  # bytes for vLLM's key-value cache; 0 if vLLM is not to be tried

    def describe(self, settings: ModelSettings) -> str:
        tuning = f"LoRA rank {settings.lora_rank}" if settings.tuning == "lora" else "full fine-tuning"
        numbers = str(self.dtype).removeprefix("torch.")
        if self.packed:
            numbers += " with int16 products"
        if self.bits:
            numbers += f" on {self.bits}-bit weights"
        return (
            f"{self.device}, {numbers}, {tuning}, "
            f"micro-batches of {self.micro_batch_tokens} tokens, "
            f"gradient checkpointing {'on' if self.gradient_checkpointing else 'off'}, "
            f"up to {self.memory / _GB:.1f} GB"
        )


# Open, ungated chat models, largest first.
SUGGESTIONS = {
    "Qwen/Qwen2.5-1.5B-Instruct": Shape(
        1_543_714_304, 1_154_048, 28, 1536, 8960, 12, 256, 151_936, 1_310_195_712
    ),
    "Qwen/Qwen2.5-0.5B-Instruct": Shape(494_032_768, 549_888, 24, 896, 4864, 14, 128, 151_936, 357_826_560),
    "HuggingFaceTB/SmolLM2-360M-Instruct": Shape(
        361_821_120, 542_720, 32, 960, 2560, 15, 320, 49_152, 314_572_800
    ),
    "HuggingFaceTB/SmolLM2-135M-Instruct": Shape(
        134_515_008, 305_280, 30, 576, 1536, 9, 192, 49_152, 106_168_320
    ),
}


def make_plan(name: str, shape: Shape, hardware: Hardware, settings: ModelSettings, work: Workload) -> Plan:
    """The fastest plan that fits in memory. If none fits, the SwarmnodeError suggests a smaller model."""
    must_quantise = bool(shape.bits) or settings.quantize == "4bit"
    may_quantise = settings.tuning == "lora" and settings.sampler != "vllm"
    if must_quantise and not may_quantise:
        raise SwarmnodeError(f"Quantised, {name} needs --tuning lora and the built-in sampler.")
    if settings.dtype == "float16" and settings.tuning == "full":
        raise SwarmnodeError("--dtype float16 needs --tuning lora.", "Leave --dtype out.")
    options = [] if must_quantise else _candidate_plans(shape, hardware, settings, work)
    if must_quantise or (may_quantise and settings.quantize == "auto"):
        options += _plans_without_vllm(shape, hardware, settings, work, shape.bits or 4)
    budget = _budget(hardware, settings)
    plan = next((plan for plan in options if plan.memory <= budget), None)
    if plan and plan.bits and not is_installed("bitsandbytes"):
        cause = "is to be quantised" if must_quantise else f"fits in {budget / _GB:.1f} GB only in 4 bits"
        raise SwarmnodeError(f"{name} {cause}, which takes bitsandbytes.", f"{_INSTALL_QUANTISER}.")
    if plan:
        return plan
    smaller = _suggestions_that_fit(hardware, settings, work)
    advice = f"Use --model {smaller[0]}" if smaller else "Free some memory or raise --max-memory"
    if settings.tuning == "full":
        advice += ", or --tuning lora"
    raise SwarmnodeError(
        f"{name} needs at least {min(plan.memory for plan in options) / _GB:.1f} GB on {hardware.device}, "
        f"and {budget / _GB:.1f} GB may be used.",
        f"{advice}.",
    )


def suggest_model(hardware: Hardware, settings: ModelSettings, work: Workload) -> str:
    """The largest suggested model that fits, and that this machine can train for a round in seconds."""
    cpu_limit = hardware.cores * (50e6 if hardware.bf16 else 25e6)
    limit = {"cuda": 2e9, "mps": 0.6e9, "cpu": cpu_limit}[hardware.device]
    quick = [
        name
        for name in _suggestions_that_fit(hardware, settings, work)
        if SUGGESTIONS[name].parameters <= limit
    ]
    return quick[0] if quick else list(SUGGESTIONS)[-1]


def _vllm_may_win(hardware: Hardware, settings: ModelSettings) -> bool:
    """Whether vLLM is worth trying. On a CPU it is slower than our sampler, and it does not run on MPS."""
    return (
        hardware.device == settings.device.replace("auto", "cuda") == "cuda"
        and settings.tuning == "lora"
        and vllm_is_installed()
    )


def _with_vllm(plan: Plan, shape: Shape) -> Plan:
    """Adds vLLM's memory to a plan. vLLM keeps its own weights and cache even while the model trains."""
    cache = max(plan.cache_tokens * shape.slot_bytes(plan.dtype), _GB // 2)
    memory = plan.memory + shape.parameters * plan.dtype.itemsize + cache + VLLM_WORKSPACE
    return replace(plan, vllm_cache=cache, memory=memory)


def _budget(hardware: Hardware, settings: ModelSettings) -> float:
    return min(0.9 * hardware.memory, settings.max_memory or hardware.memory)


def _suggestions_that_fit(hardware: Hardware, settings: ModelSettings, work: Workload) -> list[str]:
    budget = _budget(hardware, settings)
    return [
        name
        for name, shape in SUGGESTIONS.items()
        if any(plan.memory <= budget for plan in _candidate_plans(shape, hardware, settings, work))
    ]


def _candidate_plans(shape: Shape, hardware: Hardware, settings: ModelSettings, work: Workload) -> list[Plan]:
    """The candidate plans without quantisation, fastest first."""
    alone = _plans_without_vllm(shape, hardware, settings, work)
    beside_vllm = [_with_vllm(plan, shape) for plan in alone]
    if settings.sampler == "vllm":
        return beside_vllm
    return (
        beside_vllm[:3] + alone if settings.sampler == "auto" and _vllm_may_win(hardware, settings) else alone
    )


def _plans_without_vllm(
    shape: Shape, hardware: Hardware, settings: ModelSettings, work: Workload, bits: int | None = None
) -> list[Plan]:
    lora, is_auto = settings.tuning == "lora", settings.dtype == "auto"
    # Full fine-tuning stays in fp32: its small steps would round away in 16-bit weights.
    narrow = (
        "bfloat16" if hardware.bf16 else "float16" if hardware.device == "cuda" and not shape.plain else None
    )
    dtype: torch.dtype = getattr(torch, ((lora and narrow) or "float32") if is_auto else settings.dtype)
    dense = _plans(shape, hardware.device, settings, work, dtype, bits, packed=False)
    if (
        not (hardware.packing and shape.packable and lora and is_auto)
        or settings.sampler == "vllm"
        or bits == 8
    ):
        return dense
    packed = _plans(shape, hardware.device, settings, work, torch.float32, bits, packed=True)
    if hardware.packing == "fastest" or bits:
        return packed
    return dense if hardware.bf16 else [dense[0], *packed]


def _resident_bytes(
    shape: Shape,
    settings: ModelSettings,
    work: Workload,
    on_cpu: bool,
    size: int,
    bits: int | None,
    packed: bool,
) -> float:
    """The weights, and what training keeps beside them. `size` is the bytes of one frozen weight."""
    if settings.tuning == "lora":
        trained = shape.lora_parameters_per_rank * settings.lora_rank
        # In fp32, a parameter, its gradient and Adam's two moments take 16 bytes. Stacks hold copies.
        resident = shape.parameters * size + trained * (
            (16 if work.trains else 4) + (8.0 if packed else 0 if bits else 2 * size)
        )
        head = shape.vocabulary * shape.hidden
        if (
            packed and shape.parameters - shape.quantisable < 2 * head
        ):  # the embedding is the head: it stays too
            resident += head * size
        if bits:
            resident -= shape.quantisable * (size - (_PACKED_FOUR_BITS if packed else _QUANTISED_BYTES[bits]))
            resident += 0 if packed else 2 * size * shape.hidden * shape.intermediate  # a dequantised matrix
    else:
        # Weights, gradients and Adam's two moments, plus a copy each for the KL term and for rollback.
        trained, copies = shape.parameters, 4 + bool(settings.kl) + work.rolls_back
        resident = trained * size * (copies if work.trains else 2)
    # A copy of the weights and Adam's moments, to undo a failed update.
    return resident + (
        12 * trained if on_cpu and work.trains and (settings.updates > 1 or work.several_steps) else 0
    )


def _plans(
    shape: Shape,
    device: str,
    settings: ModelSettings,
    work: Workload,
    dtype: torch.dtype,
    bits: int | None,
    packed: bool,
) -> list[Plan]:
    """Plans for one way to hold the weights, from the largest micro-batch to the least memory."""
    on_cpu, size = device == "cpu", dtype.itemsize
    resident = _resident_bytes(shape, settings, work, on_cpu, 2 if packed else size, bits, packed)
    sequence_tokens = work.prompt + work.completion
    group = work.prompt + work.group_size * work.completion
    slot, slack = shape.slot_bytes(torch.float16 if packed else dtype), _PACKED_SLACK if packed else _SLACK
    # Bytes that one layer keeps of one token for the backward pass.
    layer = size * (2 * shape.intermediate + 4 * shape.hidden + 2 * shape.key_width)
    layer += 0 if packed else size * shape.heads * sequence_tokens  # the tuned attention keeps no scores
    if (bits and not packed) or not (shape.fused and settings.tuning == "lora"):
        layer += size * 3 * shape.intermediate + 17 * shape.hidden
    layer += size * 2 * shape.active_experts * shape.hidden
    if shape.plain:  # recurrent layers compute in fp32
        layer = max(layer, 4 * shape.traced // shape.layers) if shape.traced else 2 * layer

    def plan(tokens: int, checkpointing: bool) -> Plan:
        kept = shape.layers * size * shape.hidden + 2 * layer if checkpointing else (shape.layers + 1) * layer
        cache_tokens = max(group, min(tokens * kept // slot, _WAVE_GROUPS * group))
        # A GPU's step takes hardly longer for more rows, so it decodes as many as the cache holds.
        in_cache = cache_tokens // group * work.group_size
        rows = max(work.group_size, 96 if on_cpu else max(tokens // 16, in_cache))
        logits = 10 * max(rows * shape.vocabulary, 0 if on_cpu else GPU_CHUNK_LOGITS)
        activations, cache = slack * tokens * (kept if work.trains else layer), cache_tokens * slot
        # On CUDA the cache stays during training, since the graphs hold its address.
        working = (
            activations + cache if device == "cuda" or not work.trains else max(activations, cache)
        ) + slack * logits
        if shape.plain:  # nothing is shared, so sampling reads every row's prompt at once
            training = _SLACK * tokens * kept + 12 * tokens * shape.vocabulary
            row = work.prompt * layer + sequence_tokens * slot + 4 * shape.state + 10 * shape.vocabulary
            rows = max(work.group_size, min(rows, int(training // row)))
            working = max(training, rows * row)
        memory = int(_LIBRARY_BYTES + resident + working)
        return Plan(device, dtype, tokens, checkpointing, cache_tokens, rows, memory, packed, bits)

    # A CPU's matrix products are at full speed from a few hundred rows; more only costs memory.
    on_gpu = [16384, 8192, 4096, 2048, 1024, 512]
    sizes = (
        [max(_CPU_TOKENS, min(group, work.prompt + 384)), _CPU_TOKENS, 384, 256, 192] if on_cpu else on_gpu
    )
    sizes = list(dict.fromkeys(max(tokens, sequence_tokens) for tokens in sizes))
    return [plan(tokens, checkpointing) for checkpointing in (False, True) for tokens in sizes]
