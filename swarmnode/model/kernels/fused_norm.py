"""Frozen RMS norms in a few passes over memory.

The backward pass works from the output, which the next layer keeps anyway, so the input can be freed.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

_SMALLEST_WEIGHT = 1e-20  # the backward pass divides by it


def norm_forwards(model: nn.Module) -> Iterator[tuple[nn.Module, Callable[[Tensor], Tensor]]]:
    """Architectures differ in small ways, so a norm is replaced only if ours matches it on a sample."""
    for module in model.modules():
        weight, epsilon = getattr(module, "weight", None), getattr(module, "variance_epsilon", None)
        if not type(module).__name__.endswith("RMSNorm") or weight is None or epsilon is None:
            continue
        if weight.requires_grad or weight.ndim != 1 or weight.abs().min() < _SMALLEST_WEIGHT:
            continue
        ours = partial(_norm, weight, epsilon)
        sample = torch.linspace(-1, 3, 2 * len(weight), dtype=weight.dtype, device=weight.device).view(2, -1)
        if torch.allclose(ours(sample), module(sample), rtol=4 * torch.finfo(weight.dtype).eps, atol=1e-6):
            yield module, ours


def _norm(weight: Tensor, epsilon: float, states: Tensor) -> Tensor:
    if states.is_cuda:  # torch has a fused CUDA kernel
        return torch.rms_norm(states, weight.shape, weight, epsilon)
    if states.requires_grad:
        normed: Tensor = _Norm.apply(states, weight, epsilon)  # type: ignore[no-untyped-call]
        return normed
    return _normalise(states, weight, epsilon)[0]


def _normalise(states: Tensor, weight: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    fp32 = states.to(torch.float32, copy=True)
    mean_square = torch.linalg.vector_norm(fp32, dim=-1, keepdim=True).square_().div_(len(weight))
    scale = mean_square.add_(epsilon).rsqrt_()
    return fp32.mul_(scale).to(states.dtype).mul_(weight), scale


class _Norm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, states: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        normed, scale = _normalise(states, weight, epsilon)
        ctx.save_for_backward(normed, weight, scale)
        return normed

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        normed, weight, scale = ctx.saved_tensors
        grad, unit = grads[0] * weight.float(), normed / weight.float()
        along = torch.linalg.vecdot(grad, unit)[..., None]
        return grad.addcmul_(unit, along, value=-1 / len(weight)).mul_(scale).to(normed.dtype), None, None
