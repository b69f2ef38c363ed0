"""Attention over a token tree, at a cost per token that depends on the tree's depth and not its size.

In depth-first order, a run of nodes can only attend to itself and to the ancestors of its first
node. So the tree is cut into equal tiles, and each tile gets just those keys.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from swarmnode.model.kernels.attention import (
    LayerRule,
    additive_mask,
    head_rows,
    masked_attention,
    prepare_keys,
)
from swarmnode.model.kernels.token_tree import TokenTree


def round_up(value: int, step: int) -> int:
    return -(-value // step) * step


class TiledTree:
    def __init__(self, tree: TokenTree, device: torch.device) -> None:
        # Deep trees get long tiles, so that few copies of their keys are made.
        self._tile = round_up(int(tree.positions.max()) // 6 + 1, 32)
        size = round_up(len(tree), self._tile)
        ancestors = [tree.ancestors(first) for first in range(0, size, self._tile)]
        depth = round_up(max(map(len, ancestors)), 32)

        padding = (0, size - len(tree))
        positions = np.pad(tree.positions, padding)
        queries = np.arange(size).reshape(-1, self._tile)
        keys = np.full((len(ancestors), depth + self._tile), -1)
        keys[:, depth:] = queries
        for row, path in zip(keys, ancestors, strict=True):
            row[: len(path)] = path
        query, key = queries[:, :, None], keys[:, None, :]
        visible = (key >= 0) & (key <= query) & (query < np.pad(tree.subtree_ends(), padding)[key])

        self.tokens = torch.as_tensor(np.pad(tree.tokens, padding, mode="edge"), device=device)
        self.positions = torch.as_tensor(positions, device=device)
        self._keys = torch.as_tensor(keys.clip(0), device=device)
        self._visible = torch.as_tensor(visible, device=device)
        self._masks: dict[tuple[int | None, int], Tensor] = {}

    def attend(self, query: Tensor, key: Tensor, value: Tensor, rule: LayerRule) -> Tensor:
        tiles, key_heads = len(self._keys), key.shape[1]
        group_size = query.shape[1] // key_heads
        rows = query.reshape(tiles, self._tile, key_heads, group_size, -1).transpose(1, 2).flatten(2, 3)
        mask = self._mask(rule.window, group_size, query.dtype)
        key = prepare_keys(key, key.detach().mean(0), rule)
        picks = head_rows(self._keys, key_heads)
        if rows.requires_grad and rows.is_cpu and rule.softcap is None:
            mixed: Tensor = _TileAttention.apply(rows, key, value.contiguous(), picks, mask)  # type: ignore[no-untyped-call]
        else:
            mixed = masked_attention(rows, _per_tile(key, picks), _per_tile(value, picks), mask, rule)
        mixed = mixed.view(tiles, key_heads, self._tile, group_size, -1).transpose(1, 2)
        return mixed.reshape(len(query), query.shape[1], -1)

    def _mask(self, window: int | None, group_size: int, dtype: torch.dtype) -> Tensor:
        if (window, group_size) not in self._masks:
            visible = self._visible
            if window is not None:
                distance = self.positions.view(-1, self._tile, 1) - self.positions[self._keys][:, None]
                visible = visible & (distance < window)
            self._masks[window, group_size] = additive_mask(visible, group_size, dtype)
        return self._masks[window, group_size]


def _per_tile(states: Tensor, picks: Tensor) -> Tensor:
    return states.flatten(0, 1).index_select(0, picks.flatten()).view(*picks.shape, -1)


class _TileAttention(torch.autograd.Function):
    """The tiles' copies of the keys and values are rebuilt in the backward pass, to save memory."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, key: Tensor, value: Tensor, picks: Tensor, mask: Tensor) -> Tensor:
        weights = (rows @ _per_tile(key, picks).mT).add_(mask).softmax(-1)
        ctx.save_for_backward(rows, key, value, picks, weights)
        return weights @ _per_tile(value, picks)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        rows, key, value, picks, weights = ctx.saved_tensors

        def summed(copies: Tensor, like: Tensor) -> Tensor:
            total = like.new_zeros(like.shape).flatten(0, 1)
            return total.index_add_(0, picks.flatten(), copies.flatten(0, 2)).view(like.shape)

        grad = grads[0].contiguous()
        scores = torch._softmax_backward_data(grad @ _per_tile(value, picks).mT, weights, -1, weights.dtype)
        row_grads = scores @ _per_tile(key, picks)
        return row_grads, summed(scores.mT @ rows, key), summed(weights.mT @ grad, value), None, None
