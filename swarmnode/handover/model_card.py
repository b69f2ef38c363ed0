"""The README of an export: what was trained, how well it did, and how to use it."""

from typing import TYPE_CHECKING

from swarmnode.envs.prompting import Prompting
from swarmnode.envs.rewards.formats import format_of
from swarmnode.eval.heldout import estimate
from swarmnode.eval.weights import Weights
from swarmnode.model.chat_tokenizer import PLAIN_CHAT
from swarmnode.protocol.manifest import Manifest
from swarmnode.storage.output import markdown_block, markdown_text

if TYPE_CHECKING:
    from swarmnode.trainer.trained_model import TrainedModel

_PREDICTING_CODE = """from transformers import AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained("path/to/this/folder")
chat = [{"role": "user", "content": "YOUR QUESTION"}]
inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
reply = model.generate(**inputs, max_new_tokens=%d, do_sample=False)[0, inputs["input_ids"].shape[1] :]
print(tokenizer.decode(reply, skip_special_tokens=True).strip())"""


def base_name(weights: Weights) -> str:
    """The base model's name for the card. A local folder's name is private, so it is left out."""
    return weights.source.name if weights.source.revision else "A local model"


def model_card(weights: Weights, model: "TrainedModel", prompting: Prompting | None, adapter: bool) -> str:
    """The card's text. `prompting` is given if the export's chat template prompts as in training."""
    source, manifest = weights.source, weights.manifest
    tuning = f"a LoRA adapter of rank {weights.lora_rank}" if weights.lora_rank else "every weight"
    made = "trained" if model.is_trained else "exported"
    lines = [
        "---",
        *([f"base_model: {source.name}"] if source.revision else []),
        f"library_name: {'peft' if adapter else 'transformers'}",
        "pipeline_tag: text-generation",
        "tags: [swarmnode]",
        "---",
        f"# {markdown_text(base_name(weights))}, {made} with swarmnode",
        "",
        f"It has {tuning}." if model.round is None else f"It has {tuning}, after {model.round} rounds.",
        *([] if model.is_trained else ["No training step changed it: it is the starting model."]),
        *_accuracy(model, manifest),
        "The base model's licence applies.",
        "",
        "```python",
        _loading_code(adapter, bool(source.revision)),
        "```",
    ]
    if not adapter:
        lines += ["", "For Ollama, run `ollama create my-model` in this folder."]
    if manifest or prompting:
        lines += ["", "## Prompting it as it was trained", "", *_prompting_advice(manifest, prompting)]
    return "\n".join(lines) + "\n"


def _accuracy(model: "TrainedModel", manifest: Manifest | None) -> list[str]:
    if not (manifest and (best := model.best_check) and best.questions):
        return ["Its run did not measure it. `swarmnode eval` does."]
    if any(entry.reward or entry.rubric for entry in manifest.tasks):
        figure = f"a mean reward of {best.score:.3f}"
    else:
        low, high = estimate([best.score] * best.questions, 1)["interval"]
        figure = f"an accuracy of {best.score:.1%} (95% interval: {low:.0%} to {high:.0%})"
    subject = (
        "It had" if best.round == model.round else f"Other weights of its run, of round {best.round}, had"
    )
    return [
        f"{subject} {figure} on {best.questions} questions that were not trained on.",
        "That was the run's best check, which flatters it. `swarmnode eval --all` measures a test file.",
    ]


def _prompting_advice(manifest: Manifest | None, prompting: Prompting | None) -> list[str]:
    entries = manifest.tasks if manifest else ()
    style = format_of(manifest) if manifest and not prompting else prompting and prompting.style
    assert style
    lines = [f"- The swarm's tasks: {', '.join(f'`{entry.id}`' for entry in entries)}."] if entries else []
    if prompting:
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
    for entry in entries:
        if entry.tools:
            names = [*entry.tools.built_in, *(["those of a Python file"] if entry.tools.file else [])]
            lines.append(f"- On `{entry.id}` it had tools, which you must supply: {', '.join(names)}.")
    if prompting and prompting.tools:
        lines.append("- The template lists the tools. Run each call, and send its result as `tool`.")
    if style.system_prompt:
        lines += ["", "The system prompt:", "", markdown_block(style.system_prompt)]
    if style.instruction:
        lines += [
            "",
            "The instruction, on a new line after the question:",
            "",
            markdown_block(style.instruction),
        ]
    if prompting:
        lines += ["", "```python", _PREDICTING_CODE % prompting.max_new_tokens, "```"]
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
