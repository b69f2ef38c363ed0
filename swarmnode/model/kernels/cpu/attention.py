"""Attention over the tiles that tiled_attention.py describes, in fp32. Keys and values may be stored in fp16.

Tensors are [token, head, size], and `size` is a multiple of 16, like `width`. A tile's keys are the first
`counts[tile]` of `picks[tile, width]`. `mask[tile, width, token of the tile]` is added to their scores.
"""

from swarmnode.model.kernels.cpu.float_product import product
from swarmnode.model.kernels.cpu.simd import (
    LANES,
    Floats,
    Integers,
    Vector,
    at,
    exp,
    inline,
    jit,
    larger,
    load,
    load_halves,
    peak,
    prefetch,
    registers,
    splat,
    store,
    total,
    transpose,
)

_TILE = LANES  # tokens, so that a key's scores are one vector
_KEYS = 4  # at a time, so that their sums do not wait for each other


@inline
def _read(stored: Floats, index: int, is_half: int) -> Vector:
    return load_halves(stored, index) if is_half else load(stored, index)


@jit
def _gather(
    stored: Floats, is_half: int, picks: Integers, count: int, row: int, first: int, size: int, out: Floats
) -> None:
    for key in range(count):
        for k in range(0, size, LANES):
            store(out, key * size + k, _read(stored, picks[key] * row + first + k, is_half))


@jit
def _scores(
    keys: Floats, count: int, queries: Floats, query_row: int, size: int, columns: Floats, out: Floats
) -> None:
    """`out[key, token]` for a tile's queries of one head. `columns` is scratch for their transpose."""
    block = registers(splat(0.0))
    for k in range(0, size, LANES):
        for token in range(_TILE):
            block[token] = load(queries, token * query_row + k)
        transpose(block)
        for lane in range(LANES):
            store(columns, (k + lane) * _TILE, block[lane])
    product((count, size, _TILE), (keys, size, 1), (columns, _TILE), (out, _TILE), False)


@jit
def _softmax_down_columns(scores: Floats, mask: Floats, count: int, scale: float) -> None:
    highest, mass = splat(-3e38), splat(0.0)
    for k in range(0, count * _TILE, _TILE):
        store(scores, k, load(scores, k) * scale + load(mask, k))
        highest = larger(load(scores, k), highest)
    for k in range(0, count * _TILE, _TILE):
        store(scores, k, exp(load(scores, k) - highest))
        mass += load(scores, k)
    for k in range(0, count * _TILE, _TILE):
        store(scores, k, load(scores, k) * (1.0 / mass))


@jit
def _softmax_gradient(slopes: Floats, weights: Floats, count: int, scale: float) -> None:
    """Turns the gradients of the weights into those of the unscaled scores."""
    mean = splat(0.0)
    for k in range(0, count * _TILE, _TILE):
        mean += load(slopes, k) * load(weights, k)
    for k in range(0, count * _TILE, _TILE):
        store(slopes, k, (load(slopes, k) - mean) * load(weights, k) * scale)


@jit
def attend_tiles(
    thread: int,
    threads: int,
    query: Floats,
    keys: Floats,
    values: Floats,
    is_half: int,
    picks: Integers,
    counts: Integers,
    mask: Floats,
    out: Floats,
    scratch: Floats,
    scratch_size: int,
    tiles: int,
    width: int,
    heads: int,
    key_heads: int,
    size: int,
    scale: float,
    grad: Floats,
    key_grads: Floats,
    grad_slots: int,
) -> None:
    """Tiles of 16 tokens. With `grad_slots`, it computes the weights again and then the gradients.

    `out` then gets the queries' gradient, and `key_grads[thread, 2, slot, key head, size]` is added to.
    """
    group, row, key_row = heads // key_heads, heads * size, key_heads * size
    k, room = at(scratch, thread * scratch_size), width * size
    v, k_grad, v_grad, weights = at(k, room), at(k, 2 * room), at(k, 3 * room), at(k, 4 * room)
    slopes, columns = at(weights, width * _TILE), at(weights, 2 * width * _TILE)
    for job in range(thread, tiles * key_heads, threads):
        tile, key_head = divmod(job, key_heads)
        seen, count = at(picks, tile * width), counts[tile]
        _gather(keys, is_half, seen, count, key_row, key_head * size, size, k)
        _gather(values, is_half, seen, count, key_row, key_head * size, size, v)
        for member in range(group):
            first = tile * _TILE * row + (key_head * group + member) * size
            q, g, result = at(query, first), at(grad, first), (at(out, first), row)
            _scores(k, count, q, row, size, columns, weights)
            _softmax_down_columns(weights, at(mask, tile * width * _TILE), count, scale)
            if not grad_slots:
                product((_TILE, count, size), (weights, 1, _TILE), (v, size), result, False)
                continue
            _scores(v, count, g, row, size, columns, slopes)
            _softmax_gradient(slopes, weights, count, scale)
            product((_TILE, count, size), (slopes, 1, _TILE), (k, size), result, False)
            product((count, _TILE, size), (slopes, _TILE, 1), (q, row), (k_grad, size), member > 0)
            product((count, _TILE, size), (weights, _TILE, 1), (g, row), (v_grad, size), member > 0)
        for side in range(2 if grad_slots else 0):
            sums = at(key_grads, (2 * thread + side) * grad_slots * key_row + key_head * size)
            for key in range(count):
                for d in range(0, size, LANES):
                    place = seen[key] * key_row + d
                    store(sums, place, load(sums, place) + load(k_grad, side * room + key * size + d))


