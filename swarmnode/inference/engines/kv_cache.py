"""The key-value cache for sampling: one block per prompt, shared by all of its completions.

A branch is one distinct unfinished completion. Each step appends every branch's newest token to
its prompt's block, and a mask records which slots belong to which branch. Splitting a branch copies
a row of that mask, and ending one drops the row. A branch that reads an observation appends several
tokens in one step, and has a row for each until the next.
"""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from swarmnode.model.kernels.attention import (
    LayerRule,
    additive_mask,
    head_rows,
    masked_attention,
    prepare_keys,
)
from swarmnode.model.kernels.tiled_attention import TiledTree, round_up
from swarmnode.model.kernels.token_tree import Indices, TokenTree

# Matrix products are fastest on contiguous blocks. So blocks grow by this many slots at a time, within
# memory that is allocated once. Each growth also drops the slots of finished branches.
_GROWTH = 64
LONGEST_RUN = 32  # the most tokens that a branch appends in a step; blocks are padded to the widest


class KVCache:
    """An `AttentionLayout`. The first forward pass is the prefill; `extend` prepares each later step."""

    def __init__(
        self, prompts: Sequence[Sequence[int]], count: int | Sequence[int], steps: int, device: torch.device
    ) -> None:
        self._device = device
        tree = TokenTree(prompts)
        self._prefill: TiledTree | None = TiledTree(tree, device)
        self.tokens, self.positions = self._prefill.tokens, self._prefill.positions
        self.outputs = self._tensor(np.array([path[-1] for path in tree.paths]))
        self.rows: Indices = np.arange(len(prompts)).repeat(count)  # unfinished completion -> output row

        lengths = np.array([len(prompt) for prompt in prompts])
        self._used = int(lengths.max())
        length = round_up(self._used + 1, _GROWTH)
        self._capacity = round_up(self._used + int(np.max(count)) * steps, _GROWTH) + _GROWTH
        self._sources = self._tensor(np.stack([np.resize(path, length) for path in tree.paths]))
        self._blocks: dict[int, list[Tensor]] = {}  # per layer, keys and values as [block, head, slot, size]
        self._memory: dict[int, list[Tensor]] = {}
        self._centres: dict[int, Tensor] = {}
        self._slot_position = np.tile(np.arange(length), (len(prompts), 1))
        self._block: Indices = np.arange(len(prompts))  # this and the next two have a row per branch
        self._position: Indices = lengths - 1
        self._newest: Indices = self._block  # output row -> the row of its branch's last token
        self._visible = self._slot_position < lengths[:, None]
        self._masks: dict[tuple[int | None, int], Tensor] = {}

    def extend(self, going: NDArray[np.bool_], tokens: Indices) -> None:
        """Appends each completion's token, and keeps the completions marked `going`.

        Equal ones share a branch.
        """
        base = int(tokens.max()) + 1
        forks, self.rows = np.unique((self.rows * base + tokens)[going], return_inverse=True)
        self._advance(*np.divmod(forks, base), np.ones_like(forks))

    def read(self, runs: Sequence[tuple[int, ...]]) -> None:
        """Like `extend`, with up to LONGEST_RUN tokens for each completion.

        A completion with no tokens ends.
        """
        going = [(row, run) for row, run in zip(self.rows.tolist(), runs, strict=True) if run]
        forks = {fork: row for row, fork in enumerate(sorted(set(going)))}
        self.rows = np.array([forks[fork] for fork in going])
        parents, added = zip(*forks, strict=True)
        self._advance(np.array(parents), np.concatenate(added), np.array(list(map(len, added))))

    def _advance(self, parents: Indices, tokens: Indices, lengths: Indices) -> None:
        """Branch i continues old branch `parents[i]` with `lengths[i]` of the tokens. Parents must ascend."""
        self._prefill = None
        self._masks.clear()
        parents, self._newest = self._newest[parents].repeat(lengths), lengths.cumsum() - 1
        depth = np.arange(len(tokens)) - (self._newest + 1 - lengths).repeat(lengths)
        self._block, self._visible = self._block[parents], self._visible[parents]
        self._position = self._position[parents] + 1 + depth
        branches = np.arange(len(parents))
        column = branches - np.searchsorted(self._block, self._block)
        width = int(column.max()) + 1
        if self._used + width > self._visible.shape[1]:
            self._compact_and_grow(width)

        self._grid = np.zeros((len(self._slot_position), width), np.int64)
        self._grid[self._block, column] = branches
        behind = column[:, None] - np.arange(width)
        self._visible[:, self._used : self._used + width] = (behind >= 0) & (behind <= depth[:, None])
        self._slot_position[self._block, self._used + column] = self._position
        self._used += width

        # Pad the batch, because a matrix kernel is compiled and cached for each distinct size.
        padded = np.resize(branches, round_up(len(branches), 4))
        self.tokens, self.positions = self._tensor(tokens[padded]), self._tensor(self._position[padded])
        self.outputs = self._tensor(self._newest)
        self._sources = self._tensor(self._grid)
        self._cells = self._tensor(self._block[padded]), self._tensor(column[padded])

    def attend(self, query: Tensor, key: Tensor, value: Tensor, rule: LayerRule) -> Tensor:
        if self._prefill is not None:
            self._store_prompts(key, value, rule)
            return self._prefill.attend(query, key, value, rule)
        blocks, width = self._sources.shape
        keys, values = self._blocks[rule.index]
        newest = slice(self._used - width, self._used)
        keys[:, :, newest] = self._by_block(prepare_keys(key, self._centres[rule.index], rule))
        values[:, :, newest] = self._by_block(value)
        group_size = query.shape[1] // key.shape[1]
        rows = self._by_block(query.view(len(query), key.shape[1], group_size, -1)).flatten(2, 3)
        mixed = masked_attention(rows, keys, values, self._mask(rule.window, group_size, query.dtype), rule)
        mixed = mixed.view(blocks, key.shape[1], width, group_size, -1).transpose(1, 2)
        return mixed[self._cells].flatten(1, 2)

    def _by_block(self, states: Tensor) -> Tensor:
        picked = states.index_select(0, self._sources.view(-1))
        return picked.view(*self._sources.shape, *states.shape[1:]).transpose(1, 2)

    def _store_prompts(self, key: Tensor, value: Tensor, rule: LayerRule) -> None:
        centre = self._centres[rule.index] = key.mean(0)
        filled = [self._by_block(prepare_keys(key, centre, rule)), self._by_block(value)]
        self._memory[rule.index] = [part.new_empty(part[:, :, 0].numel() * self._capacity) for part in filled]
        self._place(rule.index, filled)

    def _place(self, layer: int, filled: Sequence[Tensor]) -> None:
        self._blocks[layer] = [
            memory[: part.numel()].view(part.shape).copy_(part)
            for memory, part in zip(self._memory[layer], filled, strict=True)
        ]

    def _mask(self, window: int | None, group_size: int, dtype: torch.dtype) -> Tensor:
        if (window, group_size) not in self._masks:
            visible = self._visible
            if window is not None:
                visible = visible & (self._position[:, None] - self._slot_position[self._block] < window)
            by_block = self._tensor(visible[self._grid])
            self._masks[window, group_size] = additive_mask(by_block, group_size, dtype)
        return self._masks[window, group_size]

    def _compact_and_grow(self, width: int) -> None:
        """Keep only the slots that some branch can see, and make room for `width` more."""
        live, firsts, self._block = np.unique(self._block, return_index=True, return_inverse=True)
        needed = np.logical_or.reduceat(self._visible, firsts)
        self._used = int(needed.sum(1).max())
        length = round_up(self._used + max(width, _GROWTH // 4), _GROWTH)
        slots = np.argsort(~needed, axis=1, kind="stable")[:, : self._used]
        slots = np.pad(slots, ((0, 0), (0, length - self._used)))
        self._slot_position = np.take_along_axis(self._slot_position[live], slots, 1)
        self._visible = np.take_along_axis(self._visible, slots[self._block], 1)
        self._visible[:, self._used :] = False

        old_length, rows = needed.shape[1], {}
        for layer, blocks in self._blocks.items():
            heads = blocks[0].shape[1]
            if heads not in rows:
                starts = head_rows(self._tensor(live[:, None]), heads) * old_length
                rows[heads] = (starts + self._tensor(slots[:, None])).flatten()
            moved = [block.flatten(0, 2).index_select(0, rows[heads]) for block in blocks]
            self._place(layer, [part.view(len(live), heads, length, -1) for part in moved])

    def _tensor(self, array: NDArray[np.generic]) -> Tensor:
        return torch.as_tensor(array, device=self._device)
