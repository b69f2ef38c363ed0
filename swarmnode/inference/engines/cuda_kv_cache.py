"""The paged cache on a CUDA card. A step's inputs keep their addresses, so it can be replayed as a graph."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from swarmnode.inference.engines.cuda_graph import CudaGraphRecorder, Step
from swarmnode.inference.engines.paged_kv_cache import PagedKVCache
from swarmnode.model.kernels.attention import LayerRule, Unsupported, hidden_states
from swarmnode.model.kernels.cuda.paged_attention import paged_attention
from swarmnode.model.kernels.token_tree import Indices
from swarmnode.model.shared_prefix_runner import SharedPrefixRunner

_FREE_ROWS = 64  # a GPU step takes about as long for this many rows as for one


class CudaKVCache(PagedKVCache):
    def __init__(
        self,
        runner: SharedPrefixRunner,
        capacity: int,
        rows: int,
        longest: int,
        recorder: CudaGraphRecorder | None,
    ) -> None:
        super().__init__(runner, capacity)
        self._recorder, self._least_rows = recorder, min(rows, _FREE_ROWS)
        self._slots = torch.zeros(rows * longest, dtype=torch.int32, device=runner.model.device)
        self._inputs: dict[int, Tensor] = {}  # keyed by the padded number of rows, like the next field
        self._graphs: dict[int, Step] = {}

    def _load(self, tokens: Indices, positions: Indices, starts: Indices, slots: list[Indices]) -> None:
        """Copies a step's inputs into the fixed buffers.

        Padding rows attend to nothing and write to a spare slot.
        """
        rows = 1 << (max(len(tokens), self._least_rows) - 1).bit_length()
        inputs = np.zeros((5, rows), np.int64)
        inputs[4] = self._capacity
        inputs[:, : len(tokens)] = tokens, positions, starts, starts + positions + 1, self._taken
        if rows not in self._inputs:
            self._inputs[rows] = self._slots.new_empty(inputs.shape, dtype=torch.int64)
        loaded = self._inputs[rows].copy_(torch.from_numpy(inputs), non_blocking=True)
        self.tokens, self.positions, self._starts, self._ends, self._newest = loaded
        flat = torch.from_numpy(np.concatenate(slots, dtype=np.int32))
        self._slots[: len(flat)].copy_(flat, non_blocking=True)

    def _step(self) -> Tensor:
        step, rows = partial(hidden_states, self._runner.model, self), len(self.tokens)
        if self._recorder is None:
            return step()
        if rows not in self._graphs:
            self._graphs[rows] = self._recorder.record(step)
        return self._graphs[rows]()

    def _check_heads(self, key: Tensor, value: Tensor) -> None:
        if key.shape != value.shape:
            raise Unsupported("its attention heads do not suit the kernel")

    def _attend_to_slots(self, query: Tensor, keys: Tensor, values: Tensor, rule: LayerRule) -> Tensor:
        starts = self._first_slots(rule.window)
        return paged_attention(query, keys, values, self._slots, starts, self._ends, rule.softcap or 0)
