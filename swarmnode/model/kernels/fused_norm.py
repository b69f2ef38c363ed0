"""Frozen RMS norms in one pass over memory: by the tuned CPU kernel, or else by torch's own."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from swarmnode.model.kernels.compiled import launch, threads_for_elements

_SMALLEST_WEIGHT = 1e-20  # the tuned backward pass divides by it


def norm_forwards(model: nn.Module, tuned: bool) -> Iterator[tuple[nn.Module, Callable[[Tensor], Tensor]]]:
    """Architectures differ in small ways, so a norm is replaced only if ours matches it on a sample."""
    for module in model.modules():
        weight, epsilon = getattr(module, "weight", None), getattr(module, "variance_epsilon", None)
        if not type(module).__name__.endswith("RMSNorm") or weight is None or epsilon is None:
            continue
        if weight.requires_grad or weight.ndim != 1:
            continue
        ours: Callable[[Tensor], Tensor] = partial(
            torch.rms_norm, normalized_shape=weight.shape, weight=weight, eps=epsilon
        )
        if (
            tuned
            and len(weight) % 16 == 0
            and weight.dtype == torch.float32
            and weight.abs().min() >= _SMALLEST_WEIGHT
        ):
            ours = partial(_norm, weight, float(epsilon))
        sample = torch.linspace(-1, 3, 2 * len(weight), dtype=weight.dtype, device=weight.device).view(2, -1)
        if torch.allclose(ours(sample), module(sample), rtol=4 * torch.finfo(weight.dtype).eps, atol=1e-6):
            yield module, ours


def _norm(weight: Tensor, epsilon: float, states: Tensor) -> Tensor:
    return (
        _Norm.apply(states, weight, epsilon)
        if states.requires_grad
        else _normalise(states, weight, epsilon)[0]
    )


def _normalise(states: Tensor, weight: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    states, size = states.float().contiguous(), weight.shape[0]
    out, scales = torch.empty_like(states), states.new_empty(rows := states.numel() // size)
    launch("rms_norm", threads_for_elements(rows * size), states, weight, out, scales, rows, size, epsilon)
    return out, scales


class _Norm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, states: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        normed, scales = _normalise(states, weight, epsilon)
        ctx.save_for_backward(normed, weight, scales)
        return normed

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        normed, weight, scales = ctx.saved_tensors
        out, threads = torch.empty_like(normed), threads_for_elements(normed.numel())
        launch(
            "rms_norm_gradient",
            threads,
            grads[0].contiguous(),
            normed,
            weight,
            scales,
            out,
            len(scales),
            len(weight),
        )
        return out, None, None
