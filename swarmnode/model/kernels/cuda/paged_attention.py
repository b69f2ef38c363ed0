"""Attention over a paged cache, whose keys are already scaled."""

import torch
import triton
import triton.language as tl
from torch import Tensor

_PROGRAMS = 1024  # about as many as keep a large card's memory busy
_MOST_SPLITS = 16


def paged_attention(
    query: Tensor, keys: Tensor, values: Tensor, slots: Tensor, starts: Tensor, ends: Tensor, softcap: float
) -> Tensor:
    """Token t attends to `slots[starts[t] : ends[t]]` of the pools. With no slots it gets zeros.

    A decoding step has few tokens, so each one's slots are split between several programs (Flash-Decoding).
    """
    (tokens, heads, size), key_heads = query.shape, keys.shape[1]
    splits = min(_MOST_SPLITS, triton.next_power_of_2(triton.cdiv(_PROGRAMS, tokens * key_heads)))
    parts = query.new_empty(tokens, heads, splits, size, dtype=torch.float32)
    log_masses, out = parts.new_empty(tokens, heads, splits), query.new_empty(query.shape)
    width, group = triton.next_power_of_2(size), heads // key_heads
    _attend_split[tokens, key_heads, splits](
        *(query, keys, values, slots, starts, ends, parts, log_masses, *query.stride()[:2]),
        softcap=softcap,
        key_heads=key_heads,
        group=group,
        size=size,
        splits=splits,
        height=max(16, triton.next_power_of_2(group)),
        width=width,
        block=max(16, min(64, 2**14 // (width * query.element_size()))),
        num_stages=2,
    )
    _join_splits[(tokens * heads,)](parts, log_masses, out, size, splits, width)
    return out


@triton.jit
def _attend_split(
    query,
    keys,
    values,
    slots,
    starts,
    ends,
    parts,
    log_masses,
    token_stride,
    head_stride,
    softcap: tl.constexpr,
    key_heads: tl.constexpr,
    group: tl.constexpr,
    size: tl.constexpr,
    splits: tl.constexpr,
    height: tl.constexpr,
    width: tl.constexpr,
    block: tl.constexpr,
):
    token, key_head, split = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    first, last = tl.load(starts + token), tl.load(ends + token)
    share = tl.cdiv(last - first, splits * block) * block
    first += split * share
    last = tl.minimum(last, first + share)

    rows, columns = tl.arange(0, height), tl.arange(0, width)[None, :]
    heads, is_real = key_head * group + rows, (rows < group)[:, None] & (columns < size)
    asking = tl.load(query + token * token_stride + heads[:, None] * head_stride + columns, is_real, 0.0)
    peak, mass = tl.full([height], -1e30, tl.float32), tl.zeros([height], tl.float32)
    mixed = tl.zeros([height, width], tl.float32)
    for start in range(first, last, block):
        places = start + tl.arange(0, block)
        slot = tl.load(slots + places, places < last, 0).to(tl.int64)
        at, is_held = (slot[:, None] * key_heads + key_head) * size + columns, (places < last)[:, None]
        key = tl.load(keys + at, is_held & (columns < size), 0.0)
        value = tl.load(values + at, is_held & (columns < size), 0.0)
        scores = tl.dot(asking, tl.trans(key), input_precision="ieee")
        if softcap > 0:
            scores = softcap * (2 * tl.sigmoid(2 * scores / softcap) - 1)
        scores = tl.where((places < last)[None, :], scores, float("-inf"))
        higher = tl.maximum(peak, tl.max(scores, 1))
        rescale, weights = tl.exp(peak - higher), tl.exp(scores - higher[:, None])
        peak, mass = higher, mass * rescale + tl.sum(weights, 1)
        mixed = tl.dot(weights.to(value.dtype), value, mixed * rescale[:, None], input_precision="ieee")

    part, mass = (token * key_heads * group + heads) * splits + split, tl.maximum(mass, 1e-30)
    tl.store(parts + part[:, None] * size + columns, mixed / mass[:, None], is_real)
    tl.store(log_masses + part, peak + tl.log(mass), rows < group)


@triton.jit
def _join_splits(parts, log_masses, out, size: tl.constexpr, splits: tl.constexpr, width: tl.constexpr):
    row, columns = tl.program_id(0), tl.arange(0, width)
    part = row * splits + tl.arange(0, splits)
    logs = tl.load(log_masses + part)
    weights = tl.exp(logs - tl.max(logs, 0))
    mixed = tl.load(parts + part[:, None] * size + columns[None, :], columns[None, :] < size, 0.0)
    tl.store(
        out + row * size + columns, tl.sum(mixed * weights[:, None], 0) / tl.sum(weights, 0), columns < size
    )
