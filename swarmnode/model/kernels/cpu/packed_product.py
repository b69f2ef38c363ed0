"""fp32 inputs times a packed matrix, in 16-bit integers, with a LoRA adapter's term in the same pass.

packed_matrix.py describes the scales and the layout. A block is 32 outputs by 32 inputs. Its words each hold
two inputs that are 16 apart, as [first input, output]. A panel is all the blocks of 32 outputs.
"""

import math
from collections.abc import Callable

from swarmnode.model.kernels.cpu.float_product import product
from swarmnode.model.kernels.cpu.simd import (
    HAS_AVX512,
    LANES,
    ROUNDER,
    Floats,
    Integers,
    Vector,
    Words,
    add_pair_products,
    at,
    bits,
    inline,
    jit,
    load,
    load_halves,
    look_up,
    prefetch,
    registers,
    share,
    splat,
    store,
    to_floats,
    total,
    transpose,
)

_SIDE, _BLOCK, _FOUR_BIT_BLOCK = 32, 512, 128  # a block's side, and its size in words
_INPUT_NORM = 32700.0
# A tile of sums fills most registers: 12 rows by 32 outputs with AVX-512, and else 4 rows by 16.
_TALL, _SHORT, _SPAN = (12, 4, 2) if HAS_AVX512 else (4, 2, 1)
_ROWS_A_JOB, _TOKENS_AT_ONCE = 8, 32


@inline
def _paired(low: Vector, high: Vector) -> Vector:
    """Rounds two vectors to int16, and puts each pair of lanes in one word."""
    return (bits(low + ROUNDER) & 0xFFFF) | (bits(high + ROUNDER) << 16)


@inline
def _row_start(row: int, inner: int) -> int:
    """Rounded inputs are stored as [tile, block, row of the tile, 16 words]."""
    return row // _TALL * (_TALL * inner // 2) + row % _TALL * LANES


