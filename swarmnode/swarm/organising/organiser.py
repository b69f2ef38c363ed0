"""Making a swarm, changing its rules, and inviting others to it."""

import logging
import secrets
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from swarmnode.config.models import TASK_RULES, SwarmSettings
from swarmnode.config.user_input import flag
from swarmnode.envs.catalog import entries_for
from swarmnode.envs.rewards.judge import forget_judge
from swarmnode.envs.task_rules import allow_judge
from swarmnode.errors import SwarmnodeError
from swarmnode.model.source import locate
from swarmnode.net.interfaces import expand, settle_ports
from swarmnode.protocol.address import Contact
from swarmnode.protocol.envelope import Envelope, unseal
from swarmnode.protocol.identity import peer_id_of, public_key_of
from swarmnode.protocol.invite import Invite
from swarmnode.protocol.manifest import MAX_MANIFEST_BYTES, Manifest, read_manifest, swarm_id
from swarmnode.storage.files import Damaged
from swarmnode.storage.home import Home
from swarmnode.storage.saved_config import Membership
from swarmnode.swarm.organising.file_flags import files_among, recall_file_flags, remember_file_flags
from swarmnode.swarm.organising.revisions import Revisions
from swarmnode.swarm.organising.rules import describe_answers, manifest_for
from swarmnode.swarm.organising.shared_model import closed_after_a_ban, shared_model_of
from swarmnode.swarm.reachability import for_an_invite, local_only_warning
from swarmnode.swarm.swarm_files import SwarmFiles

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class MembershipChanges:
    """Changes to the manifest's lists of banned peers, allowed peers, teachers and judges, as peer ids."""

    ban: Sequence[str] = ()
    unban: Sequence[str] = ()
    allow: Sequence[str] = ()
    disallow: Sequence[str] = ()
    allow_all: bool = False
    teacher: Sequence[str] = ()
    remove_teacher: Sequence[str] = ()
    judge_peer: Sequence[str] = ()
    remove_judge_peer: Sequence[str] = ()


def create_swarm(
    name: str,
    settings: SwarmSettings,
    rules: dict[str, object],
    private: bool,
    shared: tuple[str, int] | None = None,
) -> str:
    """Creates a swarm that this home organises, and returns its invite.

    `rules` are manifest fields. `shared` is the base model and the adapter's rank, for a team's one model.
    """
    home, source = Home(settings.home), locate(shared[0]) if shared else None
    if source and shared:
        rules, private = rules | {"shared_model": shared_model_of(source, shared[1])}, True
    with home.locked():
        membership = home.membership()
        if membership and (signed := _own_manifest(home, SwarmFiles(home, membership.invite))):
            raise SwarmnodeError(
                f"{home.path} organises the swarm {read_manifest(signed).name} already. Change it with "
                f"{home.command('update')}, or give the new one its own --home."
            )
        manifest = _build_manifest(
            {"name": name, "salt": secrets.token_bytes(16)} | rules | settings.rules(), settings, home
        )
        identity = home.identity()
        own = settings.announce or expand(settle_ports(settings.listen, home.last_status().addresses))
        invite = Invite(
            swarm=swarm_id(identity.public_key, manifest.salt),
            addresses=for_an_invite(Contact(identity.peer_id, tuple(own)).full_addresses(), ()),
            secret=secrets.token_bytes(32) if private else None,
        )
        files = SwarmFiles(home, invite.to_text())
        _sign(Revisions(home, files), manifest)
        files.save_invite()
        if source and source.revision is None:
            files.team.save_base_folder(source.name)
            log.info("The model is a folder, so members need a copy of it, and give that as --model.")
        if not settings.judge:  # any saved judge was chosen for another swarm
            forget_judge(home.store)
        home.save_membership(Membership(invite.to_text(), settings.listen, settings.announce))
    log.info("%s", describe_answers(manifest))
    log.info("Created the swarm %s. Keep %s safe: it alone can change the rules.", name, home.key_file)
    log.info("Nobody can join until %s runs, or `join` there.", home.command("seed"))
    if private:
        log.info("The swarm is private: whoever holds an invite can join.")
    if source:
        log.info("Members train one model. Each can read it and change it, so invite only those you trust.")
    if warning := local_only_warning(invite.addresses):
        log.warning("%s", warning)
    return invite.to_text()


def update_swarm(settings: SwarmSettings, rules: dict[str, object], changes: MembershipChanges) -> None:
    home = Home(settings.home)
    files = SwarmFiles(home, _membership(home).invite)
    revisions = Revisions(home, files)
    with revisions.changing():
        manifest = _update(revisions, _own_manifest(home, files), settings, rules, changes)
    for line in _summary_lines(manifest):
        log.info("%s", line)


