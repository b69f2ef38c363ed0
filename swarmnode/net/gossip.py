"""Push-pull gossip: one exchange with one neighbour moves envelopes both ways.

We accept only envelopes that we asked for, and offer an envelope onward only after validating it.
A bad envelope is counted and dropped, and does not affect the others in its exchange.
"""

import random
from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import Protocol

import trio
from cachetools import LRUCache
from trio.abc import Stream

from swarmnode.net.callers import Callers
from swarmnode.net.envelope_store import MAX_AGE_SECONDS, EnvelopeStore, StoredEnvelope
from swarmnode.net.token_bucket import TokenBucket
from swarmnode.net.transport import receive_frame, send_frame
from swarmnode.protocol.archive import MAX_QUERY_BYTES, ArchivePage, ArchiveQuery
from swarmnode.protocol.codec import Reason, Rejected, pack
from swarmnode.protocol.envelope import (
    GROUP,
    MANIFEST,
    ROLLOUT_KINDS,
    STATUS,
    SUCCESS,
    Envelope,
    ItemId,
    unseal,
)
from swarmnode.protocol.frames import (
    ENVELOPE_BYTES_PER_TURN,
    MAX_HELLO_BYTES,
    MAX_TURN_BYTES,
    MAX_WANTS,
    VERSION_NOTICE,
    GossipFrame,
    Hello,
    Offer,
    membership_proof,
)
from swarmnode.protocol.identity import Identity, peer_id_of
from swarmnode.protocol.invite import Invite
from swarmnode.protocol.manifest import CHUNK_BYTES
from swarmnode.protocol.replay import ReplayWindow

# Status records fetched, capped so that a node's cost does not grow with the swarm. A hub fetches more.
STATUSES_PER_SECOND = 1.0
_HELLO_SECONDS = 6.0
_REMEMBERED_PROOFS = 4096
_WANTED_GROUPS, _WANTED_STATUSES, _OFFERED_STATUSES = 16, 15, 32
_STATUSES_WITH_BOTH_KINDS = 14  # 64 offers - 24 groups - 24 successes - the manifest - our own status


class Validator(Protocol):
    """Decides which peers and envelopes to accept. Gossip itself knows nothing of tasks or trust."""

    def admit_neighbour(self, peer_id: str) -> None:
        """Raises Rejected if this node must not talk to the peer."""

    def blame(self, peer_id: str, reason: Reason) -> None:
        """Reports a fault of this neighbour's own, such as forwarding an envelope with a bad signature."""

    def wants(self, offer: Offer, neighbour: str, beside: Sequence[Offer]) -> bool:
        """Whether to ask for `offer`. `beside` holds the same-kind offers already chosen in this exchange."""

    async def validate(self, envelope: Envelope, data: bytes, neighbour: str, age: int) -> Offer:
        """Checks an envelope, and returns the offer to make for it to other peers. Raises Rejected."""

    def is_missed(self, revision: int) -> bool:
        """Whether to fetch this older manifest, because its changes were never merged into ours."""

    def chunk(self, digest: bytes) -> bytes:
        """The file chunk with this hash, or b"" if we lack it."""

    def page(self, query: ArchiveQuery) -> ArchivePage | None:
        """The page of our archive that answers `query`, or None if the archive cannot answer yet."""


