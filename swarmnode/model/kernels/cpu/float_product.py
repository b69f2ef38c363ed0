"""Small matrix products in fp32, for attention and for adapters."""

from collections.abc import Callable

from swarmnode.model.kernels.cpu.simd import HAS_AVX512, LANES, Floats, at, jit, load, registers, splat, store

_TALL = 8 if HAS_AVX512 else 4  # rows whose sums keep the multipliers busy


def _tile_of(height: int) -> Callable[..., None]:
    @jit
    def tile(
        inner: int,
        a: Floats,
        a_row: int,
        a_step: int,
        b: Floats,
        b_row: int,
        c: Floats,
        c_row: int,
        adds: bool,
    ) -> None:
        sums = registers(splat(0.0))
        for row in range(height):
            sums[row] = load(c, row * c_row) if adds else splat(0.0)
        for k in range(inner):
            right = load(b, k * b_row)
            for row in range(height):
                sums[row] += a[row * a_row + k * a_step] * right
        for row in range(height):
            store(c, row * c_row, sums[row])

    return tile


_tall_tile, _short_tile, _single_row = map(_tile_of, (_TALL, _TALL // 2, 1))


@jit
def product(
    sizes: tuple[int, int, int],
    left: tuple[Floats, int, int],
    right: tuple[Floats, int],
    out: tuple[Floats, int],
    adds: bool,
) -> None:
    """Stores `left @ right` in `out`, or adds it. Each matrix comes with its strides.

    `sizes` are (rows, inner, columns), and the columns are a multiple of 16.
    """
    (rows, inner, columns), (a, a_row, a_step), (b, b_row), (c, c_row) = sizes, left, right, out
    row = 0
    while row < rows:
        height = _TALL if rows - row >= _TALL else _TALL // 2 if rows - row >= _TALL // 2 else 1
        for column in range(0, columns, LANES):
            factors = inner, at(a, row * a_row), a_row, a_step, at(b, column), b_row
            given = (*factors, at(c, row * c_row + column), c_row, adds)
            if height == _TALL:
                _tall_tile(*given)
            elif height > 1:
                _short_tile(*given)
            else:
                _single_row(*given)
        row += height
