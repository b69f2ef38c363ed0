"""FlashAttention over a token tree. A block of queries visits only the blocks that hold their ancestors."""

from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from swarmnode.model.kernels.attention import LayerRule, Unsupported, prepare_keys
from swarmnode.model.kernels.token_tree import TokenTree

_LARGEST_BLOCK = 64
_BLOCK_BYTES = 2**14  # several must fit in a multiprocessor's shared memory


class CudaTree:
    """An attention `AttentionLayout`."""

    def __init__(self, tree: TokenTree, device: torch.device) -> None:
        tokens, positions, self._ends = tree.padded(_LARGEST_BLOCK)
        self.tokens, self.positions, self.ends = (
            torch.as_tensor(one, device=device) for one in (tokens, positions, self._ends.astype(np.int32))
        )
        self._visits: dict[int, tuple[Tensor, Tensor]] = {}

    def attend(self, query: Tensor, key: Tensor, value: Tensor, rule: LayerRule) -> Tensor:
        if key.shape != value.shape or rule.softcap:
            raise Unsupported("its attention heads do not suit the kernel")
        states = query, prepare_keys(key, key.detach().mean(0), rule), value
        mixed: Tensor = _TreeAttention.apply(self, rule.window, *(one.contiguous() for one in states))  # type: ignore[no-untyped-call]
        return mixed

    def visits(self, block: int) -> tuple[Tensor, Tensor]:
        """Where each block of queries' list of key blocks starts, and the lists end to end."""
        if block not in self._visits:
            firsts = np.arange(0, len(self._ends), block)[:, None]
            seen = (firsts >= firsts.T) & (firsts < self._ends.reshape(-1, block).max(1))
            starts, blocks = np.pad(seen.sum(1).cumsum(), (1, 0)), seen.nonzero()[1]
            self._visits[block] = self.ends.new_tensor(starts), self.ends.new_tensor(blocks)
        return self._visits[block]