class Gossip:
    def __init__(
        self,
        identity: Identity,
        invite: Invite,
        seen: ReplayWindow,
        validator: Validator,
        rng: random.Random,
        hub: bool,
    ) -> None:
        self.room: Counter[str] = Counter()  # how many more groups and successes to fetch
        self.background: trio.Nursery | None = None  # validates rollouts, so that no exchange waits
        self.callers = Callers(4096 if hub else 256)
        self.given = 0  # how many times peers have fetched one of our own groups or successes
        self.invited = LRUCache[str, None](_REMEMBERED_PROOFS)  # peers that have proved they hold the invite
        self.rejected: Counter[str] = Counter()
        self.store = EnvelopeStore(identity.public_key, rng, 512 if hub else 64)
        self.validator = validator
        self._identity, self._invite, self._seen, self._rng = identity, invite, seen, rng
        self._statuses = TokenBucket(500, 2000) if hub else TokenBucket(STATUSES_PER_SECOND, 16)
        self._hub, self._validating = hub, Counter[str]()

    async def call(self, peer_id: str, stream: Stream) -> None:
        await self._send_hello(peer_id, stream)
        offered = self._offers_for(await self._receive_hello(peer_id, stream))
        their_offers = (await _receive_turn(stream)).offers
        wanted, revision = self._choose_wants(their_offers, peer_id), self.store.revision
        await _send_turn(stream, offers=offered, wants=wanted)
        turn = await _receive_turn(stream)
        await self._receive_envelopes(turn.envelopes, wanted, peer_id, revision)
        await _send_turn(stream, envelopes=self._envelopes_to_send(offered, turn.wants, wanted))

    async def answer(self, peer_id: str, stream: Stream) -> None:
        try:
            hello = await self._receive_hello(peer_id, stream)
        except Rejected as rejection:
            if rejection.reason is Reason.UNSUPPORTED_VERSION:
                # Send our version, so that the node on the older release can tell its user to upgrade.
                await send_frame(stream, VERSION_NOTICE)
            raise
        await self._send_hello(peer_id, stream)
        if hello.chunk:
            await send_frame(stream, self.validator.chunk(hello.chunk))
            return
        if hello.archive:
            query = ArchiveQuery.decode(await receive_frame(stream, MAX_QUERY_BYTES), MAX_QUERY_BYTES)
            page = self.validator.page(query) if query.revision == self.store.revision else None
            await send_frame(stream, page.encode() if page else b"")
            return
        offered = self._offers_for(hello)
        await _send_turn(stream, offers=offered)
        turn = await _receive_turn(stream)
        wanted, revision = self._choose_wants(turn.offers, peer_id), self.store.revision
        await _send_turn(stream, wants=wanted, envelopes=self._envelopes_to_send(offered, turn.wants, wanted))
        await self._receive_envelopes((await _receive_turn(stream)).envelopes, wanted, peer_id, revision)

    async def ask_for_chunk(self, peer_id: str, stream: Stream, digest: bytes) -> bytes:
        await self._send_hello(peer_id, stream, digest)
        await self._receive_hello(peer_id, stream)
        return await receive_frame(stream, CHUNK_BYTES)

    async def ask_for_page(self, peer_id: str, stream: Stream, query: ArchiveQuery) -> ArchivePage | None:
        """None if the peer's manifest revision differs from ours, or the peer is still loading its tasks."""
        await self._send_hello(peer_id, stream, archive=True)
        await self._receive_hello(peer_id, stream)
        await send_frame(stream, query.encode())
        data = await receive_frame(stream, MAX_TURN_BYTES)
        return ArchivePage.decode(data, MAX_TURN_BYTES) if data else None

    def unseal(self, data: bytes, neighbour: str) -> Envelope:
        try:
            return unseal(data, self._invite.swarm)
        except Rejected as rejection:
            self.validator.blame(neighbour, rejection.reason)
            raise

    async def _send_hello(
        self, peer_id: str, stream: Stream, chunk: bytes | None = None, archive: bool | None = None
    ) -> None:
        proof = membership_proof(self._invite.secret, self._invite.swarm, self._identity.peer_id, peer_id)
        statuses = (
            _OFFERED_STATUSES if self._hub else min(8, 4 * int(self._statuses.left(trio.current_time())))
        )
        hello = Hello(
            room=self._free_room(GROUP),
            successes=self._free_room(SUCCESS) or None,
            proof=proof,
            statuses=max(0, statuses),
            chunk=chunk,
            archive=archive,
        )
        await send_frame(stream, hello.encode())

    async def _receive_hello(self, peer_id: str, stream: Stream) -> Hello:
        proof = membership_proof(self._invite.secret, self._invite.swarm, peer_id, self._identity.peer_id)
        with trio.fail_after(_HELLO_SECONDS):
            hello = Hello.read(await receive_frame(stream, MAX_HELLO_BYTES), proof)
        self.invited[peer_id] = None
        return hello

    def _free_room(self, kind: str) -> int:
        return max(0, self.room[kind] - self._validating[kind])

    def _offers_for(self, hello: Hello) -> list[StoredEnvelope]:
        statuses = 8 if hello.statuses is None else min(hello.statuses, _OFFERED_STATUSES)
        kinds = [kind for kind, room in ((GROUP, hello.room), (SUCCESS, hello.successes)) if room]
        if len(kinds) > 1:
            statuses = min(statuses, _STATUSES_WITH_BOTH_KINDS)
        return self.store.to_offer(kinds, statuses, trio.current_time())

    def _choose_wants(self, offers: Sequence[Offer], neighbour: str) -> dict[int, Offer]:
        """The offers to ask for, by their position in `offers`."""
        statuses = min(_WANTED_STATUSES, self._statuses.left(trio.current_time()))
        quota = {MANIFEST: 1, STATUS: int(statuses)}
        if next((offer.sequence for offer in offers if offer.kind == MANIFEST), None) == self.store.revision:
            # Fetch rollouts only under the same manifest: other rules would make honest rewards look false.
            quota |= {kind: min(_WANTED_GROUPS, self._free_room(kind)) for kind in ROLLOUT_KINDS}
        chosen: dict[str, list[Offer]] = {kind: [] for kind in quota}
        positions = [position for position, offer in enumerate(offers) if quota.get(offer.kind, 0) > 0]
        self._rng.shuffle(positions)
        wanted: dict[int, Offer] = {}
        for position in positions:
            offer = offers[position]
            beside = chosen[offer.kind]
            if (
                len(beside) < quota[offer.kind]
                and len(wanted) < MAX_WANTS
                and offer.age < MAX_AGE_SECONDS[offer.kind]
                and not self._is_known(offer.id)
                and not self._is_from_a_flooder(offer)
                and self.validator.wants(offer, neighbour, beside)
            ):
                beside.append(offer)
                wanted[position] = offer
        self._statuses.spend(len(chosen[STATUS]), trio.current_time())
        return wanted

    def _is_from_a_flooder(self, offer: Offer) -> bool:
        """A blocked peer's groups are refused from every neighbour, or they would still fill our batches."""
        return offer.kind in ROLLOUT_KINDS and self.callers.is_flooding(
            peer_id_of(offer.origin), trio.current_time()
        )

    def _is_known(self, item: ItemId) -> bool:
        if item.kind == MANIFEST:
            if item.sequence == self.store.revision:  # the usual case; returning here avoids a disk read
                return True
            return self.store.supersedes(item) and not self.validator.is_missed(item.sequence)
        if item.origin == self._identity.public_key:
            # A status record that is newer than ours reveals a second node that uses our key.
            return item.kind != STATUS or item.sequence <= self.store.own_status_sequence
        return self._seen.has_seen(item.origin, item.sequence) or (
            item.kind == STATUS and self.store.supersedes(item)
        )

    async def _receive_envelopes(
        self, envelopes: Sequence[bytes], wanted: dict[int, Offer], neighbour: str, revision: int | None
    ) -> None:
        """`revision` is the revision of our manifest at the time when we asked for the envelopes."""
        ages = {offer.id: offer.age for offer in wanted.values()}
        for data in envelopes:
            try:
                envelope = self._unseal_requested(data, ages, neighbour)
            except Rejected as rejection:
                self.rejected[rejection.reason.value] += 1
                continue
            validate = partial(self._validate, envelope, data, neighbour, ages.pop(envelope.id), revision)
            if self._is_known(envelope.id):
                continue  # another neighbour delivered it first
            if envelope.kind != MANIFEST:
                self._seen.add(envelope.origin, envelope.sequence)
            self._validating[envelope.kind] += 1
            if envelope.kind in ROLLOUT_KINDS and self.background:
                self.background.start_soon(validate)
            else:
                await validate()

    async def _validate(
        self, envelope: Envelope, data: bytes, neighbour: str, age: int, revision: int | None
    ) -> None:
        try:
            if envelope.kind in ROLLOUT_KINDS and revision != self.store.revision:
                raise Rejected(Reason.OTHER_RULES)
            offer = await self.validator.validate(envelope, data, neighbour, age)
        except Rejected as rejection:
            self.rejected[rejection.reason.value] += 1
        else:
            self.store.put(offer, data, trio.current_time())
            self.room -= Counter([envelope.kind])
        finally:
            self._validating[envelope.kind] -= 1

    def _unseal_requested(self, data: bytes, asked_for: dict[ItemId, int], neighbour: str) -> Envelope:
        envelope = self.unseal(data, neighbour)
        if envelope.id not in asked_for:
            reason = Reason.REPLAYED if self._is_known(envelope.id) else Reason.UNSOLICITED
            self.validator.blame(neighbour, reason)
            raise Rejected(reason)
        return envelope

    def _envelopes_to_send(
        self, offered: Sequence[StoredEnvelope], wants: Sequence[int], wanted: dict[int, Offer]
    ) -> list[bytes]:
        """The envelopes that the peer `wants`, as far as they fit in one turn. `wanted` is our request."""
        if any(position >= len(offered) for position in wants):
            raise Rejected(Reason.MALFORMED)
        items = [offered[position] for position in dict.fromkeys(wants)]
        # Withhold our manifest if we are about to merge an older revision into it, or have replaced it.
        is_merging = any(
            offer.kind == MANIFEST and self.store.supersedes(offer.id) for offer in wanted.values()
        )
        items = [
            item
            for item in items
            if item.offer.kind != MANIFEST or (item.offer.sequence == self.store.revision and not is_merging)
        ]
        sizes = accumulate(len(item.data) for item in items)
        items = [item for item, size in zip(items, sizes, strict=True) if size <= ENVELOPE_BYTES_PER_TURN]
        own = self._identity.public_key
        for item in items:
            if item.offer.kind in ROLLOUT_KINDS and item.offer.origin == own:
                self.given += 1
                self.store.note_handed_over(item)
        return [item.data for item in items]


async def _send_turn(
    stream: Stream,
    offers: Sequence[StoredEnvelope] = (),
    wants: dict[int, Offer] | None = None,
    envelopes: Sequence[bytes] = (),
) -> None:
    now = trio.current_time()
    turn = {
        "offers": [item.wire_offer_at(now) for item in offers],
        "wants": list(wants or ()),
        "envelopes": envelopes,
    }
    await send_frame(stream, pack(turn))


async def _receive_turn(stream: Stream) -> GossipFrame:
    return GossipFrame.decode(await receive_frame(stream, MAX_TURN_BYTES), MAX_TURN_BYTES)
