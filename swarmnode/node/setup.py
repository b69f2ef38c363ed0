"""Working out what a run will train, and loading it. Everything that can be checked early is."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from swarmnode.config.settings import Settings
from swarmnode.config.user_input import flag
from swarmnode.data.rows import BeingFetched
from swarmnode.envs.taskset import TaskSet
from swarmnode.errors import SwarmnodeError
from swarmnode.model.source import ModelSource, canonical_name, locate
from swarmnode.protocol.manifest import Manifest
from swarmnode.storage.blobs import BlobStore
from swarmnode.storage.checkpoints import Checkpoints
from swarmnode.storage.home import Home, Profile

if TYPE_CHECKING:
    from swarmnode.trainer.policy import ModelPolicy

_TEMPLATE_TOKENS, _CHARACTERS_PER_TOKEN = 64, 3


def resume_settings(settings: Settings, home: Home) -> tuple[Settings, str | None]:
    """Fill in what the home already knows, with its model's revision, and refuse what would not fit it."""
    profile = home.profile()
    if profile is None:
        return settings, None
    kept = {"model": profile.model, "tuning": profile.tuning, "lora_rank": profile.lora_rank}
    if profile.endpoint and not (settings.endpoint or settings.model):
        settings = settings.model_copy(update={"endpoint": profile.endpoint, "role": "contribute"})
    if profile.endpoint and settings.endpoint:
        same = settings.endpoint == profile.endpoint
        return settings.model_copy(
            update={"model": settings.model or (profile.model if same else None)}
        ), None
    if profile.endpoint or settings.endpoint:
        if Checkpoints(home.checkpoints).exist():
            raise SwarmnodeError(f"{home.path} belongs to {profile.model}. Give this node its own --home.")
        return settings, None
    asked = {name: getattr(settings, name) for name in kept.keys() & settings.model_fields_set}
    if "model" in asked:
        asked["model"] = canonical_name(asked["model"])
    changed = [name for name in kept if asked.get(name, kept[name]) != kept[name]]
    if changed and Checkpoints(home.checkpoints).exist():
        name = changed[0]
        raise SwarmnodeError(
            f"{home.path} holds training for {flag(name)} {kept[name]}, not {asked[name]}. "
            f"Leave {flag(name)} out to resume it, or give the new one its own --home."
        )
    return settings.model_copy(update=kept | asked), None if "model" in changed else profile.revision


def trained_profile(home: Home) -> Profile:
    profile = home.profile()
    if profile is None:
        raise SwarmnodeError(
            f"No node has trained in {home.path}. Check --home, or run `swarmnode join` first."
        )
    if profile.endpoint:
        raise SwarmnodeError(f"The node in {home.path} samples from a server, and has no model of its own.")
    return profile


def usable_tasks(manifest: Manifest, settings: Settings, store: BlobStore) -> TaskSet:
    """It has none to draw only while a task file is on its way."""
    tasks = TaskSet(manifest, settings.tasks, store)
    if not tasks.drawn and not any(isinstance(reason, BeingFetched) for reason in tasks.missing.values()):
        lacking = "; ".join(f"for {name}, {advice}" for name, advice in tasks.missing.items())
        raise SwarmnodeError(f"This node has none of the tasks to train on: {lacking}.")
    if settings.group_size > manifest.max_group_size:
        raise SwarmnodeError(
            f"This swarm takes groups of {manifest.max_group_size} at most. Lower --group-size."
        )
    return tasks


def load_policy(
    source: ModelSource | None,
    settings: Settings,
    manifest: Manifest,
    seed: int,
    say: Callable[[str], None],
    longest_question: int = 0,
) -> tuple[ModelSource, "ModelPolicy"]:
    """Plan, download, load. With no source, a model that suits the hardware is chosen.

    `longest_question` is in characters, because the tokenizer has not been fetched yet.
    """
    from swarmnode.model import hardware, plan
    from swarmnode.trainer.policy import ModelPolicy

    machine = hardware.detect(settings.device)
    max_new_tokens = settings.max_new_tokens or manifest.max_new_tokens
    settings = settings.model_copy(update={"max_new_tokens": max_new_tokens})
    lengths = plan.Lengths(
        max_new_tokens, max(256, _TEMPLATE_TOKENS + longest_question // _CHARACTERS_PER_TOKEN)
    )
    if source is None:
        source = locate(plan.suggest_model(machine, settings, lengths))
        say(f"Chose {source.name} for this hardware; --model picks another.")
    chosen = plan.make_plan(
        source.name, plan.read_shape(source.name, source.folder), machine, settings, lengths
    )
    say(f"Plan: {chosen.describe(settings)}.")
    folder = source.fetch(say)
    say(f"Loading {source.name}.")
    return source, ModelPolicy(source.name, folder, chosen, settings, seed)
