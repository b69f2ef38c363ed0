"""The one attention of the fast path, for training, prompts and decoding alike.

Tokens come in equal tiles, and each tile lists the keys that any of its tokens can see. So a token's cost
follows its own context, and not the size of the batch. In a decoding step a tile is one token.
"""

from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from swarmnode.model.kernels.attention import LayerRule
from swarmnode.model.kernels.compiled import launch
from swarmnode.model.kernels.token_tree import Indices, TokenTree

_TUNED_TILE = 16
_NO_WINDOW = 2**30


def round_up(value: int, step: int) -> int:
    return -(-value // step) * step


def padded_size(size: int, step: int, device: torch.device) -> int:
    """A multiple of `step`. A GPU gets four sizes in each doubling, as MPS keeps a graph for each."""
    coarse = size if device.type == "cpu" else round_up(size, 1 << max(0, size.bit_length() - 3))
    return round_up(coarse, step)


class Tiles:
    def __init__(self, picks: Tensor, counts: Tensor, distances: Tensor, tuned: bool) -> None:
        """A tile's keys are the first `counts[tile]` of `picks[tile]`, whose width is a multiple of 16.

        `distances[tile, key, token]` is how far the key lies behind the token. It is negative if hidden.
        """
        self._picks, self._counts, self._distances, self._tuned = picks, counts, distances, tuned
        self._masks: dict[tuple[int | None, int | None], Tensor] = {}

    @classmethod
    def of_tree(
        cls, tree: TokenTree, nodes: Indices, slots: Indices, device: torch.device, tuned: bool
    ) -> tuple[Self, Indices]:
        """Tiles for some of a tree's nodes, in order. `slots` says where each node's key is stored.

        Also returns those nodes, with the last repeated to fill the tiles.
        """
        # In torch, each tile gets a copy of its keys. So deep trees get long tiles.
        tile = _TUNED_TILE if tuned else 1 << max(int(tree.positions.max()) // 8, 31).bit_length()
        queries = np.pad(nodes, (0, padded_size(len(nodes), tile, device) - len(nodes)), "edge").reshape(
            -1, tile
        )
        ends, seen = tree.subtree_ends(), []
        for own in queries:
            candidates = np.flatnonzero(ends[: own[-1] + 1] > own[0])
            seen.append(candidates[own[own.searchsorted(candidates)] < ends[candidates]])
        counts = np.array(list(map(len, seen)))
        width = padded_size(int(counts.max()), 16, device)
        keys = np.stack([np.resize(one, width) for one in seen])
        ends = np.where(np.arange(width) < counts[:, None], ends[keys], 0)
        query, key, end, positions, picks, sizes = (
            torch.as_tensor(one, device=device)
            for one in (
                queries[:, None],
                keys[..., None],
                ends[..., None],
                tree.positions.astype(np.int32),
                slots[keys],
                counts,
            )
        )
        distances = (positions[query] - positions[key]).masked_fill_((query < key) | (query >= end), -1)
        return cls(picks, sizes, distances, tuned), queries.flatten()

    @classmethod
    def of_tokens(cls, picks: Tensor, positions: Tensor, tuned: bool) -> Self:
        """A tile for each token, whose row of `picks` has the slots of its whole sequence."""
        distances = positions[:, None] - torch.arange(picks.shape[1], device=picks.device)
        return cls(picks, positions + 1, distances[..., None], tuned)

    def attend(self, query: Tensor, keys: Tensor, values: Tensor, rule: LayerRule) -> Tensor:
        """All tensors are [token or slot, head, head size]."""
        if not (
            self._tuned and rule.softcap is None and keys.shape == values.shape and keys.shape[2] % 16 == 0
        ):
            return self._attend_in_torch(query, keys, values, rule)
        states = query.contiguous(), keys.contiguous(), values.contiguous()
        return (
            _TunedAttention.apply(self, rule, *states)
            if torch.is_grad_enabled()
            else self.run_kernel(rule, *states)[0]
        )

    def run_kernel(
        self, rule: LayerRule, query: Tensor, keys: Tensor, values: Tensor, grad: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        """The attention's output, or with `grad` the gradients of the query, keys and values."""
        (tiles, width, tile), (_, heads, size) = self._distances.shape, query.shape
        threads, out = min(torch.get_num_threads(), tiles * keys.shape[1]), torch.empty_like(query)
        room = width * heads if tile == 1 else width * (4 * size + 2 * tile) + size * tile
        given = (
            *(query, keys, values, keys.dtype == torch.float16),
            *(self._picks, self._counts, self._mask(rule.window, None, query.dtype)),
            *(
                out,
                query.new_empty(threads, room),
                room,
                tiles,
                width,
                heads,
                keys.shape[1],
                size,
                float(rule.scale),
            ),
        )
        if tile == 1:
            launch("attend_tokens", min(threads, tiles), *given)
        elif grad is None:
            launch("attend_tiles", threads, *given, 0, 0, 0)
        else:  # each thread adds to gradients of its own, so that sums round the same way every time
            sums = keys.new_zeros(threads, 2, *keys.shape)
            launch("attend_tiles", threads, *given, grad.contiguous(), sums, len(keys))
            return out, *sums.sum(0)
        return (out,)

    def _attend_in_torch(self, query: Tensor, keys: Tensor, values: Tensor, rule: LayerRule) -> Tensor:
        """The query heads that share a key head become more rows of its tile."""
        (tiles, width, tile), key_heads = self._distances.shape, keys.shape[1]
        group = query.shape[1] // key_heads
        rows = query.reshape(tiles, tile, key_heads, group, -1).transpose(1, 2).flatten(2, 3)
        key, value = (
            one.index_select(0, self._picks.flatten())
            .view(tiles, width, key_heads, -1)
            .transpose(1, 2)
            .to(rows.dtype)
            for one in (keys, values)
        )
        mask = self._mask(rule.window, group, rows.dtype)
        if rule.softcap is None and not rows.is_cpu:
            mixed = torch.nn.functional.scaled_dot_product_attention(rows, key, value, mask, scale=rule.scale)
        else:  # at these sizes, a CPU's fused kernel takes two to three times as long as the plain products
            scores = rows * rule.scale @ key.mT
            scores = scores if rule.softcap is None else torch.tanh(scores / rule.softcap) * rule.softcap
            mixed = scores.add_(mask).softmax(-1) @ value
        return mixed.view(tiles, key_heads, tile, group, -1).transpose(1, 2).reshape(*query.shape[:2], -1)

    def _mask(self, window: int | None, group: int | None, dtype: torch.dtype) -> Tensor:
        """What to add to the scores: shaped like the distances, or for torch with `group` rows a token."""
        if (window, group) not in self._masks:
            hidden = (self._distances < 0) | (self._distances >= (window or _NO_WINDOW))
            mask = torch.zeros_like(hidden, dtype=dtype).masked_fill_(hidden, torch.finfo(dtype).min / 2)
            self._masks[window, group] = mask.mT[:, None].repeat_interleave(group, 2) if group else mask
        return self._masks[window, group]


class _TunedAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tiles: Tiles, rule: LayerRule, *states: Tensor) -> Tensor:
        ctx.tiles, ctx.rule = tiles, rule
        ctx.save_for_backward(*states)
        return tiles.run_kernel(rule, *states)[0]

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *ctx.tiles.run_kernel(ctx.rule, *ctx.saved_tensors, *grads)


def centred(key: Tensor, centre: Tensor, rule: LayerRule) -> Tensor:
    """Softmax ignores a shift of all keys. Without Qwen's large key biases, 16 bits are precise enough."""
    return key - centre if rule.softcap is None else key


class TreeLayout:
    """An `AttentionLayout` for all of a tree's tokens at once, as in training."""

    def __init__(self, tree: TokenTree, device: torch.device, tuned: bool) -> None:
        self._tiles, nodes = Tiles.of_tree(tree, np.arange(len(tree)), np.arange(len(tree)), device, tuned)
        self.tokens = torch.as_tensor(tree.tokens[nodes], device=device)
        self.positions = torch.as_tensor(tree.positions[nodes], device=device)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, rule: LayerRule) -> Tensor:
        key = key if key.dtype == torch.float32 else centred(key, key.detach().mean(0), rule)
        return self._tiles.attend(query, key, value, rule)
