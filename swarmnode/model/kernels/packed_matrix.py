"""Frozen matrices in the layout of the tuned CPU product, which multiplies in 16-bit integers.

A matrix W is stored as integers Q, with W = diag(r) Q diag(c). The scales give Q's rows and columns norms of
at most 65,000, and the kernel rounds each row of inputs to the norm 32,700. By Cauchy-Schwarz no sum
overflows 32 bits, and the rounding is no coarser than bf16's. One copy serves both passes of training.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from swarmnode.model.kernels.compiled import launch, threads_for_elements

SIDE = 32  # both sizes of a packed matrix are multiples of this
_LARGEST_NORM, _LARGEST_INTEGER = 65000.0, 32700.0
_TILE_ROWS = 12  # the kernel rounds its inputs into whole tiles
_CODES_A_SCALE = 64
_TINY = 1e-30


class LowRank(NamedTuple):
    """An adapter's term `(inputs @ down) @ up`, where either factor is block-diagonal.

    Each factor comes with the bounds of its blocks along its long side, and is stored without its zeros.
    """

    down: Tensor  # [input, rank]
    down_bounds: Tensor
    up: Tensor  # [32 outputs, rank, output]
    up_bounds: Tensor


def can_pack(layer: Any) -> bool:
    if state := getattr(layer.weight, "quant_state", None):
        return bool(state.blocksize == _CODES_A_SCALE and layer.in_features % _CODES_A_SCALE == 0)
    return type(layer) is nn.Linear and layer.in_features % SIDE == 0


class PackedMatrix:
    def __init__(
        self,
        words: Tensor,
        scales: tuple[Tensor, Tensor],
        gain: float,
        bias: Tensor | None,
        decoding: tuple[Tensor, Tensor] | None = None,
    ) -> None:
        """`scales` are (c, r * gain). If `words` are 4-bit codes, `decoding` has their scales and values."""
        self._words, self._decoding, (columns, rows) = words, decoding, scales
        self._scales = {False: (columns, rows / gain), True: (rows, columns / gain)}  # of inputs and outputs
        self._biases = {False: torch.zeros_like(rows), True: torch.zeros_like(columns)}
        if bias is not None:
            self._biases[False][: len(bias)] = bias

    @classmethod
    def of(cls, weight: Tensor, bias: Tensor | None = None) -> Self:
        """Packs [outputs, inputs]. Outputs of zero are added, up to a multiple of 32."""
        values = nn.functional.pad(weight.detach().float(), (0, 0, 0, -len(weight) % SIDE))
        columns = values.square().sum(0).add_(_TINY).sqrt_()
        rows, gain = _normalise_rows(values.div_(columns))
        blocks = values.mul_(gain).round_().short().view(len(rows) // SIDE, SIDE, -1, 2, SIDE // 2)
        return cls(torch.stack(blocks.permute(3, 0, 2, 4, 1).unbind(), -1), (columns, rows), gain, bias)

    @classmethod
    def of_four_bits(cls, weights: Sequence[Any], bias: Tensor | None) -> Self:
        """Packs bitsandbytes' matrices, one below another. Their codes are kept, at 4 bits each."""
        from bitsandbytes.functional import dequantize_blockwise

        states = [weight.quant_state for weight in weights]
        scales = torch.cat(
            [
                dequantize_blockwise(one.absmax, one.state2) + one.offset if one.nested else one.absmax
                for one in states
            ]
        ).float()
        pairs = torch.cat([weight.data.view(torch.uint8).flatten() for weight in weights])
        table, width = states[0].code.float(), states[0].shape[1]
        codes = torch.stack([pairs >> 4, pairs & 15], 1).view(-1, width)
        values = table.index_select(0, codes.flatten().int()).view(len(scales), -1).mul_(scales[:, None])
        rows, gain = _normalise_rows(values.view(-1, width))
        scales = (scales.view(len(rows), -1) * (gain / rows)[:, None]).half()
        # A byte has the codes of two inputs that are 16 apart, and a word has four such bytes of one output.
        blocks = codes.view(len(rows) // SIDE, SIDE, -1, 2, 4, 4)
        words = (blocks[:, :, :, 0] | blocks[:, :, :, 1] << 4).permute(0, 2, 3, 1, 4).contiguous()
        decoding = scales.view(len(words), SIDE, -1).mT.contiguous(), table
        return cls(words, (torch.ones(width), rows), gain, bias, decoding)

    def multiply(self, inputs: Tensor) -> Tensor:
        """`inputs @ W.T + bias`."""
        return self.multiply_with(inputs, None)[0]

    def multiply_transposed(self, grads: Tensor) -> Tensor:
        """`grads @ W`."""
        return self.multiply_with(grads, None, transposed=True)[0]

    def multiply_with(
        self, inputs: Tensor, adapter: LowRank | None, transposed: bool = False
    ) -> tuple[Tensor, Tensor]:
        """The product plus the adapter's term, and the low-rank activations `inputs @ down`."""
        before, after = self._scales[transposed]
        (rows, inner), columns, threads = inputs.shape, after.shape[0], torch.get_num_threads()
        assert inputs.dtype == torch.float32 and inner == before.shape[0]
        down: tuple[Tensor | int, ...] = (0, 0, 0, 0)
        up, width = down, 0
        if adapter:
            blocks, rank = adapter.down_bounds.shape[0] - 1, adapter.down.shape[1]
            down, width = (adapter.down, rank, adapter.down_bounds, blocks), blocks * rank
            up = adapter.up, adapter.up.shape[1], adapter.up_bounds, adapter.up_bounds.shape[0] - 1
        out, low_rank = inputs.new_empty(rows, columns), inputs.new_empty(rows, width)
        # One allocation holds a panel for each thread, the rounded inputs and their rows' scales.
        panels, rounded = threads * inner * SIDE // 2, (rows + _TILE_ROWS) * inner // 2
        scratch = inputs.new_empty(panels + rounded + rows)
        start = scratch.data_ptr()
        shared = start + 4 * panels, rows, start + 4 * (panels + rounded), low_rank
        launch(
            "round_inputs", 1 if rows <= 8 else threads, inputs.contiguous(), *shared, inner, before, *down
        )
        if rows:
            matrix = self._words, *(self._decoding or (0, 0)), bool(self._decoding), transposed
            finish = after, self._biases[transposed], *up
            launch("multiply_rounded", threads, *shared, out, start, inner, columns, *matrix, *finish)
        return out, low_rank

    def rows(self, numbers: Tensor) -> Tensor:
        """Rows of W, for a matrix that is not in 4 bits."""
        columns, rows = self._scales[False]
        return (
            self._words[numbers // SIDE, :, :, numbers % SIDE].mT.flatten(1) * columns * rows[numbers, None]
        )


def _normalise_rows(values: Tensor) -> tuple[Tensor, float]:
    """Scales rows to a norm of 1. Returns their norms, and the largest safe factor from there to integers."""
    norms = torch.linalg.vector_norm(values, dim=1).add_(_TINY)
    squares = values.div_(norms[:, None]).square()
    longest, largest = max(1.0, squares.sum(0).max().item()) ** 0.5, squares.max().item() ** 0.5
    return norms, min(_LARGEST_NORM / longest, _LARGEST_INTEGER / (largest + _TINY))


def low_rank_gradient(wide: Tensor, narrow: Tensor, bounds: Tensor) -> Tensor:
    """The blocks of `wide.T @ narrow`, laid out like `LowRank.down`."""
    (tokens, columns), blocks = wide.shape, len(bounds) - 1
    out = wide.new_empty(columns, rank := narrow.shape[1] // blocks)
    threads = threads_for_elements(wide.numel())
    launch("adapter_gradient", threads, wide.contiguous(), narrow, out, tokens, columns, rank, bounds, blocks)
    return out


class PackedLinear(nn.Module):
    """Takes the place of a packed layer in the model, so that the model's own code still runs."""

    def __init__(self, matrices: Sequence[PackedMatrix], outputs: slice) -> None:
        super().__init__()
        self._matrices, self._outputs = matrices, outputs

    def forward(self, inputs: Tensor) -> Tensor:
        multiply = _Product.apply if inputs.requires_grad else PackedMatrix.multiply
        parts = [multiply(matrix, inputs.flatten(0, -2)) for matrix in self._matrices]
        return torch.cat(parts, 1)[:, self._outputs].reshape(*inputs.shape[:-1], -1).contiguous()


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: PackedMatrix, inputs: Tensor) -> Tensor:
        ctx.matrix = matrix
        return matrix.multiply(inputs)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        return None, ctx.matrix.multiply_transposed(grads[0])