def _update(
    revisions: Revisions,
    signed: Envelope | None,
    settings: SwarmSettings,
    rules: dict[str, object],
    changes: MembershipChanges,
) -> Manifest:
    home = Home(settings.home)
    if signed is None:
        raise SwarmnodeError(
            f"Only the organiser can change a swarm, and the key in {home.path} is not its organiser's. "
            "Use the home that created it, or `swarmnode key import`."
        )
    earlier = read_manifest(signed)
    lists = _updated_peer_lists(earlier, changes, signed.origin)
    for warning in _idle_changes(earlier, lists, changes, home):
        log.warning("%s", warning)
    fields = dict(earlier) | dict(
        closed_after_a_ban(earlier, lists, SwarmFiles(home, _membership(home).invite))
    )
    rules = rules | settings.rules()
    if any(rules.get(key, fields[key]) != fields[key] for key in ("answer_format", "thinking")):
        del fields["max_new_tokens"]  # so that a length is chosen to fit the new format
    manifest = _build_manifest(fields | rules, settings, home)
    if manifest != earlier:
        _warn_of_a_new_split(earlier, manifest)
        manifest = _sign(revisions, manifest, earlier)
        when = "now" if home.is_running() else f"once a node or seed runs in {home.path}"
        log.info("Signed the new rules. They spread %s.", when)
    return manifest


def current_invite(home: Home) -> str:
    files = SwarmFiles(home, _membership(home).invite)
    own = home.last_status().addresses
    known = [address for contact in files.member_state().contacts for address in contact.full_addresses()]
    # Once this node has run, its own addresses in the first invite may be out of date.
    first = [one for one in files.invite.addresses if not (own and one.endswith(home.identity().peer_id))]
    addresses = for_an_invite(own, [*known, *first])
    if warning := local_only_warning(addresses):
        log.warning("%s", warning)
    return files.invite.model_copy(update={"addresses": addresses}).to_text()


def _membership(home: Home) -> Membership:
    if membership := home.membership():
        return membership
    raise SwarmnodeError(
        f"{home.path} is in no swarm. Check --home, or run `swarmnode create` or `join` first."
    )


def _own_manifest(home: Home, files: SwarmFiles) -> Envelope | None:
    """The stored manifest if this home's key is the swarm's organiser, or else None."""
    signed = files.signed_manifest()
    if signed is None and files.stored_manifest() is not None:
        raise Damaged(
            f"The swarm's manifest in {home.swarm_folder(files.invite.swarm)} is damaged.",
            f"Restore it, or run {home.command('seed')} until a member has sent it again.",
        )
    envelope = unseal(signed, files.invite.swarm) if signed else None
    is_ours = envelope and envelope.sequence > 0 and envelope.origin == home.identity().public_key
    return envelope if is_ours else None


def _build_manifest(fields: dict[str, Any], settings: SwarmSettings, home: Home) -> Manifest:
    if settings.tasks or "tasks" not in fields:
        settings = recall_file_flags(settings, home, files := files_among(settings.tasks), "train")
        fields = fields | {"tasks": tuple(entries_for(settings.tasks or ["starter"], settings, home.store))}
        if files:
            remember_file_flags(settings, home)
    elif given := sorted(settings.model_fields_set & {"reward", "test_tasks", *TASK_RULES}):
        raise SwarmnodeError(f"{flag(given[0])} belongs to the tasks. Name those again with --tasks.")
    allow_judge(settings, home.store)
    try:
        base = manifest_for(fields["name"], fields["salt"], fields["tasks"], fields, home.store)
        return Manifest.model_validate(
            dict(base) | fields | {"max_completion_bytes": base.max_completion_bytes}
        )
    except ValidationError as error:
        problem = error.errors()[0]
        field = str(problem["loc"][0])
        if field == "name":
            raise SwarmnodeError("A swarm's name must be one line of 1 to 128 characters.") from None
        shown = (
            f"The list of {field} peers"
            if field in ("banned", "allowed", "teachers", "judges")
            else flag(field)
        )
        raise SwarmnodeError(f"{shown} is out of range: {problem['msg']}.") from None


