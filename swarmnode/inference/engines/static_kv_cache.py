"""The static key-value cache: no shape or address changes, so a decoding step can be a CUDA graph.

As in kv_cache.py, a prompt's completions share one block. But each keeps its row to the end, finished or
not: a GPU takes hardly longer for a hundred rows than for one.
"""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from swarmnode.model.kernels.attention import LayerRule, additive_mask, plain_attention, prepare_keys
from swarmnode.model.kernels.tiled_attention import TiledTree, round_up
from swarmnode.model.kernels.token_tree import Indices, TokenTree

_NEVER = 2**30  # a position that no token reaches, so a slot that has it is always masked


class StaticKVCache:
    """An `AttentionLayout`. The first forward pass is the prefill; `extend` prepares each later step."""

    def __init__(
        self, prompts: Sequence[Sequence[int]], count: int, steps: int, device: torch.device
    ) -> None:
        tree = TokenTree(prompts)
        self._prefill: TiledTree | None = TiledTree(tree, device)
        self.tokens, self.positions = self._prefill.tokens, self._prefill.positions
        self.outputs = torch.as_tensor([path[-1] for path in tree.paths], device=device)
        self.rows: Indices = np.arange(len(prompts)).repeat(count)

        lengths = np.array([len(prompt) for prompt in prompts])[:, None, None]
        start = int(lengths.max())
        slots = np.arange(round_up(start + count * (steps - 1), 16))
        step, owner = np.divmod(slots - start, count)
        seen = np.where(slots < start, slots < lengths, owner == np.arange(count)[:, None])
        positions = np.where(seen, np.where(slots < start, slots, lengths + step), _NEVER)
        self._slot_positions = torch.as_tensor(positions, device=device)  # [block, completion, slot]
        self._sources = torch.as_tensor(np.stack([np.resize(p, start) for p in tree.paths]), device=device)
        self._newest = torch.arange(start - count, start, device=device)
        self._blocks: dict[int, tuple[Tensor, Tensor, Tensor]] = {}  # per layer: keys, values, keys' centre
        self._masks: dict[tuple[int | None, int], Tensor] = {}

    def extend(self, going: NDArray[np.bool_], tokens: Indices) -> None:
        if self._prefill is not None:
            self._prefill = None
            self.positions = self.positions[self.outputs].repeat_interleave(len(self._newest))
            self.tokens = torch.zeros_like(self.positions)
            self.outputs = torch.arange(len(self.tokens), device=self.tokens.device)
            self.rows = np.arange(len(self.tokens))
        all_tokens = np.zeros(len(self.tokens), np.int64)
        all_tokens[self.rows] = tokens
        self.rows = self.rows[going]
        self.tokens.copy_(torch.from_numpy(all_tokens))
        self.positions.add_(1)
        self._newest.add_(len(self._newest))

    def attend(self, query: Tensor, key: Tensor, value: Tensor, rule: LayerRule) -> Tensor:
        if self._prefill is not None:
            centre = key.mean(0)
            keys, values = self._by_block(prepare_keys(key, centre, rule)), self._by_block(value)
            self._blocks[rule.index] = keys, values, centre
            return self._prefill.attend(query, key, value, rule)
        if rule.index == min(self._blocks):
            self._masks.clear()  # inside the step, so that the CUDA graph recomputes them
        keys, values, centre = self._blocks[rule.index]
        grid = len(keys), len(self._newest), key.shape[1]
        keys.index_copy_(2, self._newest, prepare_keys(key, centre, rule).view(*grid, -1).transpose(1, 2))
        values.index_copy_(2, self._newest, value.view(*grid, -1).transpose(1, 2))
        group_size = query.shape[1] // key.shape[1]
        rows = query.view(*grid, group_size, -1).transpose(1, 2).flatten(2, 3)
        # The fused kernel would give each block's few rows to one multiprocessor, and leave most idle.
        mixed = plain_attention(rows, keys, values, self._mask(rule.window, group_size, query.dtype), rule)
        return torch.unflatten(mixed, 2, (-1, group_size)).transpose(1, 2).reshape(*query.shape[:2], -1)

    def _by_block(self, states: Tensor) -> Tensor:
        """The prompts' keys or values as [block, head, slot, size], with zeros for the slots to come."""
        spare = self._slot_positions.shape[2] - self._sources.shape[1]
        return torch.nn.functional.pad(states[self._sources].transpose(1, 2), (0, 0, 0, spare)).contiguous()

    def _mask(self, window: int | None, group_size: int, dtype: torch.dtype) -> Tensor:
        if (window, group_size) not in self._masks:
            distance = self.positions.view(-1, len(self._newest), 1) - self._slot_positions
            visible = (distance >= 0) & (distance < (window or _NEVER))
            self._masks[window, group_size] = additive_mask(visible, group_size, dtype)
        return self._masks[window, group_size]
