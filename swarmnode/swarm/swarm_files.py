"""What a node stores about one swarm: the manifest, known peers, and sequence numbers used and seen.

The swarm's folder, swarms/ID in the home, holds:

- invite.json: the invite, kept when the home moves to another swarm.
- manifest.msgpack: the signed manifest. parents/ has the manifests that the last 32 revisions signed here
  replaced.
- peers.json: known addresses, the highest sequence number seen from each origin, and reputations.
- sequence.json: the sequence numbers reserved for this node's messages.
- archive.sqlite: the archive, whose `user_version` is 1.
- adapters/ and published/: fetched adapters with their signed cards, and those that this node offered.
- team-best.safetensors and team-state.safetensors: a team's best model and newest weights, which --max-disk
  does not count. Each header has a JSON record under `swarmnode`, and a `swarmnode_format` of 1.
- team-base.path and team-exchange.tmp: where a local base model is, and the weights of the exchange under
  way.
"""

import logging
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from filelock import BaseFileLock, FileLock

from swarmnode.envs.starter import BUILTIN_SWARMS
from swarmnode.errors import SwarmnodeError
from swarmnode.protocol.address import parse_peer
from swarmnode.protocol.codec import Rejected
from swarmnode.protocol.envelope import Envelope, unseal
from swarmnode.protocol.invite import PREFIX, Invite
from swarmnode.protocol.manifest import (
    Manifest,
    TaskFile,
    builtin_swarm_id,
    read_manifest,
    unlisted_swarm_id,
    unlisted_swarm_secret,
)
from swarmnode.protocol.membership import Admission
from swarmnode.protocol.replay import ReplayWindow
from swarmnode.protocol.rules import swarm_rules
from swarmnode.storage.blobs import BlobStore
from swarmnode.storage.files import Damaged, read_record, write_atomically, write_record
from swarmnode.storage.home import Home
from swarmnode.storage.records import KnownMember, Leaderboard
from swarmnode.storage.team import TeamFiles
from swarmnode.swarm.member import MemberState
from swarmnode.swarm.reputation import Reputation

log = logging.getLogger(__name__)

DEFAULT_SWARM = "starter"
_SEQUENCE_BLOCK = 4096


