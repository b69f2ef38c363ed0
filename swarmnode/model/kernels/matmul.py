"""Matrix products on the fastest library that torch has for the device."""

from collections.abc import Iterator, Sequence
from functools import cache

import torch
from torch import Tensor

from swarmnode.model.kernels.compiled import HAS_AVX512, compiled_matmul, fits_matmul

_ONEDNN = torch.backends.mkldnn.is_available()
# For fp32, torch's default library ignores AMD's AVX-512. Without AVX-512 it is the faster of the two.
_ONEDNN_FOR_FP32 = _ONEDNN and HAS_AVX512
_WIDENED_AT_ONCE = 2**21  # bf16 weights converted to fp32 at a time: few enough to stay in the CPU's cache


def can_prepack(weight: Tensor) -> bool:
    if not (_ONEDNN and torch.backends.cpu.get_cpu_capability().startswith("AVX") and weight.is_cpu):
        return False
    return weight.dtype == torch.float32 or bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())


def prepack(weight: Tensor) -> Tensor:
    """A copy in oneDNN's layout, so that `linear` need not reorder it on every call."""
    packed: Tensor = torch.ops.mkldnn._reorder_linear_weight(weight, 64)
    return packed


def round_stochastically(values: Tensor) -> Tensor:
    """Round fp32 to bf16 up or down at random, without bias, so that small updates survive on average.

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


def stacked_linear(
    inputs: Tensor, weights: Sequence[Tensor], bias: Tensor | None = None, compiled: bool = False
) -> Tensor:
    """`linear` with `torch.cat(weights)` as its weight. They may be in bf16 storage."""
    if len(weights) == 1 and weights[0].dtype == inputs.dtype:
        return linear(inputs, weights[0], bias)
    flat = inputs.flatten(0, -2)
    if compiled and len(weights) == 1 and fits_matmul(weights[0]):
        pieces = [compiled_matmul(flat, weights[0], transposed=True)[0]]
    else:
        pieces = [
            torch.bmm(flat.expand(len(chunk), -1, -1), chunk.mT).transpose(0, 1).flatten(1)[:, :rows]
            for rows, chunk in _fp32_chunks(weights)
        ]
    product = torch.cat(pieces, 1) if len(pieces) > 1 else pieces[0]
    return (product if bias is None else product.add_(bias)).view(*inputs.shape[:-1], -1)


def stacked_transpose(outputs: Tensor, weights: Sequence[Tensor], compiled: bool = False) -> Tensor:
    """`outputs @ torch.cat(weights)`, for the backward pass of `stacked_linear`."""
    if len(weights) == 1 and weights[0].dtype == outputs.dtype:
        return linear(outputs, weights[0].T)
    if compiled and len(weights) == 1 and fits_matmul(weights[0]):
        return compiled_matmul(outputs, weights[0], transposed=False)[0]
    product = outputs.new_zeros(len(outputs), weights[0].shape[1])
    for rows, chunk in _fp32_chunks(weights):
        piece, outputs = outputs[:, :rows], outputs[:, rows:]
        if spare := -rows % len(chunk):
            piece = torch.nn.functional.pad(piece, (0, spare))
        product += torch.bmm(piece.unflatten(1, (len(chunk), -1)).transpose(0, 1), chunk).sum(0)
    return product


def _fp32_chunks(weights: Sequence[Tensor]) -> Iterator[tuple[int, Tensor]]:
    """Yields chunks of rows in fp32, as (row count, [thread, row, column]). Each overwrites the last.

    The split by thread lets each core read the rows that it converted, which are still in its own cache.
    """
    threads, columns = torch.get_num_threads(), weights[0].shape[1]
    buffer = _scratch(max(_WIDENED_AT_ONCE, threads * columns))
    buffer = buffer[: len(buffer) - len(buffer) % (threads * columns)].view(-1, columns)

    def split_by_thread(filled: int) -> tuple[int, Tensor]:
        even = buffer[: filled + -filled % threads]
        even[filled:] = 0
        return filled, even.view(threads, -1, columns)

    filled = 0
    for piece in (piece for weight in weights for piece in weight.split(len(buffer))):
        if filled + len(piece) > len(buffer):
            yield split_by_thread(filled)
            filled = 0
        buffer[filled : filled + len(piece)] = piece
        filled += len(piece)
    yield split_by_thread(filled)


@cache
@torch.inference_mode(False)
def _scratch(size: int) -> Tensor:
    return torch.empty(size, dtype=torch.float32)