def _updated_peer_lists(
    manifest: Manifest, changes: MembershipChanges, organiser: bytes
) -> dict[str, tuple[bytes, ...] | None]:
    def keys(peer_ids: Sequence[str]) -> set[bytes]:
        try:
            return {public_key_of(peer_id) for peer_id in peer_ids}
        except ValueError as error:
            raise SwarmnodeError(f"{', '.join(peer_ids)} is {error}") from None

    banned = (set(manifest.banned or ()) | keys(changes.ban)) - keys(changes.unban)
    allowed = (set(manifest.allowed or ()) | keys(changes.allow)) - keys(changes.disallow)
    teachers = (set(manifest.teachers or ()) | keys(changes.teacher)) - keys(changes.remove_teacher) - banned
    judges = (
        (set(manifest.judges or ()) | keys(changes.judge_peer)) - keys(changes.remove_judge_peer) - banned
    )
    has_allow_list = (manifest.allowed is not None or changes.allow) and not changes.allow_all
    if organiser in banned:
        raise SwarmnodeError(
            "That is the organiser's own peer id. With it banned, no new rules could spread."
        )
    if changes.disallow and not has_allow_list:
        raise SwarmnodeError("This swarm has no list of allowed peers. Use --ban.")
    return {
        "banned": tuple(sorted(banned)) or None,
        "allowed": tuple(sorted(allowed)) if has_allow_list else None,
        "teachers": tuple(sorted(teachers)) or None,
        "judges": tuple(sorted(judges)) or None,
    }


def _idle_changes(
    earlier: Manifest, lists: Mapping[str, tuple[bytes, ...] | None], changes: MembershipChanges, home: Home
) -> Iterator[str]:
    """Names each change that does nothing, and each peer that is still shut out after being let in."""
    removals = {
        "is not banned, so --unban": (changes.unban, earlier.banned),
        "is not on the allow list, so --disallow": (changes.disallow, earlier.allowed),
        "is not a teacher, so --remove-teacher": (changes.remove_teacher, earlier.teachers),
        "is not a judge, so --remove-judge-peer": (changes.remove_judge_peer, earlier.judges),
    }
    for problem, (peer_ids, listed) in removals.items():
        yield from (
            f"{id} {problem} does nothing." for id in peer_ids if public_key_of(id) not in (listed or ())
        )
    for peer_id in dict.fromkeys([*changes.unban, *changes.allow, *changes.teacher, *changes.judge_peer]):
        key, allowed = public_key_of(peer_id), lists["allowed"]
        if key in (lists["banned"] or ()):
            yield f"{peer_id} is still banned. {home.command(f'update --unban {peer_id}')} lifts the ban."
        elif allowed is not None and key not in (*allowed, home.identity().public_key):
            admit = home.command(f"update --allow {peer_id}")
            yield f"An allow list is in force, and {peer_id} is not on it. {admit} admits it."


def _warn_of_a_new_split(earlier: Manifest, manifest: Manifest) -> None:
    tests = {entry.id: entry.test for entry in earlier.tasks if entry.file}
    for entry in manifest.tasks:
        if tests.get(entry.id, entry.test) != entry.test:
            now = (
                "another test file" if entry.test else "no test file now, so a tenth of its rows is held out"
            )
            log.warning(
                "%s has %s. Each home leaves what it has trained on out of its checks.", entry.id, now
            )


def _sign(revisions: Revisions, manifest: Manifest, made_from: Manifest | None = None) -> Manifest:
    if len(manifest.encode()) > MAX_MANIFEST_BYTES:
        raise SwarmnodeError(
            f"The manifest would pass {MAX_MANIFEST_BYTES:,} bytes. Use fewer or smaller task files."
        )
    if shared := [entry.id for entry in manifest.tasks if entry.file]:
        log.info("Every member will be able to read the questions and answers of %s.", ", ".join(shared))
    return revisions.sign(manifest, made_from)


def _summary_lines(manifest: Manifest) -> list[str]:
    allowed = (
        "anyone with an invite" if manifest.allowed is None else ", ".join(map(peer_id_of, manifest.allowed))
    )
    return [
        f"Swarm: {manifest.name}",
        f"Tasks: {', '.join(entry.id for entry in manifest.tasks)}",
        *(
            [f"Shared model: {one.name or 'a folder'}, rank {one.rank}"]
            if (one := manifest.shared_model)
            else []
        ),
        f"Answers: {manifest.answer_format}, {manifest.max_new_tokens} tokens",
        *([f"Instruction: {manifest.instruction or 'none'}"] if manifest.instruction is not None else []),
        *([f"System prompt: {manifest.system_prompt}"] if manifest.system_prompt else []),
        f"Thinking: {'on' if manifest.thinking else 'off'}",
        f"Groups: up to {manifest.max_group_size} completions",
        f"Allowed: {allowed or 'only the organiser'}",
        f"Banned: {', '.join(map(peer_id_of, manifest.banned or ())) or 'nobody'}",
        f"Teachers: {', '.join(map(peer_id_of, manifest.teachers or ())) or 'nobody'}",
        *([f"Judges: {', '.join(map(peer_id_of, manifest.judges))}"] if manifest.judges else []),
    ]
