"""The output layer, in chunks: the logits of a whole batch are larger than a small model."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedModel

from swarmnode.model.kernels.dense_matrix import DenseMatrix
from swarmnode.model.kernels.packed_matrix import PackedLinear, PackedMatrix, can_pack

# On a CPU a chunk should fit in the cache. On a GPU, few large kernels are faster.
CPU_CHUNK_LOGITS, GPU_CHUNK_LOGITS = 2**20, 2**25
_PACKED_SLICE = 4096  # tokens of the vocabulary

Slices = Sequence[tuple[int, int, DenseMatrix | PackedMatrix]]  # each with its first token and its size


class Head:
    def __init__(self, model: PreTrainedModel, packed: bool) -> None:
        layer: nn.Linear = model.get_output_embeddings()
        config, self._vocabulary = model.config.get_text_config(), len(layer.weight)
        self._softcap: float | None = getattr(config, "final_logit_softcapping", None)
        self._scale = (getattr(config, "logit_scale", None) or 1) / getattr(config, "logits_scaling", 1)
        self._is_frozen, self._packed = not layer.weight.requires_grad, list[tuple[int, int, PackedMatrix]]()
        self.is_linear = self._is_frozen and self._softcap is None and layer.bias is None
        if packed and can_pack(layer):
            self._packed = [
                (at, size, PackedMatrix.of(*dense)) for at, size, dense in _slices(layer, _PACKED_SLICE)
            ]
            model.set_output_embeddings(
                PackedLinear([one for *_, one in self._packed], slice(self._vocabulary))
            )
        self._layer: Any = model.get_output_embeddings().float() if packed else layer

    def logits(self, hidden: Tensor) -> Tensor:
        logits: Tensor = self._layer(hidden if self._scale == 1 else hidden * self._scale)
        return logits if self._softcap is None else torch.tanh(logits / self._softcap) * self._softcap

    def logprobs(self, hidden: Tensor, rows: Tensor, targets: Tensor) -> Tensor:
        """The log-probability of `targets[i]` after `hidden[rows[i]]`. Rows must ascend."""
        budget = CPU_CHUNK_LOGITS if hidden.is_cpu else GPU_CHUNK_LOGITS
        if self._is_frozen and self._softcap is None:
            slices = self._packed or _slices(self._layer, max(budget // len(hidden) // 512, 1) * 512)
            logprobs: Tensor = _FrozenHead.apply(hidden * self._scale, rows, targets, slices)
            return logprobs
        size = max(budget // self._vocabulary, 64)
        starts = torch.arange(0, len(hidden) + size, size, device=rows.device)
        bounds = torch.searchsorted(rows, starts).tolist()
        parts = []
        for number, chunk in enumerate(hidden.split(size)):
            picks = slice(bounds[number], bounds[number + 1])
            chunk_rows = rows[picks] - number * size
            parts.append(checkpoint(self._logprobs, chunk, chunk_rows, targets[picks], use_reentrant=False))
        return torch.cat(parts)

    def logprobs_from_samples(self, hidden: Tensor, targets: Tensor, drawn: Tensor, means: Tensor) -> Tensor:
        """As softmax_samples.py describes. `drawn` is [target, draw], and the layer must be `is_linear`."""
        tokens, places = torch.cat([targets[:, None], drawn], 1).unique(return_inverse=True)
        rows = _rows(self._packed or _slices(self._layer, self._vocabulary), tokens)
        slopes = rows[places[:, 0]] - nn.functional.embedding_bag(places[:, 1:], rows, mode="mean")
        return (hidden * slopes).sum(1) * self._scale + means

    def _logprobs(self, hidden: Tensor, rows: Tensor, targets: Tensor) -> Tensor:
        return torch.log_softmax(self.logits(hidden), -1, dtype=torch.float32)[rows, targets]


def _slices(layer: nn.Linear, size: int) -> list[tuple[int, int, DenseMatrix]]:
    weights = layer.weight.split(size)
    biases = [None] * len(weights) if layer.bias is None else layer.bias.split(size)
    return [(number * size, len(one), DenseMatrix(one, biases[number])) for number, one in enumerate(weights)]


def _rows(slices: Slices, tokens: Tensor) -> Tensor:
    """The output layer's rows for `tokens`, which must ascend."""
    starts = torch.searchsorted(tokens, tokens.new_tensor([start for start, *_ in slices[1:]]))
    parts = zip(slices, tokens.tensor_split(starts.tolist()), strict=True)
    return torch.cat([matrix.rows(part - start) for (start, _, matrix), part in parts]).float()


class _FrozenHead(torch.autograd.Function):
    """Log-probabilities by an online softmax over slices of the vocabulary.

    The gradient is the target's weight row minus the probability-weighted mean row. The forward pass
    computes it too, so no logits are kept or recomputed.
    """

    @staticmethod
    def forward(ctx: Any, hidden: Tensor, rows: Tensor, targets: Tensor, slices: Slices) -> Tensor:
        picked = torch.zeros_like(targets, dtype=torch.float32)
        expected = torch.zeros_like(hidden, dtype=torch.float32)
        total = expected.new_zeros(len(hidden), 1)
        peak = torch.full_like(total, -torch.inf)
        for start, size, matrix in slices:
            logits, here = matrix.multiply(hidden).float(), (targets - start).clamp(0, size - 1)
            logits[:, size:] = -torch.inf  # a packed slice may have been filled up
            picked = torch.where(targets >= start, logits[rows, here], picked)
            earlier, peak = peak, torch.maximum(peak, logits.amax(-1, keepdim=True))
            rescale, masses = (earlier - peak).exp(), logits.sub_(peak).exp_()
            total = total * rescale + masses.sum(-1, keepdim=True)
            if ctx.needs_input_grad[0]:
                expected.mul_(rescale).add_(matrix.multiply_transposed(masses.to(hidden.dtype)))
        if ctx.needs_input_grad[0]:
            tokens, places = targets.unique(return_inverse=True)
            ctx.save_for_backward(_rows(slices, tokens)[places] - (expected / total)[rows], rows)
        ctx.shape, ctx.dtype = hidden.shape, hidden.dtype
        return picked - (peak + total.log())[rows, 0]

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        slopes, rows = ctx.saved_tensors
        grad = slopes.new_zeros(ctx.shape).index_add_(0, rows, slopes * grads[0][:, None])
        return grad.to(ctx.dtype), None, None, None
