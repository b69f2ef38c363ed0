"""A checkpoint as a folder that plain transformers, or peft, loads."""

from pathlib import Path

import torch

from swarmnode.model.loading import add_adapter, load_model
from swarmnode.model.source import ModelSource
from swarmnode.trainer.state import load_state


def write_model(source: ModelSource, checkpoint: Path, lora_rank: int | None, merge: bool, out: Path) -> None:
    # Merged into bf16 weights, much of a small update would round away.
    model, tokenizer = load_model(source.name, source.folder, torch.float32 if merge else torch.bfloat16)
    adapter = None if lora_rank is None else add_adapter(model, lora_rank, seed=0)
    load_state(
        checkpoint, {name: value for name, value in model.named_parameters() if value.requires_grad}, None
    )
    if adapter is None:
        model.save_pretrained(out)
    elif merge:
        adapter.merge_and_unload().save_pretrained(out)
    else:
        config = adapter.peft_config["default"]
        config.base_model_name_or_path, config.revision = source.name, source.revision
        adapter.save_pretrained(out, save_embedding_layers=False)
    tokenizer.save_pretrained(out)
