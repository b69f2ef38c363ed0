"""A home's trained model as a folder with a model card, and on the hub if asked."""

import logging
import tempfile
from pathlib import Path

from huggingface_hub import HfApi, get_token
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils._validators import validate_repo_id

from swarmnode.envs.rewards.formats import format_of
from swarmnode.errors import SwarmnodeError, first_line
from swarmnode.model.source import locate
from swarmnode.protocol.manifest import Manifest
from swarmnode.storage.checkpoints import Checkpoints
from swarmnode.storage.home import Home, Profile
from swarmnode.swarm.swarm_files import SwarmFiles

log = logging.getLogger(__name__)


def export_model(home: Home, out: Path, adapter: bool, push: str | None) -> Path:
    profile = home.trained_profile()
    checkpoints = Checkpoints(home.checkpoints)
    if not checkpoints.exist():
        raise SwarmnodeError(f"{home.path} has no checkpoint yet. Let `swarmnode join` finish a round first.")
    if adapter and profile.tuning != "lora":
        raise SwarmnodeError("This node tunes every weight, so it has no adapter. Leave --adapter out.")
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise SwarmnodeError(f"{out} exists and is not an empty folder. Choose another, or remove it.")
    if push:
        _check_can_push(push)
    source = locate(profile.model, profile.revision)
    source.fetch(log.info)

    from swarmnode.trainer.export import write_model

    checkpoint = checkpoints.latest()
    assert checkpoint
    out = out.resolve()
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=out.parent) as scratch:
        draft = Path(scratch, "model")
        write_model(
            source,
            checkpoint.folder,
            profile.lora_rank if profile.tuning == "lora" else None,
            not adapter,
            draft,
        )
        card = _model_card(profile, SwarmFiles(home, profile.invite).manifest(), checkpoint.round, adapter)
        (draft / "README.md").write_text(card, encoding="utf-8")
        draft.replace(out)
    log.info("Wrote round %d to %s.", checkpoint.round, out)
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
        raise SwarmnodeError(
            f"Could not push to {repo} ({first_line(error)}). The model is in {folder}; "
            f"check your token, then run `hf upload {repo} {folder}`."
        ) from error
    log.info("Pushed to %s. A new repository is private until you change that.", url)


def _model_card(profile: Profile, manifest: Manifest | None, round: int, adapter: bool) -> str:
    base = profile.model if profile.revision else Path(profile.model).name
    tuning = f"a LoRA adapter of rank {profile.lora_rank}" if profile.tuning == "lora" else "every weight"
    loader = "peft import AutoPeftModelForCausalLM" if adapter else "transformers import AutoModelForCausalLM"
    lines = [
        "---",
        *([f"base_model: {base}"] if profile.revision else []),
        f"library_name: {'peft' if adapter else 'transformers'}",
        "pipeline_tag: text-generation",
        "tags: [swarmnode, grpo]",
        "---",
        f"# {base}, trained with swarmnode",
        "",
        f"{round} rounds of GRPO on {tuning}, from the node's own completions and any that its peers shared.",
        "The base model's licence applies.",
        "",
        "```python",
        f"from {loader}",
        "",
        f'model = {loader.split()[-1]}.from_pretrained("path/to/this/folder")',
        "```",
    ]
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
