"""Our hook into transformers' attention interface. The model's own code is not changed.

The model gets all tokens as one sequence. A `AttentionLayout`, passed with them, decides which tokens attend
to which.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel

_NAME = "swarmnode"


class Unsupported(Exception):
    """The shared-prefix runner cannot compute this architecture exactly."""


@dataclass(frozen=True)
class LayerRule:
    index: int
    scale: float
    window: int | None
    softcap: float | None


class AttentionLayout(Protocol):
    tokens: Tensor
    positions: Tensor

    def attend(self, query: Tensor, key: Tensor, value: Tensor, rule: LayerRule) -> Tensor:
        """All four tensors are [tokens, heads, head size]."""


def hidden_states(model: PreTrainedModel, layout: AttentionLayout) -> Tensor:
    output = model.base_model(
        input_ids=layout.tokens[None],
        position_ids=layout.positions[None],
        # Without a mask, transformers would synchronise with the GPU to look for packed sequences.
        attention_mask=torch.ones_like(layout.tokens[None], dtype=torch.bool),
        use_cache=False,
        layout=layout,
    )
    hidden: Tensor = output.last_hidden_state[0]
    return hidden


@contextmanager
def using_layouts(model: PreTrainedModel) -> Iterator[None]:
    stock = model.config._attn_implementation
    model.config._attn_implementation = _NAME
    try:
        yield
    finally:
        model.config._attn_implementation = stock


def additive_mask(visible: Tensor, group_size: int, dtype: torch.dtype) -> Tensor:
    """The mask that `masked_attention` takes, from booleans of shape [batch, queries, keys].

    `group_size` query heads share each key head. The mask is finite, so that padding rows give no NaN.
    """
    mask = torch.zeros_like(visible, dtype=dtype).masked_fill_(~visible, torch.finfo(dtype).min / 2)
    return mask.repeat_interleave(group_size, 1)[:, None]


def head_rows(indices: Tensor, heads: int) -> Tensor:
    """Turns [a, b] indices into [a, heads, b] row indices of a tensor flattened over (index, head)."""
    return indices[:, None] * heads + torch.arange(heads, device=indices.device)[:, None]


def prepare_keys(key: Tensor, centre: Tensor, rule: LayerRule) -> Tensor:
    """Scale and centre keys. Softmax is unchanged, and Qwen's large key biases cost no bf16 precision."""
    return key * rule.scale if rule.softcap is not None else (key - centre).mul_(rule.scale)


def masked_attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, rule: LayerRule) -> Tensor:
    """Tensors are [batch, key heads, rows, head size]. Query heads that share a key head are rows."""
    # At these sizes a CPU's fused kernel takes two to three times as long as the plain products.
    if rule.softcap is None and not query.is_cpu:
        return torch.nn.functional.scaled_dot_product_attention(query, key, value, mask, scale=1.0)
    return plain_attention(query, key, value, mask, rule)


def plain_attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, rule: LayerRule) -> Tensor:
    scores = query @ key.transpose(-1, -2)
    if rule.softcap is not None:
        scores = torch.tanh(scores / rule.softcap) * rule.softcap
    return scores.add_(mask).softmax(-1) @ value


def _window_instead_of_mask(*, local_size: int | None = None, **_: Any) -> int | None:
    """transformers gives each layer the mask for its layer type. We pass its sliding window instead."""
    return local_size


def _attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: int | None,
    *,
    layout: AttentionLayout,
    scaling: float | None = None,
    softcap: float | None = None,
    position_ids: Tensor | None = None,
    **extras: Any,
) -> tuple[Tensor, None]:
    for name, extra in extras.items():
        if isinstance(extra, Tensor):
            raise Unsupported(f"its attention takes {name}")
    rule = LayerRule(module.layer_idx, scaling or query.shape[-1] ** -0.5, attention_mask, softcap)
    query, key, value = (states[0].transpose(0, 1) for states in (query, key, value))
    return layout.attend(query, key, value, rule)[None], None


AttentionInterface.register(_NAME, _attention)
AttentionMaskInterface.register(_NAME, _window_instead_of_mask)
