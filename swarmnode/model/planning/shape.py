"""A model's sizes, from its config alone."""

import logging
import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import AutoConfig

from swarmnode.errors import SwarmnodeError, first_line
from swarmnode.model import architectures
from swarmnode.model.loading import add_adapter

log = logging.getLogger(__name__)

_TRACED_TOKENS = 128


@dataclass(frozen=True)
class Shape:
    parameters: int
    lora_parameters_per_rank: (
        int  # inputs plus outputs of every adapted layer: a LoRA adapter's size at rank 1
    )
    layers: int
    hidden: int
    intermediate: int
    heads: int
    key_width: int
    vocabulary: int
    quantisable: int = 0  # the parameters in linear layers
    fused: bool = True  # whether the model has the gated SiLU blocks that fused_mlp.py speeds up
    packable: bool = True  # whether nearly all parameters are in bf16 embeddings and linear layers
    active_experts: int = 0  # experts used for one token, in a mixture of experts
    plain: bool = False  # whether the model is known to need PlainRunner
    traced: int = 0  # if `plain`, the values that one token keeps for the backward pass, in all layers
    state: int = 0  # the values in one sequence's recurrent state
    bits: int | None = None  # bits for each weight, if the repository is already quantised

    def slot_bytes(self, dtype: torch.dtype) -> int:
        """The bytes of one token's keys and values, over all layers."""
        return dtype.itemsize * 2 * self.layers * self.key_width


def read_shape(name: str, folder: Path) -> Shape:
    """Builds the model without weights and measures it, so an unusable model fails before its download."""
    transformers.logging.set_verbosity_error()
    try:
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        bits = architectures.quantisation(name, config)
        with torch.device("meta"):
            model = architectures.model_class(config).from_config(config, trust_remote_code=False)
        return shape_of(model, bits)
    except SwarmnodeError:
        raise
    except Exception as error:  # a config is checked by each architecture's own code
        raise SwarmnodeError(
            f"transformers cannot build {name} as a causal language model ({first_line(error)}).",
            "Upgrade transformers, or choose a model that needs no code of its own.",
        ) from error


def shape_of(model: Any, bits: int | None = None) -> Shape:
    """Measures a model on the meta device. The model may be changed, so do not use it afterwards."""
    config = model.config.get_text_config()
    vocabulary, hidden = model.get_input_embeddings().weight.shape
    adapted = architectures.adapted_layers(model)
    heads = _largest(config, "num_attention_heads") or 1
    head_size = _largest(config, "head_dim") or hidden // heads
    parameters = sum(parameter.numel() for parameter in model.parameters())
    matrices = {
        one.weight for one in model.modules() if isinstance(one, (torch.nn.Linear, torch.nn.Embedding))
    }
    in_bf16 = sum(matrix.numel() for matrix in matrices if matrix.dtype == torch.bfloat16)
    experts = [value for name, value in model.named_parameters() if ".experts." in name and value.dim() == 3]
    active = 0
    if experts:
        active = _largest(config, "num_experts_per_tok") or _largest(config, "top_k_experts") or 1
    widths = [max(module.weight.shape) for module in adapted.values()]
    widths += [active * min(value[0].numel() for value in experts) // hidden] if experts else []
    has_sinks = any(name.endswith(".sinks") for name, _ in model.named_parameters())
    is_plain = bool(architectures.special_layer_kinds(model.config)) or has_sinks
    return Shape(
        parameters=parameters,
        lora_parameters_per_rank=sum(sum(module.weight.shape) for module in adapted.values()),
        layers=config.num_hidden_layers,
        hidden=hidden,
        intermediate=max(widths),
        heads=heads,
        key_width=(_largest(config, "num_key_value_heads") or heads) * head_size,
        vocabulary=vocabulary,
        quantisable=sum(module.weight.numel() for module in architectures.linear_layers(model).values()),
        fused=getattr(config, "hidden_act", None) == "silu"
        and not experts
        and any(re.search("gate_proj|gate_up_proj|input_linear", name) for name in adapted),
        packable=in_bf16 > 0.95 * parameters and not is_plain,
        active_experts=active,
        plain=is_plain,
        state=_recurrent_state(config),
        bits=bits,
        traced=_traced_values_per_token(model) if is_plain else 0,
    )


def _largest(config: Any, name: str) -> int:
    """The largest value of a config size in any layer, or 0. Gemma 4 sets some sizes layer by layer."""
    fields = config.to_dict()
    sizes = [layer.get(name) or 0 for layer in (fields.get("per_layer_config") or {}).values()]
    return int(max(*sizes, fields.get(name) or 0) if any(sizes) else getattr(config, name, None) or 0)


def _recurrent_state(config: Any) -> int:
    def product(*names: str) -> int:
        return math.prod(_largest(config, name) for name in names)

    delta = product("linear_num_value_heads", "linear_key_head_dim", "linear_value_head_dim")
    return int(config.num_hidden_layers * (delta + product("mamba_n_heads", "mamba_d_head", "mamba_d_state")))


def _traced_values_per_token(model: Any) -> int:
    """Counts the values that a token keeps for the backward pass. Recurrent layers keep very many."""
    with torch.device("meta"):
        add_adapter(model.float(), 16, seed=0)
    weights, saved = {weight.untyped_storage() for weight in model.parameters()}, set()

    def note(tensor: torch.Tensor) -> torch.Tensor:
        saved.add(tensor.untyped_storage())
        return tensor

    try:
        with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            model.base_model(input_ids=torch.zeros(1, _TRACED_TOKENS, dtype=torch.long, device="meta"))
    except (RuntimeError, NotImplementedError) as error:  # routing to experts needs data
        log.debug("The model could not be traced: %s", first_line(error))
        return 0
    return int(sum(storage.nbytes() for storage in saved - weights) // 4 // _TRACED_TOKENS)
