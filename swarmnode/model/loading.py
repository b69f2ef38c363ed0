"""Putting a model into memory, with or without an adapter."""

import tempfile
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors import SafetensorError
from transformers import AutoConfig, AutoTokenizer, BitsAndBytesConfig

from swarmnode.errors import SwarmnodeError, first_line
from swarmnode.model import architectures
from swarmnode.model.adapter_source import target_modules
from swarmnode.model.source import ADAPTER_CONFIG


def load_model(
    name: str, folder: Path, dtype: torch.dtype, quantised_on: str | None = None
) -> tuple[Any, Any]:
    """Returns (model, tokenizer), in evaluation mode: dropout would make training differ from sampling.

    With `quantised_on`, the linear layers go to that device in 4 bits, or in the repository's own
    quantisation.
    """
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        options: dict[str, object] = {"dtype": dtype, "trust_remote_code": False, "output_loading_info": True}
        is_quantised = architectures.quantisation(name, config)
        if quantised_on or is_quantised:
            options["device_map"] = {
                "": torch.cuda.current_device() if quantised_on == "cuda" else quantised_on or "cpu"
            }
        if quantised_on and not is_quantised:
            options["quantization_config"] = BitsAndBytesConfig(
                load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True
            )
        load = partial(architectures.model_class(config).from_pretrained, **options)
        model, report = _with_own_adapter_merged(folder, load)
        if report["missing_keys"]:
            raise ValueError(f"its weights lack {min(report['missing_keys'])}")
        if not tokenizer.encode("Answer", add_special_tokens=False):
            raise ValueError("it has no tokenizer")
    except (OSError, ValueError, RuntimeError, SafetensorError, ImportError) as error:
        if is_out_of_memory(error):
            raise
        raise SwarmnodeError(
            f"Could not load {name} ({first_line(error)}). "
            f"Check that {folder} holds whole weights and a tokenizer."
        ) from error
    for layer in model.modules():
        if type(layer).__name__ == "Linear4bit":
            # On a CPU with bf16, the layer would repack itself for inference, and pass no gradient.
            layer.support_avx512bf16_for_cpu = False
            layer.compute_dtype, layer.compute_type_is_set = dtype, True
    if getattr(model.config, "attn_logit_softcapping", None):
        model.set_attn_implementation("eager")  # the fused kernel cannot cap scores
    return model.eval(), tokenizer


def is_out_of_memory(error: BaseException) -> bool:
    said = str(error).lower()  # on a CPU, torch raises a plain RuntimeError
    return isinstance(error, MemoryError) or "out of memory" in said or "allocate memory" in said


def _with_own_adapter_merged(folder: Path, load: Any) -> tuple[Any, Any]:
    """Loads a model and merges any adapter in its folder, which would otherwise clash with our adapter."""
    if not ((folder / ADAPTER_CONFIG).exists() and any(folder.glob("adapter_model.*"))):
        return tuple(load(folder))
    with tempfile.TemporaryDirectory() as bare:
        for path in folder.iterdir():
            if not path.name.startswith("adapter_"):
                Path(bare, path.name).symlink_to(path)
        model, report = load(bare)
    model = PeftModel.from_pretrained(model, folder).merge_and_unload()
    for parameter in model.parameters():
        parameter.requires_grad_(parameter.is_floating_point())
    vars(model).pop("peft_config", None)
    model.name_or_path = model.config.name_or_path = str(folder)
    return model, report


def add_adapter(model: Any, rank: int, seed: int, saved_weights: Path | None = None) -> Any:
    """Adds a LoRA adapter to `model` in place, and returns peft's wrapper around the model.

    The adapter covers the text layers, and the others too if `saved_weights` needs them.
    """
    targets = target_modules(saved_weights) if saved_weights else None
    if targets != "all-linear":
        targets = list(architectures.adapted_layers(model))
    config = LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=targets, task_type="CAUSAL_LM")
    with torch.random.fork_rng(devices=[]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "fan_in_fan_out")  # peft corrects it by itself
        torch.default_generator.manual_seed(seed)
        return get_peft_model(model, config).eval()


def widen_all_but_matrices(model: Any) -> None:
    """Makes a bf16 model compute in fp32. Embeddings stay in bf16, and linear layers are packed later."""
    for module in model.modules():
        if isinstance(module, torch.nn.Embedding):
            module.register_forward_hook(lambda _, __, rows: rows.float())
        elif not isinstance(module, torch.nn.Linear):
            for tensor in (*module.parameters(recurse=False), *module.buffers(recurse=False)):
                if tensor.dtype == torch.bfloat16:
                    tensor.data = tensor.data.float()


def release_weight_files(model: Any) -> None:
    """Copies weights out of their memory-mapped files, which stay resident while any weight uses them."""
    for tensor in (*model.parameters(), *model.buffers()):
        if tensor.is_cpu and not tensor.untyped_storage().resizable():
            tensor.data = tensor.data.clone()


def context_length(model: Any) -> int:
    config = model.config.get_text_config()
    rope = getattr(config, "rope_parameters", None) or {}
    # With LongRoPE, position encodings past this length depend on the longest sequence in the batch.
    if rope.get("rope_type") == "longrope":
        return int(rope["original_max_position_embeddings"])
    return getattr(config, "max_position_embeddings", None) or 2**31