class SwarmFiles:
    def __init__(self, home: Home, invite_text: str) -> None:
        """`invite_text` may be a built-in swarm's name. Nothing is written until something is saved."""
        self._builtin = BUILTIN_SWARMS.get(invite_text.lower())
        try:
            self.invite = (
                Invite(swarm=builtin_swarm_id(self._builtin.name))
                if self._builtin
                else Invite.from_text(invite_text)
            )
        except ValueError as error:
            hint = "" if PREFIX in invite_text.lower() else f", or name one of {', '.join(BUILTIN_SWARMS)}"
            raise SwarmnodeError(f"Cannot join: {error.args[0]};", f"{error.args[1]}{hint}.") from None
        for name, manifest in BUILTIN_SWARMS.items():
            if builtin_swarm_id(name) == self.invite.swarm:
                self._builtin = manifest
        self._folder = home.swarm_folder(self.invite.swarm)
        self._home, self._store = home, home.store
        self.archive_file = self._folder / "archive.sqlite"
        self.adapters = BlobStore(self._folder / "adapters")
        self.team = TeamFiles(self._folder)
        envelope = self._envelope()
        self.is_unlisted = bool(envelope and unlisted_swarm_id(envelope.payload) == self.invite.swarm)
        if envelope and self.is_unlisted:
            self.invite = self.invite.model_copy(update={"secret": unlisted_swarm_secret(envelope.payload)})

    def stored_manifest(self) -> bytes | None:
        """The manifest file's bytes, unverified. `signed_manifest` returns them only if they verify."""
        try:
            return (self._folder / "manifest.msgpack").read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def signed_manifest(self) -> bytes | None:
        try:
            data = self.stored_manifest()
            read_manifest(unseal(data or b"", self.invite.swarm))
        except Rejected:
            return None  # any member can supply it again
        return data

    def save_invite(self) -> None:
        """Stores the invite, so that the home keeps this swarm's secret after moving to another swarm."""
        write_record(self._writable("invite.json"), {"invite": self.invite.to_text()})

    def manifest(self) -> Manifest | None:
        return read_manifest(envelope) if (envelope := self._envelope()) else self._builtin

    def admission(self) -> Admission:
        """Who is a member, by the manifest that is stored now."""
        envelope = self._envelope()
        return Admission.of(read_manifest(envelope), envelope.origin) if envelope else Admission()

    def members(self) -> list[KnownMember]:
        """The members that the home has heard of, and that the current manifest admits."""
        admission = self.admission()
        return [one for one in self._home.members(self.invite.swarm) if admission.admits(one.peer_id)]

    def leaderboard(self) -> Leaderboard:
        """The last leaderboard, with only admitted members. Empty if the tasks' rules have changed since."""
        board = self._home.leaderboard(self.invite.swarm)
        manifest, admission = self.manifest(), self.admission()
        if manifest and board.rules not in (None, swarm_rules(manifest)):
            return Leaderboard(swarm_id=board.swarm_id)
        board.entries = [one for one in board.entries if not one.peer_id or admission.admits(one.peer_id)]
        return board

    @cached_property
    def manifest_lock(self) -> BaseFileLock:
        """Hold this from reading to replacing the manifest, which commands and the network process write."""
        return FileLock(self._writable("manifest.lock"))

    def save_if_newer(self, data: bytes) -> None:
        """Stores a peer's manifest, unless a command has meanwhile signed a newer revision here."""
        with self.manifest_lock:
            stored = self._envelope()
            if stored is None or stored.sequence <= unseal(data, self.invite.swarm).sequence:
                self.save_manifest(data)

    def save_manifest(self, data: bytes) -> None:
        """Stores a manifest, and removes the previous manifest's task files that no stored manifest names."""
        earlier = self.manifest()
        write_atomically(self._writable("manifest.msgpack"), data)
        for file in (file for entry in (earlier.tasks if earlier else ()) for file in entry.files):
            if not self.is_needed(file):
                with suppress(OSError):  # Windows keeps a file that the trainer has mapped
                    self._store.path(file).unlink()

    def is_needed(self, file: TaskFile) -> bool:
        """Whether the stored manifest of any of the home's swarms names this task file."""
        manifests = self._folder.parent.glob("*/manifest.msgpack")
        return any(file.sha256 in path.read_bytes() for path in manifests)

    def member_state(self) -> MemberState:
        try:
            record = read_record(self._folder / "peers.json") or {"addresses": [], "seen": {}}
            seen = ReplayWindow({bytes.fromhex(key): int(number) for key, number in record["seen"].items()})
            contacts = [parse_peer(address) for address in record["addresses"]]
            reputation = Reputation(record.get("reputation"))
            return MemberState(self.sequence_numbers(), seen, reputation, contacts, self.sequence_numbers)
        except (Damaged, ValueError, KeyError, TypeError, AttributeError):
            log.warning("The list of known peers is damaged, and will be rebuilt.")
            return MemberState(self.sequence_numbers(), count_from=self.sequence_numbers)

    def save_member_state(self, state: MemberState) -> None:
        record = {
            "addresses": [address for contact in state.contacts for address in contact.full_addresses()],
            "seen": {origin.hex(): number for origin, number in state.seen.highest().items()},
            "reputation": state.reputation.record,
        }
        write_record(self._writable("peers.json"), record, durable=False)

    def sequence_numbers(self, least: int = 0) -> Iterator[int]:
        """Sequence numbers for our envelopes, which keep rising across restarts and kills.

        Each block of numbers is reserved on disk before use. Numbers start no lower than the Unix time in
        milliseconds, in case the key has moved to a new home. A wrong clock does no harm.
        """
        path = self._writable("sequence.json")
        start = max(least, time.time_ns() // 10**6)
        with suppress(Damaged):
            start = max(start, (read_record(path) or {}).get("reserved", 0))
        while True:
            with suppress(OSError):  # on a full disk, the clock alone keeps them rising
                write_record(path, {"reserved": start + _SEQUENCE_BLOCK})
            yield from range(start, start + _SEQUENCE_BLOCK)
            start += _SEQUENCE_BLOCK

    def _envelope(self) -> Envelope | None:
        return unseal(data, self.invite.swarm) if (data := self.signed_manifest()) else None

    def _writable(self, name: str) -> Path:
        self._folder.mkdir(parents=True, exist_ok=True)
        return self._folder / name
