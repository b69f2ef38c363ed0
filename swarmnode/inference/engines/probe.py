"""Checks the fast path against the model's own code, at start-up."""

import logging

import torch
from torch import Tensor
from transformers import PreTrainedModel

from swarmnode.errors import first_line
from swarmnode.inference.engines.builtin_engines import SharedPrefixEngine
from swarmnode.inference.engines.cpu_replay import CpuRecorder
from swarmnode.inference.engines.cuda_graph import CudaGraphRecorder
from swarmnode.inference.engines.engine import Request
from swarmnode.model.architectures import special_layer_kinds
from swarmnode.model.kernels.attention import Unsupported
from swarmnode.model.kernels.packed_matrix import PackedMatrix
from swarmnode.model.plain_runner import PlainRunner
from swarmnode.model.planning.plan import Plan
from swarmnode.model.runner import ModelRunner
from swarmnode.model.shared_prefix_runner import SharedPrefixRunner
from swarmnode.types import TrainingSample

log = logging.getLogger(__name__)

# Ordinary prose, on which rounding errors are small.
PROBE_TEXT = "The sun rises in the east and sets in the west, and the day ends when it has gone down."


def rounding_tolerance(plan: Plan) -> float:
    """The largest difference in mean log-probability that rounding can explain."""
    return 0.15 if plan.dtype != torch.float32 else 0.02 if plan.packed else 1e-4


def gradient_tolerance(plan: Plan) -> float:
    """A wrong kernel gives a relative error near 1. In 16 bits, the model's own code can be far off too."""
    return 0.1 if plan.dtype == torch.float32 else 0.7


def checked_fast_engine(
    model: PreTrainedModel, plan: Plan, text: list[int], trains: bool
) -> SharedPrefixEngine:
    """Raises if the fast path does not fit the model, or changes the results that will be used."""
    # A short probe cannot detect attention rules, such as a sliding window, that start late in a sequence.
    if kinds := special_layer_kinds(model.config):
        raise Unsupported(f"it has {', '.join(kinds)} layers")
    if plan.packed:
        _require_right_products()
    engine = SharedPrefixEngine(
        SharedPrefixRunner(model, plan.dtype, plan.packed), CpuRecorder(0) if plan.packed else None
    )
    _require_agreement(engine, text, rounding_tolerance(plan))
    if trains and not (error := gradient_error(engine.runner, model, text)) <= gradient_tolerance(plan):
        raise Unsupported(f"the fast path moves its gradients by {error:.0%}")
    if plan.packed:
        engine.recorder = CpuRecorder()
    elif model.device.type == "cuda":
        try:
            engine.recorder = CudaGraphRecorder(model.device)
            _require_agreement(engine, text, rounding_tolerance(plan))
        except (RuntimeError, Unsupported) as error:
            log.warning("Sampling is slower, as this model cannot use CUDA graphs: %s.", first_line(error))
            log.debug("The CUDA graph failed its check", exc_info=True)
            engine.recorder = None
    return engine


def gradient_error(runner: ModelRunner, model: PreTrainedModel, text: list[int]) -> float:
    """The relative distance of the fast path's gradients from those of the model's own code."""
    # The first layer's gradients have passed through every other layer, and they are few enough to keep.
    first = [one for one in model.parameters() if one.requires_grad][:2]
    samples = [TrainingSample.of(text[:4], text[start : start + 8]) for start in (4, 7)]

    def gradient(logprobs: Tensor) -> Tensor:
        return torch.cat([one.flatten().float() for one in torch.autograd.grad(logprobs.sum(), first)])

    with torch.enable_grad():
        with runner.active():
            ours = gradient(runner.logprobs(samples))
        own = gradient(PlainRunner(model).logprobs(samples))
    return float((ours - own).norm() / own.norm().clamp(min=1e-30))


def _require_right_products() -> None:
    """The model's own code multiplies packed matrices by the same kernel, so that is checked apart."""
    weight = torch.randn(64, 64, generator=torch.Generator().manual_seed(0))
    matrix, inputs = PackedMatrix.of(weight), weight[:15]
    ours = torch.cat([matrix.multiply(inputs), matrix.multiply_transposed(inputs)])
    if not torch.allclose(ours, torch.cat([inputs @ weight.T, inputs @ weight]), atol=0.1):
        raise Unsupported("the tuned product is wrong on this CPU")


@torch.no_grad()
def _require_agreement(engine: SharedPrefixEngine, text: list[int], tolerance: float) -> None:
    prompts, runner = [text[:4], text[:4], text[2:8]], engine.runner
    samples = list(map(TrainingSample.of, prompts, [text[4:], text[7:], text[8:]]))
    outputs = engine.generate(Request(prompts, 1, 3, None, lambda *_: False))
    with runner.active():
        ours = runner.logprobs(samples).tolist() + [value for one in outputs for value in one.logprobs]
    samples += map(TrainingSample.of, prompts, [one.tokens for one in outputs])
    gap = (PlainRunner(runner.model).logprobs(samples).cpu() - torch.tensor(ours)).abs().mean().item()
    if not gap < tolerance:
        raise Unsupported(f"shared prefixes move its log-probabilities by {gap:.2g}")
