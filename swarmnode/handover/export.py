"""Exports a trained model as a folder with a model card, and pushes it to the hub if asked."""

import logging
import shlex
from pathlib import Path

from huggingface_hub import HfApi, get_token
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils._validators import validate_repo_id

from swarmnode.envs.rewards.formats import format_of
from swarmnode.errors import SwarmnodeError, first_line
from swarmnode.handover import ollama
from swarmnode.handover.prompt_template import jinja_template, prompt_parts
from swarmnode.handover.weights import Weights
from swarmnode.model.chat_tokenizer import PLAIN_CHAT
from swarmnode.model.source import hub_failure
from swarmnode.protocol.manifest import Manifest
from swarmnode.storage.output import drafting, markdown_block, markdown_text, require_unused

log = logging.getLogger(__name__)

_PREDICTING_CODE = """from transformers import AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained("path/to/this/folder")
chat = [{"role": "user", "content": "YOUR QUESTION"}]
inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
reply = model.generate(**inputs, max_new_tokens=256, do_sample=False)[0, inputs["input_ids"].shape[1] :]
print(tokenizer.decode(reply, skip_special_tokens=True).strip())"""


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
    parts, template = prompt_parts(model.chat, weights.manifest), jinja_template(model.chat, weights.manifest)
    if template:
        model.replace_chat_template(template)
    with drafting(out) as draft:
        if adapter:
            model.write_adapter(draft)
        else:
            model.write_merged(draft)
            if converter:
                ollama.convert(converter, draft, _base_name(weights))
            ollama.name_pre_tokenizer(draft)
            text = ollama.modelfile(model.chat, parts, bool(converter))
            (draft / "Modelfile").write_text(text, encoding="utf-8")
        (draft / "README.md").write_text(
            _model_card(weights, model.round, adapter, bool(template)), encoding="utf-8"
        )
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
        hub.upload_folder(repo_id=url.repo_id, folder_path=folder, commit_message="Upload from swarmnode")
    except Exception as error:  # noqa: BLE001 - the hub client also raises its HTTP library's errors
        if busy := hub_failure(repo, error):
            return SwarmnodeError(busy.cause, "wait")
        return SwarmnodeError(f"Could not push to {repo} ({first_line(error)}).", "check your token")
    log.info("Pushed to %s. A new repository is private until you change that.", url)
    return None


def _base_name(weights: Weights) -> str:
    """The base model's name for the card. A local folder's name is private, so it is left out."""
    return weights.source.name if weights.source.revision else "A local model"


def _model_card(weights: Weights, round: int | None, adapter: bool, prompts_itself: bool) -> str:
    source, manifest = weights.source, weights.manifest
    tuning = f"a LoRA adapter of rank {weights.lora_rank}" if weights.lora_rank else "every weight"
    lines = [
        "---",
        *([f"base_model: {source.name}"] if source.revision else []),
        f"library_name: {'peft' if adapter else 'transformers'}",
        "pipeline_tag: text-generation",
        "tags: [swarmnode]",
        "---",
        f"# {markdown_text(_base_name(weights))}, trained with swarmnode",
        "",
        f"It has {tuning}." if round is None else f"It has {tuning}, after {round} rounds.",
        "The base model's licence applies.",
        "",
        "```python",
        _loading_code(adapter, bool(source.revision)),
        "```",
    ]
    if not adapter:
        lines += ["", "For Ollama, run `ollama create my-model` in this folder."]
    if manifest:
        lines += ["", "## Prompting it as it was trained", "", *_prompting_advice(manifest, prompts_itself)]
    return "\n".join(lines) + "\n"


def _prompting_advice(manifest: Manifest, prompts_itself: bool) -> list[str]:
    style = format_of(manifest)
    lines = [f"- The swarm's tasks: {', '.join(f'`{entry.id}`' for entry in manifest.tasks)}."]
    if prompts_itself:
        lines.append("- Send the bare question. The chat template adds the rest of the prompt.")
        lines.append(
            f"- For the base model's own template, pass `{PLAIN_CHAT}=True` to `apply_chat_template`."
        )
    else:
        lines.append(
            "- Use the chat template. Without one, put `Question: ` before the text and a line break after."
        )
        if style.opening:
            lines.append(f"- Begin the model's turn with `{style.opening.strip()}`.")
    lines.append(f"- Stop at the end token{f' or at `{style.stop!r}`' if style.stop else ''}.")
    for entry in manifest.tasks:
        if entry.tools:
            names = [*entry.tools.built_in, *(["those of a Python file"] if entry.tools.file else [])]
            lines.append(f"- On `{entry.id}` it had tools, which you must supply: {', '.join(names)}.")
    if style.system_prompt:
        lines += ["", "The system prompt:", "", markdown_block(style.system_prompt)]
    if style.instruction:
        lines += [
            "",
            "The instruction, on a new line after the question:",
            "",
            markdown_block(style.instruction),
        ]
    if prompts_itself:
        lines += ["", "```python", _PREDICTING_CODE, "```"]
    return lines


def _loading_code(adapter: bool, base_is_on_the_hub: bool) -> str:
    if adapter and not base_is_on_the_hub:
        return (
            "from peft import PeftModel\nfrom transformers import AutoModelForCausalLM\n\n"
            'base = AutoModelForCausalLM.from_pretrained("path/to/the/base/model")\n'
            'model = PeftModel.from_pretrained(base, "path/to/this/folder")'
        )
    library, loader = (
        ("peft", "AutoPeftModelForCausalLM") if adapter else ("transformers", "AutoModelForCausalLM")
    )
    return f'from {library} import {loader}\n\nmodel = {loader}.from_pretrained("path/to/this/folder")'
