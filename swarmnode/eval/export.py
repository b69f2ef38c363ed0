"""A trained model as a folder with a model card, and on the hub if asked."""

import logging
import shlex
from pathlib import Path

from huggingface_hub import HfApi, get_token
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils._validators import validate_repo_id

from swarmnode.envs.rewards.formats import format_of
from swarmnode.errors import SwarmnodeError, first_line
from swarmnode.eval import ollama
from swarmnode.eval.output import drafting, require_unused
from swarmnode.eval.weights import Weights
from swarmnode.model.source import hub_failure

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
    # Merged into bf16 weights, much of a small update would round away.
    model, out = weights.load("bfloat16" if adapter else "float32"), out.resolve()
    with drafting(out) as draft:
        if adapter:
            model.write_adapter(draft)
        else:
            model.write_merged(draft)
            if converter:
                ollama.convert(converter, draft)
            ollama.name_pre_tokenizer(draft)
            system_prompt = weights.manifest.system_prompt if weights.manifest else None
            text = ollama.modelfile(model.chat, system_prompt, bool(converter))
            (draft / "Modelfile").write_text(text, encoding="utf-8")
        (draft / "README.md").write_text(_model_card(weights, model.round, adapter), encoding="utf-8")
    log.info("Wrote %s to %s.", "it" if model.round is None else f"round {model.round}", out)
    if push:
        _push(out, push)
    return out


def _check_can_push(repo: str) -> None:
    try:
        validate_repo_id(repo)
    except HFValidationError:
        raise SwarmnodeError(f"--push cannot be {repo!r}. Write it like your-name/model-name.") from None
    if get_token() is None:
        raise SwarmnodeError("--push needs a Hugging Face token that can write. Run `hf auth login`.")


def _push(folder: Path, repo: str) -> None:
    try:
        hub = HfApi()
        url = hub.create_repo(repo, private=True, exist_ok=True)
        hub.upload_folder(repo_id=url.repo_id, folder_path=folder, commit_message="Upload from swarmnode")
    except Exception as error:  # the hub client raises its HTTP library's errors as well as its own
        busy = hub_failure(repo, error)
        cause = busy.cause if busy else f"Could not push to {repo} ({first_line(error)})."
        raise SwarmnodeError(
            f"{cause} The model is in {folder}; {'wait' if busy else 'check your token'}, "
            f"then run `hf upload {repo} {shlex.quote(str(folder))}`."
        ) from error
    log.info("Pushed to %s. A new repository is private until you change that.", url)


def _model_card(weights: Weights, round: int | None, adapter: bool) -> str:
    source, manifest = weights.source, weights.manifest
    base = source.name if source.revision else Path(source.name).name
    tuning = f"a LoRA adapter of rank {weights.lora_rank}" if weights.lora_rank else "every weight"
    loader = "peft import AutoPeftModelForCausalLM" if adapter else "transformers import AutoModelForCausalLM"
    lines = [
        "---",
        *([f"base_model: {base}"] if source.revision else []),
        f"library_name: {'peft' if adapter else 'transformers'}",
        "pipeline_tag: text-generation",
        "tags: [swarmnode, grpo]",
        "---",
        f"# {base}, trained with swarmnode",
        "",
        f"It has {tuning}."
        if round is None
        else f"{round} rounds of GRPO on {tuning}, from the node's own completions and its peers'.",
        "The base model's licence applies.",
        "",
        "```python",
        f"from {loader}",
        "",
        f'model = {loader.split()[-1]}.from_pretrained("path/to/this/folder")',
        "```",
    ]
    if not adapter:
        lines += ["", "For Ollama, run `ollama create my-model` in this folder."]
    if manifest:
        style = format_of(manifest)
        lines += [
            "",
            "## Prompting it as it was trained",
            "",
            f"- The swarm's tasks: {', '.join(entry.id for entry in manifest.tasks)}.",
            *([f'- Give the system prompt "{style.system_prompt}"'] if style.system_prompt else []),
            *([f'- End the question with the line "{style.instruction}"'] if style.instruction else []),
            "- Use the chat template. Without one, put `Question: ` before the text and a line break after.",
            *([f"- Begin the model's turn with `{style.opening.strip()}`."] if style.opening else []),
            f"- Stop at the end token{f' or at `{style.stop!r}`' if style.stop else ''}.",
        ]
    return "\n".join(lines) + "\n"
