"""A whole decoding step in one compiled call, for Llama-like models whose products are all compiled."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from swarmnode.model.kernels.compiled import kernel, pointers
from swarmnode.model.kernels.fused_lora import CompiledStack, Stack

_MODELS = ("LlamaModel", "MistralModel", "Qwen2Model", "Qwen3Model")


class FusedDecoder:
    def __init__(self, base: Any, layers: Sequence[Sequence[Stack]]) -> None:
        self._base = base
        self._widest = max(max(*stack.weight.shape, len(stack.down)) for layer in layers for stack in layer)
        self._fields = [[field for stack in layer for field in _linear(stack)] for layer in layers]

    @classmethod
    def of(cls, model: Any, stacks: Sequence[Stack]) -> "FusedDecoder | None":
        base, layers = model.base_model, []
        if type(base).__name__ not in _MODELS or base.config.hidden_act != "silu":
            return None
        by_parts = {tuple(stack.layers): stack for stack in stacks if isinstance(stack, CompiledStack)}
        for attention, mlp in ((layer.self_attn, layer.mlp) for layer in base.layers):
            inputs, gate_up = (
                (attention.q_proj, attention.k_proj, attention.v_proj),
                (mlp.gate_proj, mlp.up_proj),
            )
            wanted = inputs, (attention.o_proj,), gate_up, (mlp.down_proj,)
            if not by_parts.keys() >= set(wanted):
                return None
            layers.append([by_parts[parts] for parts in wanted])
        return cls(base, layers)

    def step(
        self,
        tokens: Tensor,
        positions: Tensor,
        slots: Tensor,
        ends: Tensor,
        cache: Callable[[int], Sequence[Tensor]],
    ) -> Tensor:
        """The last hidden states. `cache` gives a layer's keys, values, centre and rows' first slots."""
        base, config, attention = self._base, self._base.config, self._base.layers[0].self_attn
        hidden = base.embed_tokens(tokens)
        cos, sin = (part.contiguous() for part in base.rotary_emb(hidden, positions[None]))
        stored = list(map(cache, range(len(self._fields))))
        layers = torch.tensor(
            [
                fields + pointers(*_norms(layer), *own)
                for fields, layer, own in zip(self._fields, base.layers, stored, strict=True)
            ]
        )
        scratch = hidden.new_empty(3, len(hidden), self._widest)
        heads = config.num_attention_heads, config.num_key_value_heads, attention.head_dim
        kernel("decode", 15, 2)(
            *pointers(layers, hidden, cos, sin, slots, ends, scratch),
            *(
                len(layers),
                len(hidden),
                self._widest,
                *heads,
                stored[0][0].element_size(),
                torch.get_num_threads(),
            ),
            *(attention.scaling, config.rms_norm_eps),
        )
        normed: Tensor = base.norm(hidden)
        return normed


def _linear(stack: Stack) -> list[int]:
    """The fields of a `Linear` in decoder.c."""
    sizes = stack.weight.shape[1], stack.width, len(stack.down)
    return [*pointers(stack.weight, stack.down, stack.up, stack.bias), *sizes]


def _norms(layer: Any) -> list[Tensor | None]:
    """Looked up at each step, because loading moves these weights after the decoder is made."""
    parts, in_attention = layer._modules, layer.self_attn._modules
    found = (
        parts["input_layernorm"],
        parts["post_attention_layernorm"],
        *map(in_attention.get, ("q_norm", "k_norm")),
    )
    return [None if norm is None else norm.weight for norm in found]
