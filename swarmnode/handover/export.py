"""Exports a trained model as a folder, and pushes it to the hub if asked."""

import logging
import shlex
from pathlib import Path

from huggingface_hub import HfApi, get_token
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils._validators import validate_repo_id

from swarmnode.errors import SwarmnodeError, first_line
from swarmnode.eval.weights import Weights
from swarmnode.handover import ollama
from swarmnode.handover.model_card import base_name, model_card
from swarmnode.handover.prompt_template import jinja_template, prompt_parts
from swarmnode.model.source import hub_failure
from swarmnode.progress import working
from swarmnode.storage.output import drafting, require_unused

log = logging.getLogger(__name__)


def export_model(weights: Weights, out: Path, adapter: bool, push: str | None, gguf: Path | None) -> Path:
    if adapter and weights.lora_rank is None:
        raise SwarmnodeError("This node tunes every weight, so it has no adapter. Leave --adapter out.")
    if adapter and gguf:
        raise SwarmnodeError("--gguf converts a whole model. Leave --adapter out.")
    require_unused(out)
    converter = ollama.find_converter(gguf) if gguf else None
    if push:
        _check_can_push(push)
    # Merge in fp32: in bf16 weights, much of a small update would round away.
    model, out = weights.load("bfloat16" if adapter else "float32"), out.resolve()
    prompting = weights.prompting()
    parts = prompt_parts(model.chat, prompting, weights.manifest.system_prompt if weights.manifest else None)
    if not model.is_trained:
        log.warning("No training step has changed these weights, so this is the starting model.")
    if template := jinja_template(model.chat, prompting):
        model.replace_chat_template(template)
    with drafting(out) as draft, working("Writing the model"):
        if adapter:
            model.write_adapter(draft)
        else:
            model.write_merged(draft)
            if converter:
                with working("Converting it to GGUF"):
                    ollama.convert(converter, draft, base_name(weights))
            ollama.name_pre_tokenizer(draft)
            # Like `predict`, Ollama gives the likeliest answer. But greedy thinking tends to loop.
            is_greedy = bool(prompting and not prompting.style.thinking)
            text = ollama.modelfile(model.chat, parts, bool(converter), is_greedy)
            (draft / "Modelfile").write_text(text, encoding="utf-8")
        if prompting:
            prompting.write(draft)
        card = model_card(weights, model, prompting if model.chat.tokenizer.chat_template else None, adapter)
        (draft / "README.md").write_text(card, encoding="utf-8")
        # Push from the draft, so that an interrupted upload leaves `out` free for another try.
        failure = _push(draft, push) if push else None
    log.info("Wrote %s to %s.", "it" if model.round is None else f"round {model.round}", out)
    if failure:
        raise SwarmnodeError(
            f"{failure.cause} The model is in {out}; {failure.fix}, "
            f"then run `hf upload {push} {shlex.quote(str(out))}`."
        )
    return out


def _check_can_push(repo: str) -> None:
    try:
        validate_repo_id(repo)
    except HFValidationError:
        raise SwarmnodeError(f"--push cannot be {repo!r}. Write it like your-name/model-name.") from None
    if get_token() is None:
        raise SwarmnodeError("--push needs a Hugging Face token that can write. Run `hf auth login`.")


def _push(folder: Path, repo: str) -> SwarmnodeError | None:
    """Uploads `folder`. A failure is returned and not raised, so that the export is still kept."""
    try:
        hub = HfApi()
        url = hub.create_repo(repo, private=True, exist_ok=True)
        with working(f"Uploading to {repo}"):
            hub.upload_folder(repo_id=url.repo_id, folder_path=folder, commit_message="Upload from swarmnode")
    except Exception as error:  # noqa: BLE001 - the hub client also raises its HTTP library's errors
        if busy := hub_failure(repo, error):
            return SwarmnodeError(busy.cause, "wait")
        return SwarmnodeError(f"Could not push to {repo} ({first_line(error)}).", "check your token")
    log.info("Pushed to %s. A new repository is private until you change that.", url)
    return None