class _TreeAttention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, tree: CudaTree, window: int | None, query: Tensor, key: Tensor, value: Tensor
    ) -> Tensor:
        tokens, heads, size = query.shape
        width = max(16, triton.next_power_of_2(size))
        block = max(16, min(_LARGEST_BLOCK, _BLOCK_BYTES // (width * query.element_size())))
        ctx.grid = tokens // block, heads
        ctx.tree = tree.ends, tree.positions, *tree.visits(block)
        ctx.sizes = window or 0, heads, key.shape[1], size, width, block
        out, log_masses = torch.empty_like(query), query.new_empty(tokens, heads, dtype=torch.float32)
        _forward[ctx.grid](query, key, value, out, log_masses, *ctx.tree, *ctx.sizes, num_stages=2)
        ctx.save_for_backward(query, key, value, out, log_masses)
        return out

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        query, key, value, out, log_masses = ctx.saved_tensors
        means, (query_grad, *by_head) = torch.empty_like(log_masses), query.new_empty(3, *query.shape)
        given = query, key, value, grads[0].contiguous(), log_masses, means
        _query_gradient[ctx.grid](*given, out, query_grad, *ctx.tree, *ctx.sizes, num_stages=2)
        _key_value_gradients[ctx.grid](*given, *by_head, *ctx.tree[:2], *ctx.sizes, num_stages=2)
        return None, None, query_grad, *(one.unflatten(1, (key.shape[1], -1)).sum(2) for one in by_head)


@triton.jit
def _load(states, nodes, head, heads: tl.constexpr, size: tl.constexpr, width: tl.constexpr):
    columns = tl.arange(0, width)[None, :]
    return tl.load(states + (nodes[:, None] * heads + head) * size + columns, columns < size, 0.0)


@triton.jit
def _store(states, values, nodes, head, heads: tl.constexpr, size: tl.constexpr, width: tl.constexpr):
    columns = tl.arange(0, width)[None, :]
    tl.store(states + (nodes[:, None] * heads + head) * size + columns, values, columns < size)


@triton.jit
def _masked(scores, asking, asked, ends, positions, window: tl.constexpr):
    """The nodes' numbers come as a column and a row, either way round."""
    visible = (asked <= asking) & (asking < tl.load(ends + asked))
    if window:
        visible &= tl.load(positions + asking) - tl.load(positions + asked) < window
    return tl.where(visible, scores, float("-inf"))


@triton.jit
def _product(left, right, added=None):
    return tl.dot(left.to(right.dtype), right, added, input_precision="ieee")


# fmt: off
@triton.jit
def _forward(
    query, key, value, out, log_masses, ends, positions, starts, visited,
    window: tl.constexpr, heads: tl.constexpr, key_heads: tl.constexpr,
    size: tl.constexpr, width: tl.constexpr, block: tl.constexpr,
):
    number, head = tl.program_id(0), tl.program_id(1)
    rows, key_head = number * block + tl.arange(0, block), head // (heads // key_heads)
    queries = _load(query, rows, head, heads, size, width)
    peak, mass = tl.full([block], -1e30, tl.float32), tl.zeros([block], tl.float32)
    mixed = tl.zeros([block, width], tl.float32)
    for visit in range(tl.load(starts + number), tl.load(starts + number + 1)):
        nodes = tl.load(visited + visit) * block + tl.arange(0, block)
        scores = _product(queries, tl.trans(_load(key, nodes, key_head, key_heads, size, width)))
        scores = _masked(scores, rows[:, None], nodes[None, :], ends, positions, window)
        higher = tl.maximum(peak, tl.max(scores, 1))
        rescale, weights = tl.exp(peak - higher), tl.exp(scores - higher[:, None])
        peak, mass = higher, mass * rescale + tl.sum(weights, 1)
        values = _load(value, nodes, key_head, key_heads, size, width)
        mixed = _product(weights, values, mixed * rescale[:, None])
    _store(out, mixed / mass[:, None], rows, head, heads, size, width)
    tl.store(log_masses + rows * heads + head, peak + tl.log(mass))


@triton.jit
def _query_gradient(
    query, key, value, grad, log_masses, means, out, query_grad, ends, positions, starts, visited,
    window: tl.constexpr, heads: tl.constexpr, key_heads: tl.constexpr,
    size: tl.constexpr, width: tl.constexpr, block: tl.constexpr,
):
    """It also fills `means`: the weighted mean of each row's gradients with respect to its weights."""
    number, head = tl.program_id(0), tl.program_id(1)
    rows, key_head = number * block + tl.arange(0, block), head // (heads // key_heads)
    queries, grads = _load(query, rows, head, heads, size, width), _load(grad, rows, head, heads, size, width)
    mean = tl.sum(grads.to(tl.float32) * _load(out, rows, head, heads, size, width).to(tl.float32), 1)
    tl.store(means + rows * heads + head, mean)
    log_mass, total = tl.load(log_masses + rows * heads + head), tl.zeros([block, width], tl.float32)
    for visit in range(tl.load(starts + number), tl.load(starts + number + 1)):
        nodes = tl.load(visited + visit) * block + tl.arange(0, block)
        keys = _load(key, nodes, key_head, key_heads, size, width)
        values = _load(value, nodes, key_head, key_heads, size, width)
        scores, slopes = _product(queries, tl.trans(keys)), _product(grads, tl.trans(values)) - mean[:, None]
        scores = _masked(scores, rows[:, None], nodes[None, :], ends, positions, window)
        total = _product(tl.exp(scores - log_mass[:, None]) * slopes, keys, total)
    _store(query_grad, total, rows, head, heads, size, width)


@triton.jit
def _key_value_gradients(
    query, key, value, grad, log_masses, means, key_grad, value_grad, ends, positions,
    window: tl.constexpr, heads: tl.constexpr, key_heads: tl.constexpr,
    size: tl.constexpr, width: tl.constexpr, block: tl.constexpr,
):
    """For each query head apart. A block's descendants follow it without a gap."""
    first, head = tl.program_id(0) * block, tl.program_id(1)
    nodes, key_head = first + tl.arange(0, block), head // (heads // key_heads)
    keys = _load(key, nodes, key_head, key_heads, size, width)
    values = _load(value, nodes, key_head, key_heads, size, width)
    key_total, value_total = tl.zeros([block, width], tl.float32), tl.zeros([block, width], tl.float32)
    for start in range(first, tl.max(tl.load(ends + nodes), 0), block):
        rows = start + tl.arange(0, block)
        queries = _load(query, rows, head, heads, size, width)
        grads, scores = _load(grad, rows, head, heads, size, width), _product(keys, tl.trans(queries))
        scores = _masked(scores, rows[None, :], nodes[:, None], ends, positions, window)
        weights = tl.exp(scores - tl.load(log_masses + rows * heads + head)[None, :])
        slopes = _product(values, tl.trans(grads)) - tl.load(means + rows * heads + head)[None, :]
        value_total = _product(weights, grads, value_total)
        key_total = _product(weights * slopes, queries, key_total)
    _store(key_grad, key_total, nodes, head, heads, size, width)
    _store(value_grad, value_total, nodes, head, heads, size, width)
# fmt: on
