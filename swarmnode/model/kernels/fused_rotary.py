"""Rotary position encodings by the tuned CPU kernel, in one pass where transformers takes five."""

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from swarmnode.model.kernels.compiled import launch, threads_for_elements

ROTARY = "apply_rotary_pos_emb"  # the function's name in each of transformers' models
Rotary = Callable[..., tuple[Tensor, Tensor]]


def rotary_replacements(model: nn.Module) -> Iterator[tuple[ModuleType, Rotary]]:
    """Yields the Python modules whose function ours matches on a sample, each with its replacement."""
    states, angles = torch.linspace(-1, 3, 128).view(1, 1, 4, 32), torch.linspace(0, 9, 64).view(1, 4, 16)
    sample = states, states, angles.cos().repeat(1, 1, 2), angles.sin().repeat(1, 1, 2)
    for source in {sys.modules[type(module).__module__] for module in model.modules()}:
        if stock := getattr(source, ROTARY, None):
            with suppress(TypeError, RuntimeError):  # it takes other arguments, or other shapes
                if torch.allclose(stock(*sample)[0], _rotary(stock, *sample)[0], atol=1e-5):
                    yield source, partial(_rotary, stock)


def _rotary(
    stock: Rotary, query: Tensor, key: Tensor, cos: Tensor, sin: Tensor, **more: Any
) -> tuple[Tensor, Tensor]:
    """The query and the key are [1, head, token, size]."""
    batch, _, tokens, size = query.shape
    if (
        more
        or batch != 1
        or size % 32
        or cos.shape != (1, tokens, size)
        or cos.dtype != torch.float32
        or not cos.is_cpu
    ):
        return stock(query, key, cos, sin, **more)
    turn, angles = _Rotation.apply if query.requires_grad else _rotate, (cos.contiguous(), sin.contiguous())
    return turn(query, *angles), turn(key, *angles)


def _rotate(states: Tensor, cos: Tensor, sin: Tensor, direction: float = 1.0) -> Tensor:
    _, heads, tokens, size = states.shape
    if states.stride()[1::2] != (size, 1):
        states = states.transpose(1, 2).contiguous().transpose(1, 2)
    out = torch.empty_strided(states.shape, (tokens * heads * size, size, heads * size, 1))
    threads = threads_for_elements(out.numel())
    launch("rotate", threads, states, states.stride(2), cos, sin, out, tokens, heads, size, direction)
    return out


class _Rotation(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, states: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        ctx.angles = cos, sin
        return _rotate(states, cos, sin)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        cos, sin = ctx.angles
        return _rotate(grads[0], cos, sin, -1.0), None, None
