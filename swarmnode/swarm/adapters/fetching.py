"""Downloads members' published adapters, and keeps each member's newest complete adapter."""

import logging
from collections.abc import Callable
from pathlib import Path

from swarmnode.config.models import NetworkSettings
from swarmnode.errors import SwarmnodeError
from swarmnode.model.adapter_source import AdapterSource
from swarmnode.progress import working
from swarmnode.protocol.adapter import ADAPTER, MAX_CARD_BYTES, AdapterCard
from swarmnode.protocol.codec import Rejected, unpack
from swarmnode.protocol.envelope import unseal
from swarmnode.protocol.identity import peer_id_of
from swarmnode.protocol.manifest import CHUNK_BYTES, MAX_RANK, MAX_TASK_FILE_BYTES
from swarmnode.storage.files import write_atomically
from swarmnode.storage.home import Home
from swarmnode.storage.records import KnownMember
from swarmnode.swarm.adapters.downloads import PATIENCE_SECONDS, Downloads
from swarmnode.swarm.adapters.publisher import has_adapter, sign_newest_adapter
from swarmnode.swarm.swarm_files import SwarmFiles

log = logging.getLogger(__name__)

_CHOOSE_ANOTHER = "Choose another member's adapter."


class FetchedAdapters:
    """To fetch, the home's network process must be running."""

    def __init__(self, settings: NetworkSettings, check_for_stop: Callable[[], None] = lambda: None) -> None:
        self._home = Home(settings.home)
        files = self._files = SwarmFiles(self._home, str(settings.invite))
        self._store, self._swarm, self._check_for_stop = files.adapters, files.invite.swarm, check_for_stop
        self._patience = PATIENCE_SECONDS + 2 * CHUNK_BYTES / (settings.max_bandwidth or float("inf"))

    def signed_card(self, peer_id: str) -> bytes | None:
        """The signed card of this member's stored adapter, or None if none is stored."""
        path = self._card_file(peer_id)
        return path.read_bytes() if path.exists() else None

    def is_own(self, member: KnownMember) -> bool:
        """Whether `member` is this home and has an adapter, which then needs no publishing or network."""
        has_one = has_adapter(self._home) or self._files.team.best_file.exists()
        return has_one and member.peer_id == self._home.identity().peer_id

    def newest_card(self, member: KnownMember) -> bytes:
        """Downloads the signed card that the member's status names, or else returns the stored card."""
        if self.is_own(member):
            return sign_newest_adapter(self._home, self._files, self._store)[0]
        stored, name = self.signed_card(member.peer_id), member.name or member.peer_id
        if member.adapter and member.online:
            digest = bytes.fromhex(member.adapter)
            if not self._download(member, (digest,)):
                signed = self._store.piece(digest).read_bytes()
                self._store.piece(digest).unlink()
                return signed
        if stored:
            log.info("%s offers no adapter now, so the one fetched earlier is used.", name)
            return stored
        if not member.adapter:
            raise SwarmnodeError(f"{name} has published no adapter.", "Its owner can use `join --publish`.")
        raise SwarmnodeError(f"{name} cannot be reached.", "Its owner can run `swarmnode seed --publish`.")

    def describe(self, member: KnownMember, signed: bytes) -> AdapterSource:
        """The adapter that a signed card describes. The weights may not be downloaded yet."""
        card = self._verified_card(member, signed)
        return AdapterSource(
            _title(member),
            self._store.path(card.file),
            card.rank,
            2 * card.rank,
            card.model,
            card.revision,
            card.base.hex() if card.base else None,
            card.round,
        )

    def fetch(self, member: KnownMember, signed: bytes) -> AdapterSource:
        """Downloads and checks an adapter's weights. An interrupted download resumes where it stopped."""
        file = self._verified_card(member, signed).file
        if not self._store.has(file):
            if missing := self._download(member, file.chunks):
                raise SwarmnodeError(
                    f"{_title(member)} stopped arriving, with {missing} of {len(file.chunks)} chunks left.",
                    "Run the same command again to resume the download.",
                )
            if not self._store.assemble(file):
                raise SwarmnodeError(
                    f"{_title(member)} is damaged: its chunks do not add up to its hash.",
                    "Fetch it again, or choose another member's.",
                )
        adapter = self.describe(member, signed)
        try:
            adapter.check_file()
            write_atomically(self._card_file(member.peer_id), signed)
        finally:
            self._remove_replaced()
        return adapter

    def _download(self, member: KnownMember, chunks: tuple[bytes, ...]) -> int:
        """Returns how many of the chunks did not arrive."""
        with working(f"Fetching from {member.name or member.peer_id}", len(chunks), "MiB") as work:

            def on_wait(arrived: int) -> None:
                self._check_for_stop()
                if arrived != work.done:
                    work.update(arrived)

            return Downloads(self._store).wait_for(member.peer_id, chunks, self._patience, on_wait)

    def _verified_card(self, member: KnownMember, signed: bytes) -> AdapterCard:
        cause = "has a damaged card"
        try:
            envelope = unseal(signed, self._swarm)
            if envelope.kind != ADAPTER or peer_id_of(envelope.origin) != member.peer_id:
                raise SwarmnodeError(f"{_title(member)} is signed by someone else.", _CHOOSE_ANOTHER)
            match unpack(envelope.payload, MAX_CARD_BYTES):
                case {"file": {"size": int(size)}} if size > MAX_TASK_FILE_BYTES:
                    cause = f"is too large: {size >> 20} MiB, where the limit is {MAX_TASK_FILE_BYTES >> 20}"
                case {"rank": int(rank)} if rank > MAX_RANK:
                    cause = f"is too large: its rank is {rank}, where the limit is {MAX_RANK}"
            return AdapterCard.decode(envelope.payload, MAX_CARD_BYTES)
        except Rejected as rejection:
            raise SwarmnodeError(f"{_title(member)} {cause}.", _CHOOSE_ANOTHER) from rejection

    def _card_file(self, peer_id: str) -> Path:
        return self._store.folder / f"{peer_id}.card"

    def _remove_replaced(self) -> None:
        kept = set()
        for path in self._store.folder.glob("*.card"):
            try:
                card = self._verified_card(KnownMember(peer_id=path.stem), path.read_bytes())
                kept.add(self._store.path(card.file))
            except SwarmnodeError:
                path.unlink()
        for path in set(self._store.folder.glob("[0-9a-f]" * 64)) - kept:
            path.unlink()


def _title(member: KnownMember) -> str:
    return f"The adapter of {member.name or member.peer_id}"


def admitted_member(home: Home, invite: str, given: str) -> KnownMember | None:
    """Like `find_member`, but raises if the current manifest bans the member or does not allow it."""
    files = SwarmFiles(home, invite)
    member = find_member(files.members(), given)
    if member is None and find_member(home.members(files.invite.swarm), given):
        raise SwarmnodeError(
            f"The organiser has shut {given} out of the swarm, so its adapter is not used.", _CHOOSE_ANOTHER
        )
    return member


def find_member(members: list[KnownMember], given: str) -> KnownMember | None:
    """The member with this peer id or name, or None. Raises if several members have the name."""
    found = [one for one in members if one.peer_id == given]
    found = found or [one for one in members if (one.name or "").casefold() == given.casefold()]
    if len(found) > 1:
        raise SwarmnodeError(
            f"{len(found)} members are called {given}.",
            f"Give a peer id: {', '.join(one.peer_id for one in found[:4])}.",
        )
    return found[0] if found else None