@jit
def round_inputs(
    thread: int,
    threads: int,
    inputs: Floats,
    rounded: Words,
    rows: int,
    row_scales: Floats,
    low_rank: Floats,
    inner: int,
    scales: Floats,
    down: Floats,
    rank: int,
    bounds: Integers,
    segments: int,
) -> None:
    """Rounds each row of `inputs * scales`, and gives each segment of columns `rank` low-rank values."""
    for job in share(-(-rows // _ROWS_A_JOB), thread, threads):
        first, last = job * _ROWS_A_JOB, min(rows, (job + 1) * _ROWS_A_JOB)
        for row in range(first, last):
            x, squares = at(inputs, row * inner), splat(0.0)
            for k in range(0, inner, _SIDE):
                low, high = load(x, k) * load(scales, k), load(x, k + LANES) * load(scales, k + LANES)
                squares += low * low + high * high
            row_scales[row] = math.sqrt(total(squares) + 1e-36) / _INPUT_NORM
            gain, start = 1 / row_scales[row], _row_start(row, inner)
            for k in range(0, inner, _SIDE):
                low, high = load(x, k) * load(scales, k), load(x, k + LANES) * load(scales, k + LANES)
                store(rounded, start + k // 2 * _TALL, _paired(low * gain, high * gain))
        for segment in range(segments):
            start, width = bounds[segment], segments * rank
            product(
                (last - first, bounds[segment + 1] - start, rank),
                (at(inputs, first * inner + start), inner, 1),
                (at(down, start * rank), rank),
                (at(low_rank, first * width + segment * rank), width),
                False,
            )


@jit
def _decode_block(codes: Words, scales: Floats, first_scale: int, table: Vector, out: Words) -> None:
    """Expands a block of 4-bit codes. A word has eight codes, for four words of the result."""
    for half in range(2):
        scale = load_halves(scales, first_scale + half * LANES)
        for quarter in range(4):
            word = load(codes, quarter * _SIDE + half * LANES)
            for k in range(4):
                low, high = look_up(table, word >> 8 * k), look_up(table, word >> 8 * k + 4)
                store(out, (4 * quarter + k) * _SIDE + half * LANES, _paired(low * scale, high * scale))


@jit
def _transpose_block(block: Words, out: Words) -> None:
    """Swaps a block's inputs and outputs. `out` may be the block itself."""
    lows, highs = registers(splat(0)), registers(splat(0))
    for k in range(LANES):
        left, right = load(block, k * _SIDE), load(block, k * _SIDE + LANES)
        lows[k], highs[k] = (left & 0xFFFF) | (right << 16), (left >> 16) | (right & -0x10000)
    transpose(lows)
    transpose(highs)
    for k in range(LANES):
        store(out, k * _SIDE, lows[k])
        store(out, k * _SIDE + LANES, highs[k])


def _tile_of(height: int) -> Callable[..., None]:
    @jit
    def tile(x: Words, panel: Words, blocks: int, ahead: tuple[Words, int, int, int], out: Vector) -> None:
        """Sums `height` rows times a panel into `out`. Meanwhile it reads a part of each block ahead."""
        upcoming, block_step, first_word, last_word = ahead
        sums = registers(splat(0))
        for half in range(0, 2, _SPAN):
            for place in range(height * _SPAN):
                sums[place] = splat(0)
            for block in range(blocks):
                for word in range(first_word, last_word if half == 0 else 0, LANES):
                    prefetch(upcoming, block * block_step + word)
                pairs, weights = at(x, block * _TALL * LANES), at(panel, block * _BLOCK + half * LANES)
                for k in range(LANES):
                    for row in range(height):
                        pair = splat(pairs[row * LANES + k])
                        for part in range(_SPAN):
                            place, right = row * _SPAN + part, load(weights, k * _SIDE + part * LANES)
                            sums[place] = add_pair_products(sums[place], pair, right)
            for place in range(height * _SPAN):
                out[place // _SPAN * 2 + half + place % _SPAN] = sums[place]

    return tile


_tall_tile, _short_tile = _tile_of(_TALL), _tile_of(_SHORT)


@jit
def multiply_rounded(
    thread: int,
    threads: int,
    rounded: Words,
    rows: int,
    row_scales: Floats,
    low_rank: Floats,
    out: Floats,
    scratch: Words,
    inner: int,
    columns: int,
    weights: Words,
    code_scales: Floats,
    code_table: Floats,
    is_four_bit: int,
    is_transposed: int,
    scales: Floats,
    bias: Floats,
    up: Floats,
    rank: int,
    bounds: Integers,
    segments: int,
) -> None:
    """Multiplies by the packed matrix, and adds the bias and each segment's `low_rank @ up`.

    Transposed or 4-bit weights are unpacked into `scratch`, a panel at a time.
    """
    blocks, panels, size = inner // _SIDE, columns // _SIDE, _FOUR_BIT_BLOCK if is_four_bit else _BLOCK
    panel_step, block_step = (1, panels) if is_transposed else (blocks, 1)
    sums, segment, words = registers(splat(0)), 0, LANES * -(-size // LANES // -(-rows // _TALL))
    if rows <= _SHORT and not (is_four_bit or is_transposed):
        words = 0  # the weights are read once and in order, which the CPU's own prefetching does faster
    for number in share(panels, thread, threads):
        panel, column = at(weights, number * panel_step * size), number * _SIDE
        upcoming = at(panel, panel_step * size)
        if is_four_bit or is_transposed:
            panel = at(scratch, thread * blocks * _BLOCK)
            for block in range(blocks):
                place, unpacked = number * panel_step + block * block_step, at(panel, block * _BLOCK)
                stored = at(weights, place * size)
                if is_four_bit:
                    _decode_block(stored, code_scales, place // 2 * _SIDE, load(code_table, 0), unpacked)
                if is_transposed:
                    _transpose_block(unpacked if is_four_bit else stored, unpacked)
        while segment + 1 < segments and bounds[segment + 1] <= column:
            segment += 1
        row, word = 0, 0
        while row < rows:
            is_tall = row % _TALL == 0 and rows - row > _TALL - _SHORT
            height, x = min(rows - row, _TALL if is_tall else _SHORT), at(rounded, _row_start(row, inner))
            to, ahead = (
                at(out, row * columns + column),
                (upcoming, block_step * size, word, min(size, word + words)),
            )
            for line in range(2 * height):
                prefetch(to, line // 2 * columns + line % 2 * LANES)
            if is_tall:
                _tall_tile(x, panel, blocks, ahead, sums)
            else:
                _short_tile(x, panel, blocks, ahead, sums)
            for part in range(2):
                scale, shift = load(scales, column + part * LANES), load(bias, column + part * LANES)
                for i in range(height):
                    value = to_floats(sums[2 * i + part]) * scale * row_scales[row + i] + shift
                    store(to, i * columns + part * LANES, value)
            if segments:
                narrow = at(low_rank, (row * segments + segment) * rank), segments * rank, 1
                product((height, rank, _SIDE), narrow, (at(up, column * rank), _SIDE), (to, columns), True)
            row, word = row + height, word + words


@jit
def adapter_gradient(
    thread: int,
    threads: int,
    wide: Floats,
    narrow: Floats,
    out: Floats,
    tokens: int,
    columns: int,
    rank: int,
    bounds: Integers,
    segments: int,
) -> None:
    """For each segment of columns, `out[columns] = wide[:, columns].T @ narrow[:, its ranks]`."""
    own = share(columns // LANES, thread, threads)
    for token in range(0, tokens, _TOKENS_AT_ONCE):
        count = min(_TOKENS_AT_ONCE, tokens - token)
        for segment in range(segments):
            first, last = max(own.start * LANES, bounds[segment]), min(own.stop * LANES, bounds[segment + 1])
            product(
                (last - first, count, rank),
                (at(wide, token * columns + first), 1, columns),
                (at(narrow, (token * segments + segment) * rank), segments * rank),
                (at(out, first * rank), rank),
                token > 0,
            )
