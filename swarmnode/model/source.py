"""Finding a model on the hub or on disk, without loading torch."""

import fnmatch
import hashlib
import io
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub as hub  # it imports each function on first use, which spares most commands 0.3 s
from huggingface_hub import errors
from tqdm import tqdm

from swarmnode.errors import SwarmnodeError, first_line
from swarmnode.progress import Work, working

_EXAMPLE = "HuggingFaceTB/SmolLM2-135M-Instruct"
ADAPTER_CONFIG = "adapter_config.json"
_FINGERPRINT_BLOCKS, _BLOCK_BYTES = 64, 4096
_SMALL_FILES = (".json", ".txt", ".model", ".jinja", ".tiktoken")
_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")  # in order of preference


@dataclass(frozen=True)
class ModelSource:
    name: str  # a hub id, or an absolute path
    revision: str | None  # the hub commit; a folder has none
    folder: Path  # holds config.json at least

    def is_quantised(self) -> bool:
        return bool(_read_config(self).get("quantization_config"))

    def fingerprint(self) -> str:
        """A hash of evenly spaced blocks of the weight files. It tells models apart, whatever their names."""
        files = next(filter(None, (sorted(self.folder.glob(pattern)) for pattern in _WEIGHTS)), [])
        digest = hashlib.sha256()
        for path in [*files, *sorted(self.folder.glob("adapter_model.*"))]:
            with path.open("rb") as file:
                for block in range(_FINGERPRINT_BLOCKS):
                    file.seek(path.stat().st_size * block // _FINGERPRINT_BLOCKS)
                    digest.update(file.read(_BLOCK_BYTES))
        return digest.digest()[:16].hex()

    def fetch(self, progress: Callable[[str], None]) -> Path:
        """Download the tokenizer and then the weights, unless they are here already."""
        if self.revision is None or _is_complete(self.folder):
            return self.folder
        progress(f"Downloading {self.name}.")
        try:
            # One file at a time in this thread, so that Ctrl-C stops the download at once.
            for file in _files_to_fetch(self.name, hub.list_repo_files(self.name, revision=self.revision)):
                with working(f"Downloading {file}") as work:
                    hub.hf_hub_download(
                        self.name, file, revision=self.revision, tqdm_class=_reporting_to(work)
                    )
        except SwarmnodeError:
            raise
        except Exception as error:  # the hub client raises its HTTP library's errors as well as its own
            raise hub_failure(self.name, error) or SwarmnodeError(
                f"Could not download {self.name} ({first_line(error)}). "
                "Check the connection and the free disk space, then start again."
            ) from error
        return self.folder


def hub_failure(name: str, error: BaseException | None) -> SwarmnodeError | None:
    """The error to show if `error` means that the hub is busy or down (HTTP 429 or 5xx), or else None."""
    while error:
        code = getattr(getattr(error, "response", None), "status_code", 0)
        if code == 429 or code >= 500:
            state = "is limiting this machine's requests" if code == 429 else "is failing"
            return SwarmnodeError(f"The Hugging Face hub {state} ({code}, for {name}).", "Try again later.")
        error = error.__cause__
    return None


def cached_source(name: str, revision: str | None) -> ModelSource | None:
    """The hub model if it is already whole in the local cache, or else None."""
    with suppress(errors.HFValidationError):
        if isinstance(config := hub.try_to_load_from_cache(name, "config.json", revision=revision), str):
            folder = Path(config).parent
            return ModelSource(name, folder.name, folder) if _is_complete(folder) else None
    return None


def _files_to_fetch(name: str, files: list[str]) -> list[str]:
    files = [file for file in files if "/" not in file]
    for pattern in _WEIGHTS:
        if weights := fnmatch.filter(files, pattern):
            return [file for file in files if file.endswith(_SMALL_FILES)] + weights
    if any(file.lower().endswith(".gguf") for file in files):
        raise _not_a_model(name, files)
    raise SwarmnodeError(f"{name} has no PyTorch weights. Choose a model like {_EXAMPLE}.")


def _is_complete(folder: Path) -> bool:
    shards = {file.name for pattern in _WEIGHTS for file in folder.glob(pattern)}
    for index in folder.glob("*.index.json"):
        if set(json.loads(index.read_bytes())["weight_map"].values()) <= shards:
            break
    else:
        if not shards & {"model.safetensors", "pytorch_model.bin"}:
            return False
    return any(folder.glob("tokenizer*"))


def _reporting_to(work: Work) -> Any:
    """A tqdm class for the hub's client, which prints nothing and updates `work`."""

    class Bar(tqdm):  # type: ignore[type-arg]
        def __init__(self, *_: Any, total: int | None = None, initial: int = 0, **__: Any) -> None:
            super().__init__(total=total, initial=initial, mininterval=0.5, file=io.StringIO())

        def display(self, *_: Any, **__: Any) -> None:
            if self.total and self.total > 10**6:
                work.total, work.unit = self.total / 10**6, "MB"
                work.update(self.n / 10**6)

    return Bar


def is_on_disk(given: str) -> bool:
    """Whether `given` is meant as a path, and not as a hub name."""
    return given.startswith(("/", ".", "~")) or Path(given).exists()


def canonical_name(model: str) -> str:
    path = Path(model).expanduser()
    return str(path.resolve()) if path.is_dir() else model


def locate(model: str, revision: str | None = None) -> ModelSource:
    """Check that `model` names a causal language model. Only its config is downloaded."""
    name = canonical_name(model)
    if Path(name).is_dir():
        source = ModelSource(name, None, Path(name))
    elif model.lower().endswith(".gguf"):
        raise _not_a_model(model, [model])
    elif is_on_disk(model):
        raise SwarmnodeError(f"{model} is not a folder.", "Give --model a model's folder, or a hub name.")
    else:
        folder = _download_config(name, revision).parent
        source = ModelSource(name, folder.name, folder)
    _require_causal(source.name, _read_config(source))
    return source


def _download_config(name: str, revision: str | None) -> Path:
    try:
        with working(f"Looking up {name} on the Hugging Face hub") as work:
            return Path(
                hub.hf_hub_download(name, "config.json", revision=revision, tqdm_class=_reporting_to(work))
            )
    except errors.RemoteEntryNotFoundError as error:
        raise _not_a_model(name, hub.list_repo_files(name, revision=revision)) from error
    except errors.GatedRepoError as error:
        raise SwarmnodeError(
            f"{name} is gated.",
            f"Accept its terms at https://huggingface.co/{name}, then run `hf auth login`.",
        ) from error
    except (errors.HFValidationError, errors.EntryNotFoundError, OSError) as error:
        raise hub_failure(name, error) or SwarmnodeError(
            f"Could not find the model {name!r} on disk or on the Hugging Face hub.",
            f"Check the spelling (like {_EXAMPLE}) and the connection; "
            "a private model needs `hf auth login`.",
        ) from error


def _not_a_model(name: str, files: list[str]) -> SwarmnodeError:
    if ADAPTER_CONFIG in files:
        return SwarmnodeError(f"{name} is an adapter, not a model.", "Give it as --from-adapter.")
    if any(file.lower().endswith(".gguf") for file in files):
        return SwarmnodeError(
            f"{name} has its weights only as GGUF, which cannot be trained.",
            "Give --model the original, or serve this one and join with --role contribute --endpoint.",
        )
    return SwarmnodeError(
        f"{name} has no readable config.json.", "Give --model one that `save_pretrained` wrote."
    )


def _read_config(source: ModelSource) -> dict[str, Any]:
    if not (source.folder / "config.json").exists():
        raise _not_a_model(source.name, [path.name for path in source.folder.iterdir()])
    try:
        return dict(json.loads((source.folder / "config.json").read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise _not_a_model(source.name, []) from error


def _require_causal(name: str, config: dict[str, Any]) -> None:
    kinds = [str(kind) for kind in config.get("architectures") or []]
    generates = any(kind.endswith(("CausalLM", "LMHeadModel", "ConditionalGeneration")) for kind in kinds)
    if config.get("is_encoder_decoder") or (kinds and not generates):
        raise SwarmnodeError(f"{name} is not a causal language model.", f"Choose one like {_EXAMPLE}.")
