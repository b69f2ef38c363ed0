"""What differs between architectures: the class that loads a model, and the layers that get an adapter."""

import re
from collections.abc import Iterable
from typing import Any

from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, AutoModelForCausalLM, AutoModelForImageTextToText

from swarmnode.errors import SwarmnodeError

_LINEAR = re.compile(r"Linear(4bit|8bitLt)?|Conv1D")
_NOT_TEXT = re.compile(r"vision|visual|audio|multi_modal_projector")
# Mamba's fused kernel reads this layer's weight directly, so an adapter on it would do nothing.
_IN_FUSED_KERNEL = re.compile(r"\.(mamba|mixer)\.out_proj$")


def model_class(config: Any) -> Any:
    """The Auto class for `config`. Some vision models, such as Ministral 3, have no text-only class."""
    is_text = type(config) in MODEL_FOR_CAUSAL_LM_MAPPING or config.get_text_config() is config
    return AutoModelForCausalLM if is_text else AutoModelForImageTextToText


def is_linear(module: Any) -> bool:
    return any(_LINEAR.fullmatch(kind.__name__) for kind in type(module).__mro__)


def linear_layers(model: Any) -> dict[str, Any]:
    head = model.get_output_embeddings()
    return {name: layer for name, layer in model.named_modules() if is_linear(layer) and layer is not head}


def adapted_layers(model: Any) -> dict[str, Any]:
    """The layers that get an adapter: the text model's linear layers, without experts and their routers."""
    layers = linear_layers(model).items()
    return {
        name: layer for name, layer in layers if not (_NOT_TEXT.search(name) or _IN_FUSED_KERNEL.search(name))
    }


def special_layer_kinds(config: Any) -> Iterable[str]:
    """The model's kinds of layer that the shared-prefix runner cannot compute."""
    text = config.get_text_config()
    kinds = set(getattr(text, "layer_types", None) or ()) - {"full_attention", "sliding_attention"}
    if getattr(text, "attention_chunk_size", None):
        kinds.add("chunked attention")
    if getattr(text, "num_kv_shared_layers", None):
        kinds.add("key-sharing")
    return sorted(kinds)


def quantisation(name: str, config: Any) -> int | None:
    """4 or 8 for a bitsandbytes model, None if unquantised. Refuses other formats: they pass no gradients."""
    given = getattr(config, "quantization_config", None)
    if not given:
        return None
    fields = given if isinstance(given, dict) else given.to_dict()
    if fields.get("load_in_4bit") or fields.get("load_in_8bit"):
        return 4 if fields.get("load_in_4bit") else 8
    raise SwarmnodeError(
        f"{name} is quantised as {fields.get('quant_method')}, which cannot be trained here.",
        "Use a BF16 copy of it, with --quantize 4bit if that is too large.",
    )
