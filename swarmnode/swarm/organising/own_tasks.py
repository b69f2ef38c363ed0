"""Handles `--tasks` that the swarm lacks: task files, Python tasks and optional built-in tasks."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

from swarmnode.config.models import PROMPT_RULES, SwarmSettings
from swarmnode.config.user_input import flag
from swarmnode.envs.catalog import BUILT_IN, FAMILIES, entries_for, is_python, is_users_own, select
from swarmnode.envs.selection import parse_item
from swarmnode.envs.starter import BUILTIN_SWARMS
from swarmnode.envs.task_rules import differing_task_rules
from swarmnode.errors import SwarmnodeError
from swarmnode.protocol.envelope import MANIFEST, seal
from swarmnode.protocol.invite import Invite
from swarmnode.protocol.manifest import Manifest, TaskEntry, unlisted_swarm_id, unlisted_swarm_secret
from swarmnode.storage.blobs import BlobStore
from swarmnode.storage.home import Home
from swarmnode.storage.migrations.task_file import earlier_copy
from swarmnode.swarm.organising.consent import allow_code_and_judge
from swarmnode.swarm.organising.rules import describe_answers, manifest_for
from swarmnode.swarm.swarm_files import SwarmFiles

log = logging.getLogger(__name__)

SettingsT = TypeVar("SettingsT", bound=SwarmSettings)


def needs_new_tasks(selection: Sequence[str], manifest: Manifest) -> bool:
    """Whether `selection` names a task that the swarm lacks, and does not just pick among its tasks."""
    ids = {entry.id for entry in manifest.tasks}
    for item in selection:
        name = parse_item(item).name.lower()
        is_starter = name == "starter" or name in FAMILIES["starter"]
        is_optional = (name in BUILT_IN or name in FAMILIES) and not is_starter
        if (
            ids.isdisjoint(FAMILIES.get(name, [name]))
            and name not in ids
            and (is_users_own(item) or is_optional)
        ):
            return True
    return False


def still_offered(selection: Sequence[str], manifest: Manifest) -> tuple[str, ...]:
    """The items of a saved `--tasks` that the swarm still has. Warns about each item that was removed."""
    entries, kept = {entry.id: entry for entry in manifest.tasks}, []
    for item in selection:
        try:
            select([item], entries)
            kept.append(item)
        except SwarmnodeError:
            log.warning("The swarm no longer has %s, which this home was told to train on.", item)
    return tuple(kept)


def with_own_tasks(settings: SettingsT, home: Home) -> tuple[SettingsT, Callable[[Manifest], None]]:
    """Applies the user's own tasks and rules. Returns (new settings, a check to run on the manifest).

    If the swarm has no organiser, new tasks or rules move the node to an unlisted swarm made from them.
    Otherwise the user's files must be copies of the swarm's tasks, and the check raises if they are not.
    """
    files = SwarmFiles(home, str(settings.invite))
    manifest = files.manifest() or _rebuild_lost_manifest(settings, files, home)
    if manifest:
        is_built_in, has_new_tasks = not files.signed_manifest(), needs_new_tasks(settings.tasks, manifest)
        changes = _differing_rules(settings, manifest) and (is_built_in or settings.tasks)
        if (is_built_in or files.is_unlisted) and (has_new_tasks or changes):
            return _in_unlisted_swarm(settings, manifest, files, home), lambda _: None
    own = (
        list(filter(is_users_own, settings.tasks))
        if not manifest or needs_new_tasks(settings.tasks, manifest)
        else []
    )
    if own:
        home.make()
    allow_code_and_judge(settings, home)
    supplied = [entries_for([item], _settings_for_item(settings, item), home.store)[0] for item in own]
    narrowed = settings.model_copy(
        update={"tasks": tuple(item for item in settings.tasks if item not in own)}
    )
    return narrowed, partial(_require_match, supplied, settings, home.store)


def _settings_for_item(settings: SettingsT, item: str) -> SettingsT:
    for_files = {"reward": None, "rubric": None} if is_python(parse_item(item).name) else {}
    return settings.model_copy(update={"test_tasks": (), **for_files})


def _differing_rules(settings: SwarmSettings, manifest: Manifest) -> list[str]:
    differing = [name for name, value in settings.rules().items() if value != getattr(manifest, name)]
    return differing + differing_task_rules(settings, manifest.tasks)


def _in_unlisted_swarm(settings: SettingsT, last: Manifest, files: SwarmFiles, home: Home) -> SettingsT:
    manifest = _unlisted_manifest(settings, last, home)
    invite = files.invite if files.is_unlisted and manifest == last else _store_unlisted(manifest, home)
    log.info("%s", describe_answers(manifest))
    return settings.model_copy(update={"invite": invite.to_text(), "tasks": ()})


def _unlisted_manifest(settings: SwarmSettings, last: Manifest, home: Home) -> Manifest:
    home.make()
    entries = entries_for(settings.tasks or ["starter"], settings, home.store, earlier=last.tasks)
    kept: Sequence[str] = ()
    if tuple(entries) == last.tasks:
        kept = PROMPT_RULES
    elif last.answer_format == "reasoning":
        kept = ["answer_format"]
    rules = {key: getattr(last, key) for key in kept} | settings.rules()
    name = f"unlisted: {', '.join(entry.id for entry in entries)}"[:128]
    return manifest_for(name, bytes(16), entries, rules, home.store)


def _store_unlisted(manifest: Manifest, home: Home) -> Invite:
    payload = manifest.encode()
    invite = Invite(swarm=unlisted_swarm_id(payload), secret=unlisted_swarm_secret(payload))
    with home.locked():
        SwarmFiles(home, invite.to_text()).save_manifest(
            seal(home.identity(), invite.swarm, MANIFEST, 0, payload)
        )
    return invite


def _rebuild_lost_manifest(settings: SwarmSettings, files: SwarmFiles, home: Home) -> Manifest | None:
    """Rebuilds an unlisted swarm's lost manifest from the settings. The swarm's id, a hash, confirms it."""
    is_the_homes_own = home.swarm_folder(files.invite.swarm).exists() and not files.invite.addresses
    if not (is_the_homes_own and (settings.tasks or settings.rules())):
        return None
    for built_in in BUILTIN_SWARMS.values():
        with suppress(SwarmnodeError):  # then these tasks did not make the swarm
            manifest = _unlisted_manifest(settings, built_in, home)
            if unlisted_swarm_id(manifest.encode()) == files.invite.swarm:
                _store_unlisted(manifest, home)
                log.warning("The swarm's manifest was damaged or missing, and has been made again.")
                return manifest
    return None


def _require_match(
    supplied: Sequence[TaskEntry], settings: SwarmSettings, store: BlobStore, manifest: Manifest
) -> None:
    if differing := _differing_rules(settings, manifest):
        raise SwarmnodeError(f"The swarm {manifest.name} has its own rules. Leave {flag(differing[0])} out.")
    if settings.test_tasks and not any(entry.test for entry in manifest.tasks):
        raise SwarmnodeError(f"The swarm {manifest.name} has no test file. Leave --test-tasks out.")
    if settings.reward and not any(entry.reward for entry in manifest.tasks):
        raise SwarmnodeError(f"The swarm {manifest.name} has no reward functions. Leave --reward out.")
    for entry in supplied:
        if any(one.file == entry.file and (one.file or one.id == entry.id) for one in manifest.tasks):
            continue
        listed = [one.file for one in manifest.tasks if one.file]
        if not (entry.file and earlier_copy(entry.file, store, listed) in listed):
            raise SwarmnodeError(
                f"The swarm {manifest.name} does not have this {entry.id}. Its organiser can add it with "
                "`swarmnode update --tasks`, or `swarmnode join starter --tasks` trains on it separately."
            )
