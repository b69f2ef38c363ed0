"""The verified envelopes that a node holds and offers to its peers.

When the store is full, the origin with the most groups loses its oldest. Origins take turns in the offers.
Both rules keep a fast origin from crowding out a slow one. Successes are treated like groups.
"""

import math
import random
from collections import deque
from collections.abc import Callable, Sequence
from itertools import chain, zip_longest
from typing import NamedTuple

from cachetools import FIFOCache

from swarmnode.protocol.envelope import GROUP, MANIFEST, ROLLOUT_KINDS, STATUS, SUCCESS, ItemId
from swarmnode.protocol.frames import Offer

MAX_AGE_SECONDS = {GROUP: 1800, SUCCESS: 1800, STATUS: 180, MANIFEST: math.inf}
_OFFERED_GROUPS, _OWN_GROUPS = 24, 24


class StoredEnvelope(NamedTuple):
    offer: Offer
    wire_offer: dict[str, object]  # `offer` as a map, built once because every exchange sends it
    data: bytes
    created: float  # on the local clock

    def wire_offer_at(self, now: float) -> dict[str, object]:
        return self.wire_offer | {"age": 0 if self.offer.kind == MANIFEST else round(now - self.created)}


class EnvelopeStore:
    def __init__(self, owner: bytes, rng: random.Random, capacity: int = 64) -> None:
        """Holds up to `capacity` each of other nodes' groups, successes and status records."""
        self._owner, self._rng, self._capacity = owner, rng, capacity
        self._manifest: StoredEnvelope | None = None
        self._own_status: StoredEnvelope | None = None
        self._statuses = FIFOCache[bytes, StoredEnvelope](capacity)
        self.forget_rollouts()

    def put(self, offer: Offer, data: bytes, now: float) -> None:
        wire_offer = {key: value for key, value in vars(offer).items() if value is not None}
        item = StoredEnvelope(offer, wire_offer, data, now - offer.age)
        if offer.kind == MANIFEST:
            self._manifest = item
        elif offer.origin == self._owner and offer.kind == STATUS:
            self._own_status = item
        elif offer.origin == self._owner:
            self._rollouts[offer.kind].own.append(item)
        elif offer.kind == STATUS:
            self._statuses.pop(offer.origin, None)  # so that iteration goes from oldest to newest
            self._statuses[offer.origin] = item
        else:
            self._rollouts[offer.kind].put(offer.origin, item)

    @property
    def revision(self) -> int | None:
        """The manifest's revision, or None in a built-in swarm."""
        return self._manifest.offer.sequence if self._manifest else None

    @property
    def own_status_sequence(self) -> float:
        """The sequence number of our newest status record, or infinity if we have made none."""
        return self._own_status.offer.sequence if self._own_status else math.inf

    def supersedes(self, item: ItemId) -> bool:
        """Whether we hold this manifest or status record, or a later one that replaces it."""
        held = self._manifest if item.kind == MANIFEST else self._statuses.get(item.origin)
        return held is not None and held.offer.sequence >= item.sequence

    def to_offer(self, kinds: Sequence[str], statuses: int, now: float) -> list[StoredEnvelope]:
        """What to offer a peer: the manifest, our status, some other statuses, and the newest of `kinds`."""
        others = self._rng.sample(list(self._statuses.values()), min(statuses, len(self._statuses)))
        chosen = [item for item in (self._manifest, self._own_status) if item]
        chosen += [item for item in others if now - item.created < MAX_AGE_SECONDS[STATUS]]
        return chosen + [item for kind in kinds for item in self._rollouts[kind].newest(now)]

    def note_handed_over(self, item: StoredEnvelope) -> None:
        """Records that a peer has fetched one of our own groups or successes."""
        self._rollouts[item.offer.kind].fetched.append(item.offer.sequence)

    def unfetched(self, kind: str, since: float) -> int:
        """How many of our own groups or successes, made after `since`, no peer has fetched yet."""
        held = self._rollouts[kind]
        return sum(item.created > since and item.offer.sequence not in held.fetched for item in held.own)

    def forget_origins(self, unwanted: Callable[[bytes], bool]) -> None:
        for origin in list(filter(unwanted, self._statuses)):
            del self._statuses[origin]
        for held in self._rollouts.values():
            held.by_origin = {
                origin: items for origin, items in held.by_origin.items() if not unwanted(origin)
            }

    def forget_rollouts(self) -> None:
        self._rollouts = {kind: _Rollouts(self._capacity) for kind in ROLLOUT_KINDS}


class _Rollouts:
    """The stored envelopes of one kind: either groups or successes."""

    def __init__(self, capacity: int) -> None:
        self.own: deque[StoredEnvelope] = deque(maxlen=_OWN_GROUPS)
        self.fetched: deque[int] = deque(maxlen=16 * _OWN_GROUPS)  # sequence numbers, one for each fetch
        self.by_origin: dict[bytes, list[StoredEnvelope]] = {}  # least recently heard origin first
        self._capacity = capacity

    def put(self, origin: bytes, item: StoredEnvelope) -> None:
        held = self.by_origin
        held[origin] = [*held.pop(origin, ())[-_OFFERED_GROUPS:], item]
        if sum(map(len, held.values())) > self._capacity:
            largest_origin = max(held, key=lambda origin: len(held[origin]))
            del held[largest_origin][0]
            if not held[largest_origin]:
                del held[largest_origin]

    def newest(self, now: float) -> list[StoredEnvelope]:
        origins = [self.own, *reversed(self.by_origin.values())][:_OFFERED_GROUPS]
        round_robin = chain.from_iterable(zip_longest(*map(reversed, origins)))
        fresh = [item for item in round_robin if item and now - item.created < MAX_AGE_SECONDS[GROUP]]
        return fresh[:_OFFERED_GROUPS][::-1]