@inline
def _locate(
    slots: Integers, picks: Integers, stored: Floats, key_row: int, is_half: int, reads_ahead: bool
) -> None:
    """Notes where the next few keys start, and begins to read the few after them."""
    for key in range(_KEYS):
        slots[key] = picks[key] * key_row
        for k in range(0, key_row >> is_half if reads_ahead else 0, LANES):
            prefetch(stored, (picks[key + 2 * _KEYS] * key_row >> is_half) + k)


@jit
def attend_tokens(
    thread: int,
    threads: int,
    query: Floats,
    keys: Floats,
    values: Floats,
    is_half: int,
    picks: Integers,
    counts: Integers,
    mask: Floats,
    out: Floats,
    scratch: Floats,
    scratch_size: int,
    tiles: int,
    width: int,
    heads: int,
    key_heads: int,
    size: int,
    scale: float,
) -> None:
    """Tiles of one token, as in a decoding step. Keys and values are read where they lie."""
    group, key_row, scores = heads // key_heads, key_heads * size, at(scratch, thread * scratch_size)
    slots, sums = registers(picks[0]), registers(splat(0.0))
    for token in range(thread, tiles, threads):
        seen, count, first = at(picks, token * width), counts[token], token * heads * size
        for start in range(0, count, _KEYS):
            _locate(slots, at(seen, start), keys, key_row, is_half, start + 3 * _KEYS <= count)
            for head in range(heads):
                for key in range(_KEYS):
                    sums[key] = splat(0.0)
                for k in range(0, size, LANES):
                    for key in range(_KEYS):
                        stored = _read(keys, slots[key] + head // group * size + k, is_half)
                        sums[key] += load(query, first + head * size + k) * stored
                for key in range(_KEYS):
                    scores[head * width + start + key] = total(sums[key])
        for head in range(heads):
            _softmax_along_row(at(scores, head * width), at(mask, token * width), count, scale)
        for start in range(0, count, _KEYS):
            _locate(slots, at(seen, start), values, key_row, is_half, start + 3 * _KEYS <= count)
            for head in range(heads):
                for k in range(0, size, LANES):
                    mixed = load(out, first + head * size + k) if start else splat(0.0)
                    for key in range(_KEYS):
                        stored = _read(values, slots[key] + head // group * size + k, is_half)
                        mixed += scores[head * width + start + key] * stored
                    store(out, first + head * size + k, mixed)


@jit
def _softmax_along_row(scores: Floats, mask: Floats, count: int, scale: float) -> None:
    highest, mass = splat(-3e38), splat(0.0)
    for key in range(count, -(-count // LANES) * LANES):
        scores[key] = 0
    for k in range(0, count, LANES):
        store(scores, k, load(scores, k) * scale + load(mask, k))
        highest = larger(load(scores, k), highest)
    shift = peak(highest)
    for k in range(0, count, LANES):
        store(scores, k, exp(load(scores, k) - shift))
        mass += load(scores, k)
    for k in range(0, count, LANES):
        store(scores, k, load(scores, k) * (1 / total(mass)))
