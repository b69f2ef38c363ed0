"""RMS norms, gated SiLU and rotary encodings in fp32, each in one pass. Sizes are multiples of 16."""

import math

from swarmnode.model.kernels.cpu.simd import (
    LANES,
    Floats,
    Vector,
    at,
    exp,
    inline,
    jit,
    larger,
    load,
    share,
    splat,
    store,
    total,
)


@jit
def rms_norm(
    thread: int,
    threads: int,
    x: Floats,
    weight: Floats,
    out: Floats,
    scales: Floats,
    rows: int,
    size: int,
    epsilon: float,
) -> None:
    for row in share(rows, thread, threads):
        squares = splat(0.0)
        for k in range(row * size, (row + 1) * size, LANES):
            squares += load(x, k) * load(x, k)
        scales[row] = scale = 1 / math.sqrt(total(squares) / size + epsilon)
        for k in range(0, size, LANES):
            store(out, row * size + k, load(x, row * size + k) * scale * load(weight, k))


@jit
def rms_norm_gradient(
    thread: int,
    threads: int,
    grad: Floats,
    normed: Floats,
    weight: Floats,
    scales: Floats,
    out: Floats,
    rows: int,
    size: int,
) -> None:
    """Works from the norm's output, which the next layer keeps anyway."""
    for row in share(rows, thread, threads):
        g, y, along = at(grad, row * size), at(normed, row * size), splat(0.0)
        for k in range(0, size, LANES):
            along += load(g, k) * load(y, k)
        mean = total(along) / size
        for k in range(0, size, LANES):
            w = load(weight, k)
            store(out, row * size + k, (load(g, k) * w - load(y, k) / w * mean) * scales[row])


@inline
def _sigmoid(x: Vector) -> Vector:
    return 1.0 / (1.0 + exp(0.0 - larger(x, splat(-80.0))))


@jit
def gated_silu(thread: int, threads: int, both: Floats, out: Floats, rows: int, size: int) -> None:
    """`silu(gate) * up`, where a row of `both` is the gate and then up."""
    for row in share(rows, thread, threads):
        for k in range(0, size, LANES):
            gate, up = load(both, 2 * row * size + k), load(both, (2 * row + 1) * size + k)
            store(out, row * size + k, gate * _sigmoid(gate) * up)


@jit
def gated_silu_gradient(
    thread: int, threads: int, both: Floats, grad: Floats, out: Floats, rows: int, size: int
) -> None:
    for row in share(rows, thread, threads):
        for k in range(0, size, LANES):
            first, second = 2 * row * size + k, (2 * row + 1) * size + k
            gate, sigmoid = load(both, first), _sigmoid(load(both, first))
            gated = load(grad, row * size + k) * sigmoid
            store(out, first, gated * load(both, second) * (1.0 + gate * (1.0 - sigmoid)))
            store(out, second, gated * gate)


@jit
def rotate(
    thread: int,
    threads: int,
    x: Floats,
    x_row: int,
    cos: Floats,
    sin: Floats,
    out: Floats,
    rows: int,
    heads: int,
    size: int,
    direction: float,
) -> None:
    """Turns the pairs (k, k + size / 2) of each head. With a `direction` of -1 it gives the gradient."""
    half = size // 2
    for row in share(rows, thread, threads):
        for head in range(heads):
            given, turned = at(x, row * x_row + head * size), at(out, (row * heads + head) * size)
            for k in range(0, half, LANES):
                a, b = load(given, k), load(given, half + k)
                c, s = load(cos, row * size + k), load(sin, row * size + k) * direction
                store(turned, k, a * c - b * s)
                store(turned, half + k, b * c + a * s)
