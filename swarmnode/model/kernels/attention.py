"""Our hook into transformers' attention interface. The model's own code is not changed.

The model gets all tokens as one sequence. An `AttentionLayout`, passed with them, decides which tokens attend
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
