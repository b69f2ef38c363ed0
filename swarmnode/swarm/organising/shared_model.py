"""The rules of a swarm whose members train one model together."""

import logging
import re
from collections.abc import Mapping

from swarmnode.errors import SwarmnodeError
from swarmnode.model.source import ModelSource
from swarmnode.protocol.identity import public_key_of
from swarmnode.protocol.manifest import HUB_NAME, Manifest, SharedModel
from swarmnode.swarm.swarm_files import SwarmFiles

log = logging.getLogger(__name__)

PeerLists = Mapping[str, tuple[bytes, ...] | None]


def shared_model_of(source: ModelSource, rank: int) -> SharedModel:
    """A folder is named only by its fingerprint, because its path could reveal the user's name."""
    if source.revision is None:
        return SharedModel(fingerprint=bytes.fromhex(source.fingerprint()), rank=rank)
    if not re.fullmatch(HUB_NAME, source.name):
        raise SwarmnodeError(f"{source.name} is not a plain hub name.", "Give the model as OWNER/NAME.")
    return SharedModel(name=source.name, revision=source.revision, rank=rank)


def closed_after_a_ban(earlier: Manifest, lists: PeerLists, files: SwarmFiles) -> PeerLists:
    """A banned peer still holds the invite, and could come back with a new key. So a ban closes a team."""
    banned = set(lists["banned"] or ())
    if not (earlier.shared_model and earlier.allowed is None and banned - set(earlier.banned or ())):
        return lists
    members = [one for one in files.members() if public_key_of(one.peer_id) not in banned]
    log.info(
        "So that a banned peer cannot come back with a new key, the invite alone now admits nobody. "
        "These members stay: %s. --disallow PEER removes one, and --allow PEER admits a newcomer.",
        ", ".join(f"{one.name} ({one.peer_id})" for one in members) or "none",
    )
    allowed = {public_key_of(one.peer_id) for one in members} | set(lists["allowed"] or ())
    return {**lists, "allowed": tuple(sorted(allowed))}
