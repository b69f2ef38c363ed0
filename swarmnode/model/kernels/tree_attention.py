"""Attention over a token tree by the compiled kernel, for fp32 on a CPU."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from swarmnode.model.kernels.attention import LayerRule, Unsupported, prepare_keys
from swarmnode.model.kernels.compiled import kernel, pointers
from swarmnode.model.kernels.token_tree import TokenTree

_TILE = 16


class CompiledTree:
    """An attention `AttentionLayout`."""

    def __init__(self, tree: TokenTree) -> None:
        self.tokens, self.positions, self._ends = map(torch.from_numpy, tree.padded(_TILE))
        self._depth = int(tree.positions.max())

    def attend(self, query: Tensor, key: Tensor, value: Tensor, rule: LayerRule) -> Tensor:
        if query.dtype != torch.float32 or query.shape[2] % 16 or key.shape != value.shape or rule.softcap:
            raise Unsupported("its attention heads do not suit the kernel")
        states = query, prepare_keys(key, key.detach().mean(0), rule), value
        mixed: Tensor = _TreeAttention.apply(self, rule.window, *(one.contiguous() for one in states))  # type: ignore[no-untyped-call]
        return mixed

    def run(self, window: int | None, states: Sequence[Tensor], grad: Tensor | None) -> list[Tensor]:
        """The output, or with `grad` the gradients of the query, key and value."""
        query, key, value = states
        results = [
            torch.empty_like(query),
            *(torch.zeros_like(one) for one in (key, value) if grad is not None),
        ]
        tensors = pointers(*states, self._ends, self.positions, grad, *results, None, None)[:9]
        sizes = *query.shape[:2], *key.shape[1:], self._depth, window or self._depth + 1
        kernel("attend_tree", 16)(*tensors, *sizes, torch.get_num_threads())
        return results


class _TreeAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tree: CompiledTree, window: int | None, *states: Tensor) -> Tensor:
        ctx.tree, ctx.window = tree, window
        ctx.save_for_backward(*states)
        return tree.run(window, states, None)[0]

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *ctx.tree.run(ctx.window, ctx.saved_tensors, grads[0].contiguous())
