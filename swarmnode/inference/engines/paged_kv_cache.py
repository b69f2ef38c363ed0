"""A pool of keys and values whose pages hold one token each, so that sequences can share any prefix.

A sequence is the list of its slots, and attends to those alone. A slot is free once no live sequence has it.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from swarmnode.model.kernels.attention import (
    AttentionLayout,
    LayerRule,
    Unsupported,
    hidden_states,
    prepare_keys,
)
from swarmnode.model.kernels.compiled import paged_attention
from swarmnode.model.kernels.tiled_attention import round_up
from swarmnode.model.kernels.token_tree import Indices, TokenTree
from swarmnode.model.shared_prefix_runner import SharedPrefixRunner


class PagedKVCache:
    """An `AttentionLayout`. `prefill` and `extend` each prepare one `forward`."""

    tokens: Tensor
    positions: Tensor

    def __init__(self, runner: SharedPrefixRunner, capacity: int) -> None:
        self._runner, self._device = runner, runner.model.device
        self._windows: dict[int, int | None] = {}  # per layer
        self._capacity, self._free = capacity, np.arange(capacity)
        self._pools: dict[int, tuple[Tensor, Tensor, Tensor]] = {}  # per layer: keys, values, keys' centre
        self._prefill: AttentionLayout | None = None

    def keep_only(self, sequences: Sequence[Indices]) -> int:
        """Frees every slot that the given sequences do not use, and returns the number of free slots."""
        is_free = np.ones(self._capacity, bool)
        for slots in sequences:
            is_free[slots] = False
        self._free = np.flatnonzero(is_free)
        return len(self._free)

    def prefill(self, prompts: Sequence[Sequence[int]]) -> list[Indices]:
        tree = TokenTree(prompts)
        self._prefill = self._runner.layout(tree)
        self.tokens, self.positions = self._prefill.tokens, self._prefill.positions
        self._outputs = self._tensor(np.array([path[-1] for path in tree.paths]))
        slots = self._take(len(tree))
        self._newest = self._tensor(slots)
        return [slots[path] for path in tree.paths]

    def extend(self, parents: Sequence[Indices], runs: Sequence[Sequence[int]]) -> list[Indices]:
        """Returns a new sequence for each parent: the parent followed by its new tokens."""
        self._prefill = None
        added, before = np.array(list(map(len, runs))), np.array(list(map(len, parents)))
        ends = added.cumsum()
        fresh, spans = self._take(int(ends[-1])), pairwise([0, *ends.tolist()])
        sequences = [
            np.concatenate((parent, fresh[start:end]))
            for parent, (start, end) in zip(parents, spans, strict=True)
        ]
        positions = np.arange(len(fresh)) + (before + added - ends).repeat(added)
        starts = ((before + added).cumsum() - before - added).repeat(added)
        self._load(np.array([token for run in runs for token in run]), positions, starts, sequences)
        self._outputs = self._tensor(ends - 1)
        return sequences

    def forward(self) -> Tensor:
        """Runs the model. Returns the last hidden state of each newly prefilled or extended sequence."""
        hidden = self._step() if self._prefill is None else hidden_states(self._runner.model, self)
        return hidden[self._outputs]

    def attend(self, query: Tensor, key: Tensor, value: Tensor, rule: LayerRule) -> Tensor:
        if rule.index not in self._pools:
            self._check_heads(key, value)
            shape, self._windows[rule.index] = (self._capacity + 1, *key.shape[1:]), rule.window  # one spare
            keys, values = (key.new_empty(shape, dtype=self._runner.cache_dtype) for _ in range(2))
            self._pools[rule.index] = keys, values, key.mean(0)
        keys, values, centre = self._pools[rule.index]
        keys.index_copy_(0, self._newest, prepare_keys(key[: len(self._newest)], centre, rule).to(keys.dtype))
        values.index_copy_(0, self._newest, value[: len(self._newest)].to(keys.dtype))
        if self._prefill is not None:
            return self._prefill.attend(query, key, value, rule)
        return self._attend_to_slots(query, keys, values, rule)

    def _load(self, tokens: Indices, positions: Indices, starts: Indices, slots: list[Indices]) -> None:
        # Pad the batch, because torch compiles and caches a matrix kernel for each distinct size.
        padded = np.resize(np.arange(len(tokens)), round_up(len(tokens), 1 if self._runner.decoder else 4))
        self.tokens, self.positions, self._starts = (
            self._tensor(one[padded]) for one in (tokens, positions, starts)
        )
        self._slots, self._newest = self._tensor(np.concatenate(slots)), self._tensor(self._taken)
        self._ends = self._starts + self.positions + 1

    def _step(self) -> Tensor:
        if not (decoder := self._runner.decoder):
            return hidden_states(self._runner.model, self)

        def of_layer(index: int) -> tuple[Tensor, ...]:
            return *self._pools[index], self._first_slots(self._windows[index])

        return decoder.step(self.tokens, self.positions, self._slots, self._ends, of_layer)

    def _check_heads(self, key: Tensor, value: Tensor) -> None:
        if key.shape != value.shape or key.shape[2] % 16 or key.dtype == torch.float16:
            raise Unsupported("its attention heads do not suit the kernel")

    def _attend_to_slots(self, query: Tensor, keys: Tensor, values: Tensor, rule: LayerRule) -> Tensor:
        starts = self._first_slots(rule.window)
        return paged_attention(query, keys, values, self._slots, starts, self._ends, rule.softcap or 0)

    def _first_slots(self, window: int | None) -> Tensor:
        return self._starts if window is None else self._starts.maximum(self._ends - window)

    def _take(self, count: int) -> Indices:
        """Allocates the lowest free slots, so the rest of the pool is untouched and takes no memory."""
        self._taken, self._free = np.split(self._free, [count])
        if len(self._taken) < count:
            raise MemoryError("the key-value cache is full")
        return self._taken

    def _tensor(self, indices: Indices) -> Tensor:
        return torch.from_numpy(indices).to(self._device, non_blocking=True)
