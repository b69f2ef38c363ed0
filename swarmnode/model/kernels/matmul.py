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
    pieces = [
        torch.bmm(flat.expand(len(shares), -1, -1), shares.mT).transpose(0, 1).flatten(1)[:, :rows]
        for rows, shares in _widened(weights)
    ]
    product = torch.cat(pieces, 1) if len(pieces) > 1 else pieces[0]
    return (product if bias is None else product.add_(bias)).view(*inputs.shape[:-1], -1)


def stacked_transpose(outputs: Tensor, weights: Sequence[Tensor]) -> Tensor:
    """The matrix `outputs` times that same weight: what the backward pass of `stacked_linear` needs."""
    if len(weights) == 1 and weights[0].dtype == outputs.dtype:
        return linear(outputs, weights[0].T)
    product = outputs.new_zeros(len(outputs), weights[0].shape[1])
    for rows, shares in _widened(weights):
        piece, outputs = outputs[:, :rows], outputs[:, rows:]
        if spare := -rows % len(shares):
            piece = torch.nn.functional.pad(piece, (0, spare))
        product += torch.bmm(piece.unflatten(1, (len(shares), -1)).transpose(0, 1), shares).sum(0)
    return product


def _widened(weights: Sequence[Tensor]) -> Iterator[tuple[int, Tensor]]:
    """Runs of rows in fp32: how many, and them as [thread, row, column]. Each is overwritten by the next.

    In a batched product each thread reads the share that it wrote. Reading another core's is far slower.
    """
    threads, columns = torch.get_num_threads(), weights[0].shape[1]
    room = _scratch(max(_WIDENED_AT_ONCE, threads * columns))
    room = room[: len(room) - len(room) % (threads * columns)].view(-1, columns)

    def shared_out(filled: int) -> tuple[int, Tensor]:
        even = room[: filled + -filled % threads]
        even[filled:] = 0
        return filled, even.view(threads, -1, columns)

    filled = 0
    for piece in (piece for weight in weights for piece in weight.split(len(room))):
        if filled + len(piece) > len(room):
            yield shared_out(filled)
            filled = 0
        room[filled : filled + len(piece)] = piece
        filled += len(piece)
    yield shared_out(filled)


@cache
@torch.inference_mode(False)
def _scratch(size: int) -> Tensor:
    return torch.empty(size, dtype=torch.float32)
