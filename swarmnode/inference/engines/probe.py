"""Chooses the engine and runner. A fast one is used only if its results match the model's own code."""

import logging

import torch
from transformers import PreTrainedModel

from swarmnode.errors import first_line
from swarmnode.inference.engines.builtin_engines import PagedEngine, PlainEngine, SharedPrefixEngine
from swarmnode.inference.engines.cuda_graph import CudaGraphRecorder
from swarmnode.inference.engines.engine import Request
from swarmnode.model.architectures import special_layer_kinds
from swarmnode.model.kernels.attention import Unsupported
from swarmnode.model.kernels.compiled import is_built
from swarmnode.model.kernels.fused_decoder import FusedDecoder
from swarmnode.model.loading import is_out_of_memory
from swarmnode.model.plain_runner import PlainRunner
from swarmnode.model.shared_prefix_runner import SharedPrefixRunner
from swarmnode.types import TrainingSample

log = logging.getLogger(__name__)

# Ordinary prose, on which rounding errors are small.
PROBE_TEXT = "The sun rises in the east and sets in the west, and the day ends when it has gone down."
_MOST_GRADIENT_ERROR = 0.3  # relative; bf16's rounding gives a few percent, and a wrong kernel about 1


def rounding_tolerance(dtype: torch.dtype, matmul_dtype: str | None) -> float:
    """The largest difference in mean log-probability that rounding can explain."""
    return 0.15 if dtype != torch.float32 or matmul_dtype == "bfloat16" else 0.02 if matmul_dtype else 1e-4


def probe(
    model: PreTrainedModel, dtype: torch.dtype, text: list[int], matmul_dtype: str | None = None
) -> SharedPrefixEngine | PlainEngine:
    tolerance = rounding_tolerance(dtype, matmul_dtype)
    try:
        engine = SharedPrefixEngine(SharedPrefixRunner(model, dtype, matmul_dtype))
        _require_agreement(model, engine, text, tolerance)
        _require_same_gradients(engine.runner, text)
    except Exception as error:
        if is_out_of_memory(error):
            raise
        log.warning("This architecture takes the slower plain path: %s.", first_line(error))
        log.debug("The shared-prefix runner failed its check", exc_info=True)
        if dtype == torch.float32 and not getattr(model, "is_quantized", False):
            model.float()  # the model's own code may use a matrix in any way, so none can stay in bf16
        return PlainEngine(PlainRunner(model))
    if model.device.type == "cpu" and is_built():
        return _with_compiled_kernels(model, engine, text, tolerance)
    if model.device.type == "cuda":
        try:
            engine.recorder = CudaGraphRecorder(model.device)
            _require_agreement(model, engine, text, tolerance)
        except Exception as error:
            log.warning("Sampling is slower, as this model cannot use CUDA graphs: %s.", first_line(error))
            log.debug("The CUDA graph failed its check", exc_info=True)
            engine.recorder = None
        return _with_compiled_kernels(model, engine, text, tolerance)
    return engine


def _with_compiled_kernels(
    model: PreTrainedModel, engine: SharedPrefixEngine, text: list[int], tolerance: float
) -> SharedPrefixEngine:
    runner, paged = engine.runner, PagedEngine(engine.runner, engine.recorder)
    # Triton fails in many ways: without a C compiler, on an old card, or with too little shared memory.
    failure = Unsupported if model.device.type == "cpu" else Exception
    try:
        _require_agreement(model, paged, text, tolerance)
    except failure as error:
        log.warning("Sampling is slower, as the paged cache cannot be used: %s.", first_line(error))
        log.debug("The paged cache failed its check", exc_info=True)
        return engine
    try:
        runner.compiled_attention = True
        runner.decoder = FusedDecoder.of(model, runner.stacks)
        _require_agreement(model, paged, text, tolerance)
        _require_same_gradients(runner, text)
    except failure as error:
        log.debug("Training's attention stays with torch: %s.", first_line(error))
        runner.compiled_attention, runner.decoder = False, None
    return paged


def _require_same_gradients(runner: SharedPrefixRunner, text: list[int]) -> None:
    """On a GPU, compares the backward pass too. Its kernels are built on first use, and for that card."""
    trainable = [one for one in runner.model.parameters() if one.requires_grad]
    if runner.model.device.type == "cpu" or not trainable:
        return
    # The first layer's gradients have passed through every other layer, and they are few enough to keep.
    first, samples = trainable[:2], [TrainingSample.of(text[:4], text[start:]) for start in (4, 7)]

    def gradient(logprobs: torch.Tensor) -> torch.Tensor:
        return torch.cat([one.flatten().float() for one in torch.autograd.grad(logprobs.sum(), first)])

    with torch.enable_grad():
        with runner.active():
            ours = gradient(runner.logprobs(samples))
        own = gradient(PlainRunner(runner.model).logprobs(samples))
    if not (error := (ours - own).norm()) <= _MOST_GRADIENT_ERROR * own.norm():
        raise Unsupported(f"the fast path moves its gradients by {error / own.norm():.0%}")


@torch.no_grad()
def _require_agreement(
    model: PreTrainedModel, engine: SharedPrefixEngine, text: list[int], tolerance: float
) -> None:
    # A short probe cannot detect attention rules, such as a sliding window, that start late in a sequence.
    if kinds := special_layer_kinds(model.config):
        raise Unsupported(f"it has {', '.join(kinds)} layers")

    prompts = [text[:4], text[:4], text[2:8]]
    samples = list(map(TrainingSample.of, prompts, [text[4:], text[7:], text[8:]]))
    outputs = engine.generate(Request(prompts, 1, 3, None, lambda *_: False))
    with engine.runner.active():
        ours = engine.runner.logprobs(samples).tolist() + [value for one in outputs for value in one.logprobs]
    samples += map(TrainingSample.of, prompts, [one.tokens for one in outputs])
    gap = (PlainRunner(model).logprobs(samples).cpu() - torch.tensor(ours)).abs().mean().item()
    if not gap < tolerance:
        raise Unsupported(f"shared prefixes move its log-probabilities by {gap:.2g}")
