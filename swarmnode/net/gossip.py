"""Push-pull gossip: one exchange with one neighbour moves envelopes both ways.

An envelope is taken only if we asked for it, and is offered onward only after `verify` has passed
it. A bad one is counted and dropped, and those beside it are unaffected.
"""

import random
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import accumulate

import trio
from trio.abc import Stream

from swarmnode.net.shelf import MAX_AGE_SECONDS, Item, Shelf
from swarmnode.net.transport import receive_frame, send_frame
from swarmnode.protocol.codec import Reason, Rejected
from swarmnode.protocol.envelope import GROUP, MANIFEST, STATUS, Envelope, ItemId, unseal
from swarmnode.protocol.frames import MAX_HELLO_BYTES, MAX_TURN_BYTES, Hello, Offer, Turn, membership_proof
from swarmnode.protocol.identity import Identity
from swarmnode.protocol.invite import Invite
from swarmnode.protocol.replay import ReplayWindow

_WANTS = {MANIFEST: 1, STATUS: 8, GROUP: 16}
_ENVELOPE_BYTES_PER_TURN = MAX_TURN_BYTES - 16 * 1024


class Gossip:
    def __init__(
        self,
        identity: Identity,
        invite: Invite,
        seen: ReplayWindow,
        verify: Callable[[Envelope, bytes], Offer],
        is_useful: Callable[[Offer], bool],
        rng: random.Random,
    ) -> None:
        """`verify` raises Rejected, or returns how the envelope is to be offered onward."""
        self.room = 0  # how many more groups to fetch
        self.rejected: Counter[str] = Counter()
        self.shelf = Shelf(identity.public_key, rng)
        self._identity, self._invite, self._seen, self._rng = identity, invite, seen, rng
        self._verify, self._is_useful = verify, is_useful

    async def call(self, peer_id: str, stream: Stream) -> None:
        await self._greet(peer_id, stream)
        shown = await self._hear_greeting(peer_id, stream)
        wanted = self._choose((await _hear(stream)).offers)
        await _say(stream, offers=shown, wants=wanted)
        turn = await _hear(stream)
        await _say(stream, envelopes=_hand_over(shown, turn.wants))
        self._take(turn.envelopes, wanted)

    async def answer(self, peer_id: str, stream: Stream) -> None:
        shown = await self._hear_greeting(peer_id, stream)
        await self._greet(peer_id, stream)
        await _say(stream, offers=shown)
        turn = await _hear(stream)
        wanted = self._choose(turn.offers)
        await _say(stream, wants=wanted, envelopes=_hand_over(shown, turn.wants))
        self._take((await _hear(stream)).envelopes, wanted)

    async def _greet(self, peer_id: str, stream: Stream) -> None:
        proof = membership_proof(self._invite.secret, self._invite.swarm, self._identity.peer_id, peer_id)
        await send_frame(stream, Hello(swarm=self._invite.swarm, room=self.room, proof=proof).encode())

    async def _hear_greeting(self, peer_id: str, stream: Stream) -> list[Item]:
        """Returns what to offer this peer."""
        proof = membership_proof(self._invite.secret, self._invite.swarm, peer_id, self._identity.peer_id)
        hello = Hello.read(await receive_frame(stream, MAX_HELLO_BYTES), self._invite.swarm, proof)
        return self.shelf.display(hello.room > 0, trio.current_time())

    def _choose(self, offers: Sequence[Offer]) -> dict[int, Offer]:
        quota = _WANTS | {GROUP: min(_WANTS[GROUP], self.room)}
        wanted = {}
        for place, offer in self._rng.sample(list(enumerate(offers)), len(offers)):
            if (
                quota.get(offer.kind)
                and offer.age < MAX_AGE_SECONDS[offer.kind]
                and not self._is_known(offer.id)
                and self._is_useful(offer)
            ):
                quota[offer.kind] -= 1
                wanted[place] = offer
        return wanted

    def _is_known(self, item: ItemId) -> bool:
        if item.kind == MANIFEST:
            return self.shelf.supersedes(item)
        return (
            item.origin == self._identity.public_key
            or self._seen.has_seen(item.origin, item.sequence)
            or (item.kind == STATUS and self.shelf.supersedes(item))
        )

    def _take(self, envelopes: Sequence[bytes], wanted: dict[int, Offer]) -> None:
        ages = {offer.id: offer.age for offer in wanted.values()}
        for data in envelopes:
            try:
                envelope = unseal(data, self._invite.swarm)
                if envelope.id not in ages:
                    raise Rejected(Reason.REPLAYED if self._is_known(envelope.id) else Reason.UNSOLICITED)
                age = ages.pop(envelope.id)
                if self._is_known(envelope.id):
                    continue  # another neighbour delivered it first
                if envelope.kind != MANIFEST:
                    self._seen.add(envelope.origin, envelope.sequence)
                offer = self._verify(envelope, data)
            except Rejected as rejection:
                self.rejected[rejection.reason.value] += 1
                continue
            self.shelf.put(offer.model_copy(update={"age": age}), data, trio.current_time())
            if envelope.kind == GROUP:
                self.room = max(0, self.room - 1)


def _hand_over(shown: Sequence[Item], wants: Sequence[int]) -> list[bytes]:
    """What does not fit in one turn can be asked for again."""
    if any(place >= len(shown) for place in wants):
        raise Rejected(Reason.MALFORMED)
    envelopes = [shown[place].data for place in dict.fromkeys(wants)]
    sizes = accumulate(map(len, envelopes))
    return [data for data, size in zip(envelopes, sizes, strict=True) if size <= _ENVELOPE_BYTES_PER_TURN]


async def _say(
    stream: Stream,
    offers: Sequence[Item] = (),
    wants: dict[int, Offer] | None = None,
    envelopes: Sequence[bytes] = (),
) -> None:
    turn = Turn(
        offers=tuple(item.offer for item in offers), wants=tuple(wants or ()), envelopes=tuple(envelopes)
    )
    await send_frame(stream, turn.encode())


async def _hear(stream: Stream) -> Turn:
    return Turn.decode(await receive_frame(stream, MAX_TURN_BYTES), MAX_TURN_BYTES)
