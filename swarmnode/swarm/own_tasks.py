"""`--tasks` that name files, Python tasks or others that a built-in swarm lacks."""

import logging
from collections.abc import Sequence
from typing import TypeVar

from swarmnode.config.models import SwarmSettings
from swarmnode.envs.catalog import FAMILIES, compose, entries_for, is_own
from swarmnode.envs.dice import Dice
from swarmnode.envs.selection import parse_item
from swarmnode.envs.taskset import TaskSet
from swarmnode.protocol.envelope import MANIFEST, seal
from swarmnode.protocol.invite import Invite
from swarmnode.protocol.manifest import FormatName, Manifest, TaskEntry, unlisted_swarm_id
from swarmnode.storage.blobs import BlobStore
from swarmnode.storage.home import Home
from swarmnode.swarm.swarm_files import SwarmFiles

log = logging.getLogger(__name__)

_SPARE_TOKENS = 4
Chosen = TypeVar("Chosen", bound=SwarmSettings)


def goes_beyond(selection: Sequence[str], manifest: Manifest) -> bool:
    """Whether it names tasks to bring in, rather than some of this swarm's."""
    ids, gym = {entry.id for entry in manifest.tasks}, FAMILIES["gym"].keys()
    for item in selection:
        name = parse_item(item).name.lower()
        if name not in ids and (is_own(item) or name in gym or (name == "gym" and not gym & ids)):
            return True
    return False


def manifest_for(
    name: str,
    salt: bytes,
    entries: Sequence[TaskEntry],
    style: FormatName,
    tokens: int | None,
    store: BlobStore,
) -> Manifest:
    """Without a limit on tokens, it gets one that lets the tasks' answers be written out."""
    manifest = compose(name, salt, entries, style, tokens)
    own = [entry.id for entry in entries if entry.file or entry.package]
    if tokens is None and own and (tasks := TaskSet(manifest, own, store)).drawn:
        longest = max(len(question.answer.encode()) for question in tasks.draw(Dice("answers"), 200))
        needed = min(longest + _SPARE_TOKENS, 4096)  # digits are a token each
        return compose(name, salt, entries, style, max(manifest.max_new_tokens, needed))
    return manifest


def with_own_tasks(settings: Chosen, home: Home) -> tuple[Chosen, list[TaskEntry]]:
    """In an organiser's swarm they supply what it names, and are returned. Otherwise they make a swarm."""
    files = SwarmFiles(home, str(settings.invite))
    manifest = files.manifest()
    if not (goes_beyond(settings.tasks, manifest) if manifest else any(map(is_own, settings.tasks))):
        return settings, []
    home.make()
    is_fixed = manifest and (
        not files.signed_manifest() or unlisted_swarm_id(manifest.encode()) == files.invite.swarm
    )
    if not (manifest and is_fixed):
        narrowing = tuple(item for item in settings.tasks if not is_own(item))
        supplied = entries_for(list(filter(is_own, settings.tasks)), settings, home.store)
        return settings.model_copy(update={"tasks": narrowing}), supplied
    entries = entries_for(settings.tasks, settings, home.store)
    name = f"unlisted: {', '.join(entry.id for entry in entries)}"[:128]
    payload = manifest_for(name, bytes(16), entries, manifest.answer_format, None, home.store).encode()
    invite = Invite(swarm=unlisted_swarm_id(payload))
    with home.locked():
        SwarmFiles(home, invite.to_text()).save_manifest(
            seal(home.identity(), invite.swarm, MANIFEST, 0, payload)
        )
    log.info("These tasks make a swarm of their own, with every node that names the same ones.")
    return settings.model_copy(update={"invite": invite.to_text(), "tasks": ()}), []
