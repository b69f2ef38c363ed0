"""The key-value cache: a pool whose pages hold one token each, so that sequences can share any prefix.

A sequence is the list of its slots, and attends to those alone. A slot is free once no live sequence has it.
"""

import weakref
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from swarmnode.inference.engines.cuda_graph import Recorder, Step
from swarmnode.model.kernels.attention import LayerRule, hidden_states
from swarmnode.model.kernels.tiled_attention import Tiles, centred, round_up
from swarmnode.model.kernels.token_tree import Indices, TokenTree, shared_length
from swarmnode.model.shared_prefix_runner import SharedPrefixRunner

_LEAST_GPU_ROWS, _LEAST_WIDTH = 8, 256  # a smaller step would be no quicker, and would need another graph
_NO_SLOTS: Indices = np.empty(0, np.int64)

Extended = list[tuple[Indices, Tensor]]  # each new sequence, with its last hidden state


class KVCache:
    """Runs the model on new tokens. During that pass, it is the model's `AttentionLayout`."""

    tokens: Tensor
    positions: Tensor

    def __init__(self, runner: SharedPrefixRunner, capacity: int, recorder: Recorder | None) -> None:
        self._runner, self._device, self._recorder = runner, runner.device, recorder
        self.capacity, self._free = capacity, np.arange(capacity)
        self._pools: dict[int, tuple[Tensor, Tensor, Tensor]] = {}  # per layer: keys, values, keys' centre
        self._graphs: dict[
            tuple[int, int], tuple[Tensor, Step]
        ] = {}  # by a step's size: its inputs, its replay
        self.forget_prompt()

    def forget_prompt(self) -> None:
        """The last prompt is kept, as later ones often begin alike. New weights make it stale."""
        self._last_prompt: tuple[Sequence[int], Indices] = (), _NO_SLOTS

    def known_length(self, prompt: Sequence[int]) -> int:
        """How many of a prompt's first tokens need not be computed."""
        return shared_length(self._last_prompt[0], prompt[:-1])

    def keep_only(self, sequences: Sequence[Indices]) -> int:
        """Frees every slot that the given sequences do not use, and returns the number of free slots."""
        is_free = np.ones(self.capacity, bool)
        is_free[np.concatenate([self._last_prompt[1], *sequences])] = False
        self._free = np.flatnonzero(is_free)
        return len(self._free)

    def prefill(self, prompts: Sequence[Sequence[int]]) -> Extended:
        known = list(map(self.known_length, prompts))
        parents = [self._last_prompt[1][:length] for length in known]
        extended = self.read(
            parents, [prompt[length:] for prompt, length in zip(prompts, known, strict=True)]
        )
        self._last_prompt = prompts[-1], extended[-1][0]
        return extended

    def read(self, parents: Sequence[Indices], runs: Sequence[Sequence[int]]) -> Extended:
        """Adds a run of tokens to each parent. Whatever the runs share is computed once."""
        # In this tree, a cached token is named by its slot, as a negative number.
        tree = TokenTree([[*(~parent).tolist(), *run] for parent, run in zip(parents, runs, strict=True)])
        slots, new = ~tree.tokens, np.flatnonzero(tree.tokens >= 0)
        slots[new] = self._take(len(new))
        self._tiles, nodes = Tiles.of_tree(tree, new, slots, self._device, self._runner.is_tuned)
        self.tokens, self.positions, self._newest = (
            self._tensor(one[nodes]) for one in (tree.tokens, tree.positions, slots)
        )
        lasts = self._tensor(new.searchsorted([path[-1] for path in tree.paths]))
        hidden = hidden_states(self._runner.model, self)[lasts]
        return list(zip((slots[path] for path in tree.paths), hidden, strict=True))

    def decode(self, parents: Sequence[Indices], tokens: Sequence[int]) -> Extended:
        """Adds one token to each parent."""
        lengths, fresh = np.array(list(map(len, parents))), self._take(len(parents))
        rows, width = len(parents), round_up(int(lengths.max()) + 1, 16)
        is_gpu = self._device.type != "cpu"
        # There are few sizes, since each gets a graph, and torch keeps a kernel for each.
        if is_gpu or self._recorder:
            width = max(_LEAST_WIDTH, 1 << (width - 1).bit_length())
        if is_gpu:
            rows = max(_LEAST_GPU_ROWS, 1 << (rows - 1).bit_length())
        elif rows > 1:
            rows = round_up(rows, 4)
        order = np.arange(rows).clip(max=len(parents) - 1)  # the last row is repeated
        picks = fresh[order, None].repeat(width, 1)
        for row, number in enumerate(order):
            picks[row, : lengths[number]] = parents[number]
        inputs = np.concatenate([np.array(tokens)[order], lengths[order], fresh[order], picks.flatten()])
        hidden = self._run_step(rows, width, self._tensor(inputs))[: len(parents)].clone()
        return [(picks[row, : lengths[row] + 1], state) for row, state in enumerate(hidden)]

    def attend(self, query: Tensor, key: Tensor, value: Tensor, rule: LayerRule) -> Tensor:
        if rule.index not in self._pools:
            keys, values = (
                one.new_empty(self.capacity, *one.shape[1:], dtype=self._runner.cache_dtype)
                for one in (key, value)
            )
            self._pools[rule.index] = keys, values, key.mean(0)
        keys, values, centre = self._pools[rule.index]
        keys.index_copy_(0, self._newest, centred(key, centre, rule).to(keys.dtype))
        values.index_copy_(0, self._newest, value.to(values.dtype))
        return self._tiles.attend(query, keys, values, rule)

    def _run_step(self, rows: int, width: int, inputs: Tensor) -> Tensor:
        if not self._recorder:
            return self._step(rows, inputs)
        if (rows, width) not in self._graphs:
            step = partial(KVCache._step, weakref.proxy(self), rows, inputs)  # a cycle would hold the pool
            self._graphs[rows, width] = inputs, self._recorder.record(step)
        fixed, replay = self._graphs[rows, width]
        fixed.copy_(inputs)
        return replay()

    def _step(self, rows: int, inputs: Tensor) -> Tensor:
        self.tokens, self.positions, self._newest = inputs[: 3 * rows].view(3, rows)
        self._tiles = Tiles.of_tokens(
            inputs[3 * rows :].view(rows, -1), self.positions, self._runner.is_tuned
        )
        return hidden_states(self._runner.model, self)

    def _take(self, count: int) -> Indices:
        """Allocates the lowest free slots, so the rest of the pool is untouched and takes no memory."""
        taken, self._free = self._free[:count], self._free[count:]
        if len(taken) < count:
            raise MemoryError("the key-value cache is full")
        return taken

    def _tensor(self, indices: Indices) -> Tensor:
        return torch.from_numpy(indices).to(self._device, non_blocking=True)
