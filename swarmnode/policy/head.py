"""The output layer, in chunks: the logits of a whole batch are larger than a small model."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedModel

from swarmnode.policy.kernels import linear

CHUNK_LOGITS = 8 * 2**20


class Head:
    def __init__(self, model: PreTrainedModel) -> None:
        self._layer: nn.Linear = model.get_output_embeddings()
        self._softcap: float | None = getattr(model.config.get_text_config(), "final_logit_softcapping", None)
        self._chunk_rows = max(CHUNK_LOGITS // self._layer.out_features // 32, 2) * 32

    def logits(self, hidden: Tensor) -> Tensor:
        logits: Tensor = (
            self._layer(hidden)
            if torch.is_grad_enabled()
            else linear(hidden, self._layer.weight, self._layer.bias)
        )
        return logits if self._softcap is None else torch.tanh(logits / self._softcap) * self._softcap

    def logprobs(self, hidden: Tensor, rows: Tensor, targets: Tensor) -> Tensor:
        """The log-probability of `targets[i]` after `hidden[rows[i]]`. Rows must ascend."""
        frozen_and_linear = not self._layer.weight.requires_grad and self._softcap is None
        parts = []
        starts = torch.arange(0, len(hidden) + self._chunk_rows, self._chunk_rows, device=rows.device)
        bounds = torch.searchsorted(rows, starts).tolist()
        for number, chunk in enumerate(hidden.split(self._chunk_rows)):
            picks = slice(bounds[number], bounds[number + 1])
            arguments = chunk, rows[picks] - number * self._chunk_rows, targets[picks]
            if not torch.is_grad_enabled():
                parts.append(self._picked(*arguments))
            elif frozen_and_linear:
                parts.append(_FrozenHeadLogprobs.apply(*arguments, self._layer.weight, self._layer.bias))  # type: ignore[no-untyped-call]
            else:
                parts.append(checkpoint(self._picked, *arguments, use_reentrant=False))
        return torch.cat(parts)

    def _picked(self, hidden: Tensor, rows: Tensor, targets: Tensor) -> Tensor:
        return torch.log_softmax(self.logits(hidden), -1, dtype=torch.float32)[rows, targets]


class _FrozenHeadLogprobs(torch.autograd.Function):
    """The gradient is a target's weight row less the expected row, so the logits need not be kept."""

    @staticmethod
    def forward(
        ctx: Any, hidden: Tensor, rows: Tensor, targets: Tensor, weight: Tensor, bias: Tensor | None
    ) -> Tensor:
        logits = linear(hidden, weight, bias).float()
        logits -= logits.amax(-1, keepdim=True)
        picked = logits[rows, targets]
        totals = logits.exp_().sum(-1)
        expected = linear(logits.to(weight.dtype), weight.T) / totals[:, None]
        ctx.save_for_backward(weight[targets] - expected[rows], rows)
        ctx.shape, ctx.dtype = hidden.shape, hidden.dtype
        return picked - totals[rows].log()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        slopes, rows = ctx.saved_tensors
        grad = slopes.new_zeros(ctx.shape).index_add_(0, rows, slopes * grads[0][:, None])
        return grad.to(ctx.dtype), None, None, None, None
