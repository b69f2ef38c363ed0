"""The output layer, in chunks: the logits of a whole batch are larger than a small model."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedModel

from swarmnode.model.kernels.matmul import stacked_linear, stacked_transpose

# On a CPU a chunk should fit in the cache. On a GPU, few large kernels are faster.
CPU_CHUNK_LOGITS, GPU_CHUNK_LOGITS = 2**20, 2**25


class Head:
    def __init__(self, model: PreTrainedModel, compiled: bool = False) -> None:
        self._compiled = compiled
        layer: nn.Linear = model.get_output_embeddings()
        self.weight, self._bias = layer.weight, layer.bias
        self.packed: Tensor | None = None  # a copy of `weight` prepacked for oneDNN
        self._softcap: float | None = getattr(model.config.get_text_config(), "final_logit_softcapping", None)

    def sampling_weight(self) -> Tensor:
        return self.weight

    def logits(self, hidden: Tensor) -> Tensor:
        if torch.is_grad_enabled():
            logits = nn.functional.linear(hidden, self.weight.to(hidden.dtype), self._bias)
        else:
            weight = self.weight if self.packed is None else self.packed
            logits = stacked_linear(hidden, [weight], self._bias, self._compiled)
        return logits if self._softcap is None else torch.tanh(logits / self._softcap) * self._softcap

    def logprobs(self, hidden: Tensor, rows: Tensor, targets: Tensor) -> Tensor:
        """The log-probability of `targets[i]` after `hidden[rows[i]]`. Rows must ascend."""
        budget = CPU_CHUNK_LOGITS if hidden.is_cpu else GPU_CHUNK_LOGITS
        if not self.weight.requires_grad and self._softcap is None:
            slice_size = max(budget // len(hidden) // 512, 1) * 512
            layer = self.weight, self._bias, slice_size, self._compiled
            logprobs: Tensor = _FrozenHead.apply(hidden, rows, targets, *layer)  # type: ignore[no-untyped-call]
            return logprobs
        size = max(budget // len(self.weight), 64)
        starts = torch.arange(0, len(hidden) + size, size, device=rows.device)
        bounds = torch.searchsorted(rows, starts).tolist()
        parts = []
        for number, chunk in enumerate(hidden.split(size)):
            picks = slice(bounds[number], bounds[number + 1])
            chunk_rows = rows[picks] - number * size
            parts.append(checkpoint(self._logprobs, chunk, chunk_rows, targets[picks], use_reentrant=False))
        return torch.cat(parts)

    def _logprobs(self, hidden: Tensor, rows: Tensor, targets: Tensor) -> Tensor:
        return torch.log_softmax(self.logits(hidden), -1, dtype=torch.float32)[rows, targets]


class _FrozenHead(torch.autograd.Function):
    """Log-probabilities by an online softmax over slices of the vocabulary.

    The gradient is the target's weight row minus the probability-weighted mean row. The forward pass
    computes it too, so no logits are kept or recomputed.
    """

    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        rows: Tensor,
        targets: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        slice_size: int,
        compiled: bool,
    ) -> Tensor:
        picked = torch.zeros_like(targets, dtype=torch.float32)
        expected = torch.zeros_like(hidden, dtype=torch.float32)
        total = expected.new_zeros(len(hidden), 1)
        peak = torch.full_like(total, -torch.inf)
        for start in range(0, len(weight), slice_size):
            part = slice(start, start + slice_size)
            logits = stacked_linear(
                hidden, [weight[part]], None if bias is None else bias[part], compiled
            ).float()
            here = logits[rows, (targets - start).clamp(0, logits.shape[1] - 1)]
            picked = torch.where(targets >= start, here, picked)
            earlier, peak = peak, torch.maximum(peak, logits.amax(-1, keepdim=True))
            rescale, masses = (earlier - peak).exp(), logits.sub_(peak).exp_()
            total = total * rescale + masses.sum(-1, keepdim=True)
            if ctx.needs_input_grad[0]:
                expected.mul_(rescale).add_(
                    stacked_transpose(masses.to(hidden.dtype), [weight[part]], compiled)
                )
        ctx.save_for_backward(weight[targets] - (expected / total)[rows], rows)
        ctx.shape, ctx.dtype = hidden.shape, hidden.dtype
        return picked - (peak + total.log())[rows, 0]

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        slopes, rows = ctx.saved_tensors
        grad = slopes.new_zeros(ctx.shape).index_add_(0, rows, slopes * grads[0][:, None])
        return grad.to(ctx.dtype), None, None, None, None, None, None
