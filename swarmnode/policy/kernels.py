"""Matrix products on the fastest library that torch has for the device."""

from collections.abc import Iterator, Sequence
from functools import cache

import torch
from torch import Tensor

_ONEDNN = torch.backends.mkldnn.is_available()
_CAPABILITY = torch.backends.cpu.get_cpu_capability()
# For fp32, torch's default library ignores AMD's AVX-512. Without AVX-512 it is the faster of the two.
_ONEDNN_FOR_FP32 = _ONEDNN and _CAPABILITY == "AVX512"
_WIDENED_AT_ONCE = 2**21  # weights: few enough to stay in the CPU's cache until they are used


def can_prepack(weight: Tensor) -> bool:
    if not (_ONEDNN and _CAPABILITY.startswith("AVX") and weight.is_cpu):
        return False
    return weight.dtype == torch.float32 or bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())


def prepack(weight: Tensor) -> Tensor:
    """A copy that `linear` need not rearrange on every call."""
    packed: Tensor = torch.ops.mkldnn._reorder_linear_weight(weight, 64)
    return packed


def round_stochastically(values: Tensor) -> Tensor:
    """fp32 to bf16, going up with the chance of the part cut off, so that small changes survive on average.

    `values` is overwritten. The noise is fixed, so results repeat.
    """
    bits = values.view(torch.int32).view(-1)
    for chunk in bits.split(len(_noise())):
        chunk.add_(_noise()[: len(chunk)]).bitwise_and_(-(2**16))
    return values.bfloat16()


@cache
def _noise() -> Tensor:
    # A prime length, so that the pattern does not line up with any matrix's rows.
    return torch.randint(2**16, (262139,), dtype=torch.int32, generator=torch.Generator().manual_seed(0))


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Like torch's `linear`, for use where autograd is off."""
    if weight.is_mkldnn or (_ONEDNN_FOR_FP32 and weight.dtype == torch.float32 and weight.is_cpu):
        product: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
        return product
    return torch.nn.functional.linear(inputs, weight, bias)


def stacked_linear(inputs: Tensor, weights: Sequence[Tensor], bias: Tensor | None = None) -> Tensor:
    """`linear` with the weight whose rows are those of `weights`, one below another. They may be narrow."""
    if len(weights) == 1 and weights[0].dtype == inputs.dtype:
        return linear(inputs, weights[0], bias)
    flat = inputs.flatten(0, -2)
    product = flat.new_empty(len(flat), sum(map(len, weights)))
    for rows, piece in _widened(weights):
        torch.mm(flat, piece.T, out=product[:, rows])
    return (product if bias is None else product.add_(bias)).view(*inputs.shape[:-1], -1)


def stacked_transpose(outputs: Tensor, weights: Sequence[Tensor]) -> Tensor:
    """The matrix `outputs` times that same weight: what the backward pass of `stacked_linear` needs."""
    if len(weights) == 1 and weights[0].dtype == outputs.dtype:
        return linear(outputs, weights[0].T)
    product = outputs.new_empty(len(outputs), weights[0].shape[1])
    for rows, piece in _widened(weights):
        product.addmm_(outputs[:, rows], piece, beta=min(rows.start, 1))
    return product


def _widened(weights: Sequence[Tensor]) -> Iterator[tuple[slice, Tensor]]:
    """Runs of rows in fp32. Each is overwritten by the next."""
    columns = weights[0].shape[1]
    room = _scratch(max(_WIDENED_AT_ONCE, columns))
    room = room[: len(room) // columns * columns].view(-1, columns)
    start = filled = 0
    for piece in (piece for weight in weights for piece in weight.split(len(room))):
        if filled + len(piece) > len(room):
            yield slice(start, start + filled), room[:filled]
            start, filled = start + filled, 0
        room[filled : filled + len(piece)] = piece
        filled += len(piece)
    yield slice(start, start + filled), room[:filled]


@cache
@torch.inference_mode(False)
def _scratch(size: int) -> Tensor:
    return torch.empty(size, dtype=torch.float32)
