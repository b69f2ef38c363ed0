"""The key-value cache for sampling: one strip per prompt, shared by all of its completions.

A branch is one distinct unfinished completion. Each step appends every branch's newest token to
its prompt's strip, and a mask records which slots belong to which branch. Splitting a branch copies
a row of that mask, and ending one drops the row; no keys move.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from swarmnode.policy.attention import LayerRule, additive_mask, masked_attention
from swarmnode.policy.tiles import TiledTree, round_up
from swarmnode.policy.tree import Indices, TokenTree

# Every step reads whole strips, so they are compacted once less than this share is still needed.
_COMPACT_BELOW = 0.75


class BranchCache:
    """A layout. The first pass through the model runs the prompts; `advance` prepares each later one."""

    def __init__(self, prompts: Sequence[Sequence[int]], new_slots: int, device: torch.device) -> None:
        self._device = device
        tree = TokenTree(prompts)
        self._prefill: TiledTree | None = TiledTree(tree, device)
        self.tokens, self.positions = self._prefill.tokens, self._prefill.positions
        self.outputs = self._tensor(np.array([path[-1] for path in tree.paths]))

        lengths = np.array([len(prompt) for prompt in prompts])
        self._used = int(lengths.max())
        self._capacity = self._used + new_slots
        self._sources = self._tensor(np.stack([np.resize(path, self._used) for path in tree.paths]))
        self._strips: dict[int, tuple[Tensor, Tensor]] = {}  # per layer, [strip, head, slot, head size]
        self._slot_position = np.tile(np.arange(self._capacity), (len(prompts), 1))
        self._strip: Indices = np.arange(len(prompts))  # this and the next two have a row per branch
        self._position: Indices = lengths - 1
        self._visible = self._slot_position < lengths[:, None]
        self._masks: dict[tuple[int | None, int], Tensor] = {}

    def advance(self, parents: Indices, tokens: Indices) -> None:
        """Branch i now continues old branch `parents[i]` with `tokens[i]`. Parents must ascend."""
        self._prefill = None
        self._masks.clear()
        self._strip, self._visible = self._strip[parents], self._visible[parents]
        self._position = self._position[parents] + 1
        self._compact()

        branches = np.arange(len(parents))
        column = branches - np.searchsorted(self._strip, self._strip)
        width = int(column.max()) + 1
        self._grid = np.zeros((len(self._slot_position), width), np.int64)
        self._grid[self._strip, column] = branches
        self._visible[branches, self._used + column] = True
        self._slot_position[self._strip, self._used + column] = self._position
        self._used += width

        # Few distinct batch sizes mean few matrix kernels to compile and keep.
        padded = np.resize(branches, round_up(len(branches), 4))
        self.tokens, self.positions = self._tensor(tokens[padded]), self._tensor(self._position[padded])
        self.outputs = self._tensor(branches)
        self._sources = self._tensor(self._grid)
        self._cells = self._tensor(self._strip[padded]), self._tensor(column[padded])

    def attend(self, query: Tensor, key: Tensor, value: Tensor, rule: LayerRule) -> Tensor:
        keys, values = self._store(key, value, rule.index)
        if self._prefill is not None:
            return self._prefill.attend(query, key, value, rule)
        strips, width = self._sources.shape
        sharing = query.shape[1] // key.shape[1]
        rows = self._by_strip(query.unflatten(1, (-1, sharing))).flatten(2, 3)
        mixed = masked_attention(rows, keys, values, self._mask(rule.window, sharing, query.dtype), rule)
        mixed = mixed.view(strips, key.shape[1], width, sharing, -1).transpose(1, 2)
        return mixed[self._cells].flatten(1, 2)

    def _by_strip(self, states: Tensor) -> Tensor:
        picked = states.index_select(0, self._sources.view(-1))
        return picked.view(*self._sources.shape, *states.shape[1:]).transpose(1, 2)

    def _store(self, key: Tensor, value: Tensor, layer: int) -> tuple[Tensor, Tensor]:
        strips, width = self._sources.shape
        if layer not in self._strips:
            shape = (strips, key.shape[1], self._capacity)
            self._strips[layer] = key.new_empty(*shape, key.shape[2]), value.new_empty(*shape, value.shape[2])
        keys, values = (cache[:strips, :, : self._used] for cache in self._strips[layer])
        keys[:, :, -width:] = self._by_strip(key)
        values[:, :, -width:] = self._by_strip(value)
        return keys, values

    def _mask(self, window: int | None, sharing: int, dtype: torch.dtype) -> Tensor:
        if (window, sharing) not in self._masks:
            visible = self._visible[:, : self._used]
            if window is not None:
                distance = self._position[:, None] - self._slot_position[self._strip, : self._used]
                visible = visible & (distance < window)
            mask = additive_mask(torch.as_tensor(visible[self._grid], device=self._device), dtype)
            self._masks[window, sharing] = mask.repeat_interleave(sharing, 1)[:, None]
        return self._masks[window, sharing]

    def _compact(self) -> None:
        live, firsts, renumbered = np.unique(self._strip, return_index=True, return_inverse=True)
        needed = np.logical_or.reduceat(self._visible[:, : self._used], firsts)
        used = int(needed.sum(1).max())
        if len(live) * used >= _COMPACT_BELOW * len(self._slot_position) * self._used:
            return
        slots = np.argsort(~needed, axis=1, kind="stable")[:, :used]
        picks = self._tensor(live[:, None]), self._tensor(slots)
        for caches in self._strips.values():
            for cache in caches:
                cache[: len(live), :, :used] = cache.transpose(1, 2)[picks].transpose(1, 2)
        self._slot_position = self._slot_position[live]
        self._slot_position[:, :used] = np.take_along_axis(self._slot_position, slots, 1)
        self._visible[:, :used] = np.take_along_axis(self._visible, slots[renumbered], 1)
        self._visible[:, used:] = False
        self._strip, self._used = renumbered, used

    def _tensor(self, array: Indices) -> Tensor:
        return torch.as_tensor(array, device=self._device)
