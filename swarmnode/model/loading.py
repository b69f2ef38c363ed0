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
from transformers import AutoModelForCausalLM, AutoTokenizer

from swarmnode.errors import SwarmnodeError, first_line
from swarmnode.model.source import ADAPTER_CONFIG


def load_model(name: str, folder: Path, dtype: torch.dtype) -> tuple[Any, Any]:
    """The model stays in evaluation mode: dropout would make the learner differ from the sampler."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        model, report = _with_own_adapter_merged(folder, dtype)
        if report["missing_keys"]:
            raise ValueError(f"its weights lack {min(report['missing_keys'])}")
        if not tokenizer.encode("Answer", add_special_tokens=False):
            raise ValueError("it has no tokenizer")
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise SwarmnodeError(
            f"Could not load {name} ({first_line(error)}). "
            f"Check that {folder} holds whole weights and a tokenizer."
        ) from error
    if getattr(model.config, "attn_logit_softcapping", None):
        model.set_attn_implementation("eager")  # the fused kernel cannot cap scores
    return model.eval(), tokenizer


def _with_own_adapter_merged(folder: Path, dtype: torch.dtype) -> tuple[Any, Any]:
    """transformers would keep a folder's adapter apart, in the place that ours is about to take."""
    load: Any = partial(
        AutoModelForCausalLM.from_pretrained, dtype=dtype, trust_remote_code=False, output_loading_info=True
    )
    if not ((folder / ADAPTER_CONFIG).exists() and any(folder.glob("adapter_model.*"))):
        return tuple(load(folder))
    with tempfile.TemporaryDirectory() as bare:
        for path in folder.iterdir():
            if not path.name.startswith("adapter_"):
                Path(bare, path.name).symlink_to(path)
        model, report = load(bare)
    model = PeftModel.from_pretrained(model, folder).merge_and_unload().requires_grad_()
    vars(model).pop("peft_config", None)
    model.name_or_path = model.config.name_or_path = str(folder)
    return model, report


def add_adapter(model: Any, rank: int, seed: int) -> Any:
    """Changes `model` in place, and returns peft's wrapper around it."""
    config = LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear", task_type="CAUSAL_LM")
    with torch.random.fork_rng(devices=[]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "fan_in_fan_out")  # peft corrects it by itself
        torch.default_generator.manual_seed(seed)
        return get_peft_model(model, config).eval()


def release_weight_files(model: Any) -> None:
    """Weights load as views of a mapped file, all of which stays in memory while any one is in use."""
    for tensor in (*model.parameters(), *model.buffers()):
        if tensor.is_cpu and not tensor.untyped_storage().resizable():
            tensor.data = tensor.data.clone()


def context_length(model: Any) -> int:
    config = model.config.get_text_config()
    rope = getattr(config, "rope_parameters", None) or {}
    # Past this length, these encodings change with the longest sequence in the batch.
    if rope.get("rope_type") == "longrope":
        return int(rope["original_max_position_embeddings"])
    return getattr(config, "max_position_embeddings", None) or 2**31
