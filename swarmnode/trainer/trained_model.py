"""A trained model in plain transformers and peft, to talk to or to write out."""

import json
import warnings
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig

from swarmnode.model.adapter_source import AdapterSource, is_all_linear, write_provenance
from swarmnode.model.chat_tokenizer import ChatTokenizer
from swarmnode.model.loading import add_adapter, load_model
from swarmnode.model.source import ModelSource
from swarmnode.storage.checkpoints import WEIGHTS, Checkpoints
from swarmnode.trainer.adapters import load_adapter
from swarmnode.trainer.state import load_state


class TrainedModel:
    def __init__(
        self, source: ModelSource, lora_rank: int | None, origin: Checkpoints | AdapterSource, dtype: str
    ) -> None:
        if isinstance(origin, AdapterSource):
            origin.check_base(source)
        self.source = source
        self.module, tokenizer = load_model(source.name, source.folder, getattr(torch, dtype))
        self.chat = ChatTokenizer.of(self.module, tokenizer)
        # Found only now, because a running node replaces its checkpoints.
        found = origin if isinstance(origin, AdapterSource) else origin.latest()
        assert found
        weights, self.round = (
            found.weights if isinstance(found, AdapterSource) else found.folder / WEIGHTS,
            found.round,
        )
        if getattr(self.module, "is_quantized", False):
            self.module = self.module.dequantize(getattr(torch, dtype))
        self.adapter = (
            None if lora_rank is None else add_adapter(self.module, lora_rank, 0, is_all_linear(weights))
        )
        trainable = {name: value for name, value in self.module.named_parameters() if value.requires_grad}
        if isinstance(found, AdapterSource):
            load_adapter(found, trainable)
        else:
            load_state(found.folder, trainable, None)

    def write_adapter(self, out: Path) -> None:
        assert self.adapter
        config = self.adapter.peft_config["default"]
        config.base_model_name_or_path, config.revision = self.source.name, self.source.revision
        self.adapter.save_pretrained(out, save_embedding_layers=False)
        write_provenance(out, self.source.fingerprint(), self.round)
        self._write_tokenizer(out)

    def write_merged(self, out: Path) -> None:
        module = self.adapter.merge_and_unload() if self.adapter else self.module
        ends = sorted(self.chat.end_tokens, key=lambda token: token != self.chat.tokenizer.eos_token_id)
        module.generation_config.eos_token_id = ends if ends[1:] else next(iter(ends), None)
        module.save_pretrained(out)
        self._write_tokenizer(out)
        _add_older_rope_keys(out)

    def _write_tokenizer(self, out: Path) -> None:
        # Readers before transformers 4.47, and Ollama, look for the template only in tokenizer_config.json.
        self.chat.tokenizer.save_pretrained(out)
        if template := self.chat.tokenizer.chat_template:
            if isinstance(template, dict):
                template = [{"name": name, "template": text} for name, text in template.items()]
            config = json.loads((path := out / "tokenizer_config.json").read_bytes())
            path.write_text(json.dumps(config | {"chat_template": template}, indent=2) + "\n")


def _add_older_rope_keys(folder: Path) -> None:
    """Not for an architecture that never had them, such as Gemma 4, where they would replace the newer."""

    def rope() -> Any:
        return getattr(AutoConfig.from_pretrained(folder).get_text_config(), "rope_parameters", None)

    path, before = folder / "config.json", rope()
    config = json.loads(written := path.read_bytes())
    for part in (config, config.get("text_config") or {}):
        part.update(_older_rope_keys(part.get("rope_parameters") or {}) | part)
    path.write_text(json.dumps(config, indent=2, sort_keys=True) + "\n")
    with warnings.catch_warnings(action="ignore"):
        if rope() != before:
            path.write_bytes(written)


def _older_rope_keys(rope: dict[str, Any]) -> dict[str, Any]:
    """Readers before transformers 5 take a base of 10,000 unless they find these."""
    if local := rope.get("sliding_attention"):
        return _older_rope_keys(rope.get("full_attention") or {}) | {
            "rope_local_base_freq": local.get("rope_theta")
        }
    keys = {key: rope[key] for key in ("rope_theta", "partial_rotary_factor") if key in rope}
    return keys | ({"rope_scaling": rope} if rope.get("rope_type", "default") != "default" else {})
