"""LoRA adapters in peft's layout, on disk or on the hub: finding, checking and writing them without torch."""

import json
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import huggingface_hub as hub
from pydantic import BaseModel, Field, FiniteFloat, ValidationError
from safetensors import SafetensorError, numpy, safe_open

from swarmnode.errors import SwarmnodeError, first_line
from swarmnode.model.local_bases import recall_base
from swarmnode.model.source import ADAPTER_CONFIG, ModelSource, canonical_name, hub_failure, is_on_disk
from swarmnode.protocol.manifest import MAX_RANK
from swarmnode.storage.checkpoints import BestCheck
from swarmnode.storage.files import read_record, write_record

ADAPTER_WEIGHTS = "adapter_model.safetensors"
_RECORD = "swarmnode.json"
_PEFT_PREFIX = "base_model.model."
_BEYOND_TEXT_LAYERS = re.compile(r"(\.experts\.|vision|visual|audio|multi_modal_projector).*lora_")
_LORA_NAME = re.compile(r"base_model\.model\.(.+\.lora_[AB])\.weight")


def target_modules(weights: Path) -> str | list[str]:
    """peft's `target_modules` for the adapter in a checkpoint or a peft file: the layers that it covers.

    Experts and vision layers cannot all be listed by name, so an adapter on them gives "all-linear".
    """
    with safe_open(weights, "numpy") as file:
        names = list(file.keys())
    if any(map(_BEYOND_TEXT_LAYERS.search, names)):
        return "all-linear"
    return sorted({name.removeprefix(_PEFT_PREFIX).rpartition(".lora_")[0] for name in names})


class _Config(BaseModel):
    peft_type: str
    r: int = Field(1, ge=1)
    lora_alpha: FiniteFloat = 1
    use_rslora: bool = False
    base_model_name_or_path: str | None = None
    revision: str | None = None
    # Each of these options changes what the LoRA matrices compute, so an adapter that sets one is refused.
    rank_pattern: Any = None
    alpha_pattern: Any = None
    layer_replication: Any = None
    alora_invocation_tokens: Any = None


@dataclass(frozen=True)
class AdapterSource:
    title: str  # names the adapter at the start of an error message
    weights: Path
    rank: int
    alpha: float
    model: str | None = None  # `model`, `revision` and `fingerprint` describe the base model
    revision: str | None = None
    fingerprint: str | None = None
    round: int | None = None
    check: BestCheck | None = None  # its held-out check, if this home knows of one

    def refuse(self, cause: str, fix: str = "") -> NoReturn:
        raise SwarmnodeError(f"{self.title} {cause}.", fix)

    def check_file(self) -> None:
        """Raises SwarmnodeError unless the file is plain LoRA within MAX_RANK. Reads only the header."""
        if self.rank > MAX_RANK:
            self.refuse(f"is too large: its rank is {self.rank}, where the limit is {MAX_RANK}")
        try:
            with safe_open(self.weights, "numpy") as file:
                names = list(file.keys())
        except (SafetensorError, OSError) as error:
            self.refuse(f"is damaged: it is not whole safetensors ({first_line(error)!r})")
        if not names:
            self.refuse("is damaged: it has no weights")
        for name in names:
            if not _LORA_NAME.fullmatch(name):
                self.refuse(
                    f"is not plain LoRA: it has {name[:100]!r}", "Merge it, and give that as --model."
                )

    def check_base(self, source: ModelSource) -> None:
        """Refuses another base than the adapter's: by fingerprint, or else by name. Fetch `source` first."""
        if self.fingerprint:
            is_same = self.fingerprint == source.fingerprint()
        else:
            is_same = not self.model or Path(self.model).name.casefold() == Path(source.name).name.casefold()
        if not is_same:
            base = (
                "other weights of that name" if self.model == source.name else self.model or "another model"
            )
            self.refuse(f"was trained on {base}, not on {source.name}")

    def write(self, folder: Path) -> None:
        shutil.copyfile(self.weights, folder / ADAPTER_WEIGHTS)
        config = {
            "peft_type": "LORA",
            "task_type": "CAUSAL_LM",
            "target_modules": target_modules(self.weights),
        }
        base = {"base_model_name_or_path": self.model, "revision": self.revision}
        text = json.dumps(config | base | {"r": self.rank, "lora_alpha": self.alpha}, indent=2)
        (folder / ADAPTER_CONFIG).write_text(text + "\n")
        write_provenance(folder, self.fingerprint, self.round)


def write_provenance(folder: Path, fingerprint: str | None, round: int | None) -> None:
    write_record(folder / _RECORD, {"base_fingerprint": fingerprint, "round": round}, durable=False)


def parameter_name(peft_name: str) -> str:
    """Converts a weight's name in a peft file to its name in a loaded model and in a checkpoint."""
    return _LORA_NAME.sub(r"\1.default.weight", peft_name)


def in_peft_layout(tensors: Mapping[str, Any], **notes: str) -> bytes:
    """peft's file for arrays that have a checkpoint's names. `notes` go into its header."""
    renamed = {_PEFT_PREFIX + name.replace(".default.", "."): value for name, value in tensors.items()}
    return numpy.save(renamed, metadata={"format": "pt", **notes})


def locate_adapter(given: str) -> AdapterSource:
    """Finds and checks an adapter, given a folder or a hub name. It reads safetensors, never a pickle."""
    folder, title = Path(canonical_name(given)), f"The adapter {given}"
    if not is_on_disk(given):
        try:
            folder = Path(hub.hf_hub_download(given, ADAPTER_CONFIG)).parent
            hub.hf_hub_download(given, ADAPTER_WEIGHTS, revision=folder.name)
        except Exception as error:  # the hub client raises its HTTP library's errors as well as its own
            raise hub_failure(given, error) or SwarmnodeError(
                f"Found no adapter {given!r}, with {ADAPTER_WEIGHTS}, on disk or on the Hugging Face hub.",
                "Give a folder that `export --adapter` or `fetch` wrote, or a name like OWNER/NAME.",
            ) from error
    for name in (ADAPTER_CONFIG, ADAPTER_WEIGHTS):
        if not (folder / name).is_file():
            raise SwarmnodeError(
                f"{given} is not a folder with {name}.",
                "Give one that `export --adapter`, `fetch` or peft wrote.",
            )
    try:
        config = _Config.model_validate_json((folder / ADAPTER_CONFIG).read_bytes())
    except ValidationError as error:
        raise SwarmnodeError(
            f"{title} is damaged: its {ADAPTER_CONFIG} cannot be read.", "Download or export it again."
        ) from error
    special = (
        config.rank_pattern,
        config.alpha_pattern,
        config.layer_replication,
        config.alora_invocation_tokens,
    )
    if config.peft_type != "LORA" or any(special):
        raise SwarmnodeError(f"{title} is not plain LoRA of one rank.", "Merge it, and give that as --model.")
    record = read_record(folder / _RECORD) or {}
    adapter = AdapterSource(
        title,
        folder / ADAPTER_WEIGHTS,
        config.r,
        config.lora_alpha * (config.r**0.5 if config.use_rslora else 1),
        config.base_model_name_or_path or recall_base(record.get("base_fingerprint")),
        config.revision,
        record.get("base_fingerprint"),
        record.get("round"),
    )
    adapter.check_file()
    return adapter
