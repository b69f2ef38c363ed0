"""Decides whether a node trains its swarm's shared model, and with which settings."""

import logging

from swarmnode.config.settings import Settings
from swarmnode.config.user_input import flag
from swarmnode.errors import SwarmnodeError
from swarmnode.model.source import ModelSource, locate
from swarmnode.node.startup.resume import last_swarm
from swarmnode.protocol.manifest import Manifest, SharedModel
from swarmnode.storage.checkpoints import Checkpoints
from swarmnode.storage.home import Home
from swarmnode.swarm.swarm_files import SwarmFiles

log = logging.getLogger(__name__)

_TEXT_ONLY = "or add --no-share-weights to take part through text alone"


def may_hold_weights(settings: Settings, manifest: Manifest) -> SharedModel | None:
    """The swarm's shared model, unless this node or seed is not to have it."""
    shared = manifest.shared_model
    if not (shared and settings.share_weights and settings.role != "contribute"):
        return None
    if shared.version > SharedModel.model_fields["version"].default:
        raise SwarmnodeError("This team shares weights in a newer way.", f"Upgrade swarmnode, {_TEXT_ONLY}.")
    if settings.host != "daemon":
        log.warning(
            "Sharing weights needs --transport daemon, on Linux or macOS. This node shares only text."
        )
        return None
    return shared


def team_settings(
    settings: Settings, manifest: Manifest, source: ModelSource | None
) -> tuple[Settings, ModelSource] | None:
    """The settings and base model for training with the team. None if this node shares only text."""
    home = Home(settings.home)
    files = SwarmFiles(home, str(settings.invite))
    has_trained = Checkpoints(home.checkpoints).exist()
    if has_trained and files.team.state_file.exists() and not settings.share_weights:
        raise SwarmnodeError(
            f"{home.path} holds the team's model.", "Add --share-weights, or train apart in another --home."
        )
    if not (shared := may_hold_weights(settings, manifest)):
        return None
    if source is None and not (shared.name or files.team.base_folder()):
        raise SwarmnodeError("This team's model is a folder.", f"Give your copy as --model, {_TEXT_ONLY}.")
    if shared.name and (source is None or source.name.casefold() == shared.name.casefold()):
        source = locate(shared.name, shared.revision)
    else:
        source = source or locate(str(files.team.base_folder()))
        if not (shared.fingerprint and source.fingerprint() == shared.fingerprint.hex()):
            theirs = shared.name or "another"
            log.warning("The team's model is %s, so with %s this node shares only text.", theirs, source.name)
            return None
    # What a home has learned elsewhere must not reach the team, and the team's weights must not replace it.
    was_here = last_swarm(home) == files.invite.swarm
    if has_trained and not (was_here and files.team.state_file.exists()):
        raise SwarmnodeError(
            f"{home.path} holds training of its own, which the team's model would replace.",
            f"Give the team its own --home, {_TEXT_ONLY}.",
        )
    needed = {"model": source.name, "tuning": "lora", "lora_rank": shared.rank, "from_adapter": None}
    for name in ("tuning", "lora_rank", "from_adapter"):
        if name in settings.model_fields_set and getattr(settings, name) != needed[name]:
            raise SwarmnodeError(
                f"A team's members all train the same adapter, of rank {shared.rank}.",
                f"Leave {flag(name)} out, {_TEXT_ONLY}.",
            )
    if settings.device == "all" or "," in settings.device:
        raise SwarmnodeError(
            "A member of a team trains on one device.",
            "Run a node for each, with its own --home and --device.",
        )
    if source.revision is None:
        files.team.save_base_folder(source.name)
    log.info(
        "This swarm trains one model. This node will send its adapter's weights to the other members, and "
        "trust theirs. With --no-share-weights it would share only its replies."
    )
    return settings.model_copy(update=needed), source
