"""A pool of keys and values whose pages hold one token each, so that sequences can share any prefix.

A sequence is the list of its slots, and attends to those alone. A slot is free once no live sequence has it.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from swarmnode.model.kernels.attention import LayerRule, Layout, Unsupported, hidden_states, prepare_keys
from swarmnode.model.kernels.compiled import paged_attention
from swarmnode.model.kernels.tiled_attention import round_up
from swarmnode.model.kernels.token_tree import Indices, TokenTree
from swarmnode.model.shared_prefix_runner import SharedPrefixRunner


class PagedKVCache:
    """An attention `Layout`. `prefill` and `extend` each prepare one `forward`."""

    tokens: Tensor
    positions: Tensor

    def __init__(self, runner: SharedPrefixRunner, capacity: int) -> None:
        self._runner = runner
        self._windows: dict[int, int | None] = {}  # per layer
        self._free = np.ones(capacity, bool)
        self._pools: dict[int, tuple[Tensor, Tensor, Tensor]] = {}  # per layer: keys, values, keys' centre
        self._prefill: Layout | None = None

    def keep_only(self, sequences: Sequence[Indices]) -> int:
        """Frees every other slot, and returns how many are free."""
        self._free[:] = True
        for slots in sequences:
            self._free[slots] = False
        return int(self._free.sum())

    def prefill(self, prompts: Sequence[Sequence[int]]) -> list[Indices]:
        tree = TokenTree(prompts)
        self._prefill = self._runner.layout(tree)
        self.tokens, self.positions = self._prefill.tokens, self._prefill.positions
        self._outputs = torch.tensor([path[-1] for path in tree.paths])
        slots = self._take(len(tree))
        return [slots[path] for path in tree.paths]

    def extend(self, parents: Sequence[Indices], runs: Sequence[Sequence[int]]) -> list[Indices]:
        """A new sequence for each parent, with its run of tokens added."""
        self._prefill = None
        added, before = np.array(list(map(len, runs))), np.array(list(map(len, parents)))
        fresh = np.split(self._take(int(added.sum())), added.cumsum()[:-1])
        sequences = [np.concatenate(parts) for parts in zip(parents, fresh, strict=True)]
        positions = np.arange(added.sum()) + (before + added - added.cumsum()).repeat(added)
        starts = ((before + added).cumsum() - before - added).repeat(added)
        # Pad the batch, because torch compiles and caches a matrix kernel for each distinct size.
        padded = np.resize(
            np.arange(len(positions)), round_up(len(positions), 1 if self._runner.decoder else 4)
        )
        self.tokens = torch.from_numpy(np.concatenate(runs)[padded])
        self.positions, self._starts = torch.from_numpy(positions[padded]), torch.from_numpy(starts[padded])
        self._slots, self._ends = (
            torch.from_numpy(np.concatenate(sequences)),
            self._starts + self.positions + 1,
        )
        self._outputs = torch.from_numpy(added.cumsum() - 1)
        return sequences

    def forward(self) -> Tensor:
        """The hidden state after each of the sequences that were last returned."""
        if self._prefill is not None or not (decoder := self._runner.decoder):
            return hidden_states(self._runner.model, self)[self._outputs]

        def of_layer(index: int) -> tuple[Tensor, ...]:
            return *self._pools[index], self._first_slots(self._windows[index])

        return decoder.step(self.tokens, self.positions, self._slots, self._ends, of_layer)[self._outputs]

    def attend(self, query: Tensor, key: Tensor, value: Tensor, rule: LayerRule) -> Tensor:
        if rule.index not in self._pools:
            if key.shape != value.shape or key.shape[2] % 16 or key.dtype == torch.float16:
                raise Unsupported("its attention heads do not suit the kernel")
            shape, self._windows[rule.index] = (len(self._free), *key.shape[1:]), rule.window
            keys, values = (key.new_empty(shape, dtype=self._runner.cache_dtype) for _ in range(2))
            self._pools[rule.index] = keys, values, key.mean(0)
        keys, values, centre = self._pools[rule.index]
        keys.index_copy_(0, self._newest, prepare_keys(key[: len(self._newest)], centre, rule).to(keys.dtype))
        values.index_copy_(0, self._newest, value[: len(self._newest)].to(keys.dtype))
        if self._prefill is not None:
            return self._prefill.attend(query, key, value, rule)
        starts = self._first_slots(rule.window)
        return paged_attention(query, keys, values, self._slots, starts, self._ends, rule.softcap or 0)

    def _first_slots(self, window: int | None) -> Tensor:
        return self._starts if window is None else self._starts.maximum(self._ends - window)

    def _take(self, count: int) -> Indices:
        """The lowest free slots, so that the rest of the pool is never touched and takes no memory."""
        slots = np.flatnonzero(self._free)[:count]
        if len(slots) < count:
            raise MemoryError("the key-value cache is full")
        self._free[slots] = False
        self._newest = torch.from_numpy(slots)
        return slots
