"""A trained model loaded with plain transformers and peft, for export."""

import json
import warnings
from pathlib import Path, PureWindowsPath
from typing import Any

import torch
from transformers import AutoConfig

from swarmnode.model.adapter_source import AdapterSource, write_provenance
from swarmnode.model.chat_tokenizer import ChatTokenizer
from swarmnode.model.loading import add_adapter, load_model
from swarmnode.model.local_bases import remember_base
from swarmnode.model.source import ADAPTER_CONFIG, ModelSource
from swarmnode.storage.checkpoints import BestCheck, Checkpoints, WhichWeights
from swarmnode.trainer.adapters import load_adapter
from swarmnode.trainer.state import load_weights, read_counts

_LOADED_FROM = ("_name_or_path", "name_or_path", "is_local", "local_files_only")


class TrainedModel:
    is_trained: bool  # false for a home's weights that no step has changed
    best_check: BestCheck | None

    def __init__(
        self,
        source: ModelSource,
        lora_rank: int | None,
        origin: Checkpoints | AdapterSource,
        dtype: str,
        which: WhichWeights = "result",
    ) -> None:
        if isinstance(origin, AdapterSource):
            origin.check_base(source)
        self.source = source
        self.module, tokenizer = load_model(source.name, source.folder, getattr(torch, dtype))
        self.chat = ChatTokenizer.of(self.module, tokenizer)
        # Look up the checkpoint this late, because a running node keeps replacing its checkpoints.
        found = origin if isinstance(origin, AdapterSource) else origin.latest()
        assert found
        if isinstance(found, AdapterSource):
            weights, self.round = found.weights, found.round
            self.is_trained, self.best_check = not found.check or found.round != 0, found.check
        else:
            weights, self.round = found.weights(which)
            self.is_trained = bool(self.round and read_counts(found.folder).updates)
            self.best_check = found.best_check()
        if getattr(self.module, "is_quantized", False):
            self.module = self.module.dequantize(getattr(torch, dtype))
        self.adapter = None if lora_rank is None else add_adapter(self.module, lora_rank, 0, weights)
        trainable = {name: value for name, value in self.module.named_parameters() if value.requires_grad}
        if isinstance(found, AdapterSource):
            load_adapter(found, trainable)
        else:
            load_weights(weights, trainable)

    def replace_chat_template(self, template: str) -> None:
        """Sets the template for ordinary chats. A tokenizer's other named templates stay."""
        own = self.chat.tokenizer.chat_template
        self.chat.tokenizer.chat_template = own | {"default": template} if isinstance(own, dict) else template

    def write_adapter(self, out: Path) -> None:
        assert self.adapter
        self.adapter.save_pretrained(out, save_embedding_layers=False)
        source, fingerprint = self.source, self.source.fingerprint()
        base = {
            "base_model_name_or_path": source.name if source.revision else None,
            "revision": source.revision,
        }
        _write_json(out / ADAPTER_CONFIG, json.loads((out / ADAPTER_CONFIG).read_bytes()) | base)
        if not source.revision:
            remember_base(fingerprint, source.name)
        write_provenance(out, fingerprint, self.round)
        (out / "README.md").unlink(missing_ok=True)  # peft's card names the base model's folder
        self._write_tokenizer(out)
        _remove_local_paths(out)

    def write_merged(self, out: Path) -> None:
        module = self.adapter.merge_and_unload() if self.adapter else self.module
        ends = sorted(self.chat.end_tokens, key=lambda token: token != self.chat.tokenizer.eos_token_id)
        module.generation_config.eos_token_id = ends if ends[1:] else next(iter(ends), None)
        module.save_pretrained(out)
        self._write_tokenizer(out)
        _remove_local_paths(out)
        _add_older_rope_keys(out)

    def _write_tokenizer(self, out: Path) -> None:
        # Readers before transformers 4.47, and Ollama, look for the template only in tokenizer_config.json.
        self.chat.tokenizer.save_pretrained(out)
        if template := self.chat.tokenizer.chat_template:
            if isinstance(template, dict):
                template = [{"name": name, "template": text} for name, text in template.items()]
            config = json.loads((path := out / "tokenizer_config.json").read_bytes())
            _write_json(path, config | {"chat_template": template})


def _write_json(path: Path, content: object) -> None:
    path.write_text(json.dumps(content, indent=2) + "\n")


def _remove_local_paths(folder: Path) -> None:
    """Removes the local paths that transformers records in its config files."""

    def is_local(key: str, value: object) -> bool:
        names_a_file = key.endswith(("_file", "_path", "_dir")) and isinstance(value, str)
        return key in _LOADED_FROM or (names_a_file and bool(PureWindowsPath(str(value)).anchor))

    def without_paths(fields: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in fields.items() if not is_local(key, value)}

    for path in folder.glob("*config.json"):
        _write_json(path, json.loads(path.read_bytes(), object_hook=without_paths))


def _add_older_rope_keys(folder: Path) -> None:
    """Adds the RoPE keys that transformers 4 reads, unless they would override the new keys (Gemma 4)."""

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
    """The RoPE settings under their transformers 4 names.

    Without them, that version assumes a base of 10,000.
    """
    if local := rope.get("sliding_attention"):
        return _older_rope_keys(rope.get("full_attention") or {}) | {
            "rope_local_base_freq": local.get("rope_theta")
        }
    keys = {key: rope[key] for key in ("rope_theta", "partial_rotary_factor") if key in rope}
    return keys | ({"rope_scaling": rope} if rope.get("rope_type", "default") != "default" else {})
