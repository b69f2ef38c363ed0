"""Who is a member of a swarm. Gossip, the relay, the archive and every report ask here."""

from dataclasses import dataclass
from typing import Self

from swarmnode.protocol.identity import peer_id_of
from swarmnode.protocol.manifest import Manifest


@dataclass(frozen=True)
class Admission:
    """A manifest's ban list and allow list, as peer ids. The default admits everyone who has the invite."""

    banned: frozenset[str] = frozenset()
    allowed: frozenset[str] | None = None  # None if there is no allow list
    organiser: str | None = None

    @classmethod
    def of(cls, manifest: Manifest, organiser: bytes | None) -> Self:
        """`organiser` is the key that signed the manifest, and is added to any allow list."""
        banned = frozenset(map(peer_id_of, manifest.banned or ()))
        if organiser is None:
            return cls(banned)
        allowed = None if manifest.allowed is None else map(peer_id_of, (organiser, *manifest.allowed))
        return cls(banned, None if allowed is None else frozenset(allowed), peer_id_of(organiser))

    @property
    def allow_list_size(self) -> int | None:
        """How many peers the allow list admits beside the organiser, or None if there is no list."""
        return None if self.allowed is None else len(self.allowed - {self.organiser})

    def admits(self, peer_id: str) -> bool:
        return peer_id not in self.banned and (self.allowed is None or peer_id in self.allowed)
