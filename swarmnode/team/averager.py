"""A weighted mean over a team, by hivemind's `DecentralizedAverager`, with weights sent as fp16.

The averager runs inside this process's event loop, and is handed each group. Its own matchmaking is not used:
that needs a DHT which any peer can write to, clocks that agree within 3 seconds, and 2 seconds an exchange.

hivemind would average without a member whose weights do not arrive. Such a mean would lack steps that the
ledger credits, and would scale up the others' changes. So here the exchange fails, and no step is lost.
"""

import asyncio
import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import torch
from hivemind.averaging import DecentralizedAverager
from hivemind.averaging.allreduce import AllReduceRunner, AveragingMode
from hivemind.averaging.group_info import GroupInfo
from hivemind.averaging.matchmaking import MatchmakingException
from hivemind.compression import Float16Compression
from hivemind.p2p import PeerID
from hivemind.proto.averaging_pb2 import AveragingData

from swarmnode.protocol.team import ExchangePlan
from swarmnode.team.streams import TeamHost

if TYPE_CHECKING:
    from swarmnode.types import Vector

NAMESPACE = "swarmnode-1"  # of hivemind's libp2p protocols
_PART_BYTES = 2**19
_SILENCE_SECONDS = 8.0  # a member that sends no part for this long is left out; a reducer gets twice as long
_SLOWEST_BYTES_A_SECOND = 50_000


class _AllOrNothing(AllReduceRunner):  # type: ignore[misc]
    """An all-reduce whose result has NaNs, on every member, if it lacks weights that the plan counts on."""

    def __init__(self, plan: ExchangePlan, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._plan = plan
        self.missing = set[str]()  # the members whose part of this reducer's slice did not arrive whole

    async def _ban_sender(self, peer_id: PeerID) -> None:
        reducer, sender = self.tensor_part_reducer, self.sender_peer_ids.index(peer_id)
        if reducer.num_parts_received[sender] < reducer.num_parts and not reducer.finished.is_set():
            self.missing.add(str(peer_id))
            if self._plan.seat_of(str(peer_id)).weight:
                reducer.accumulator.fill_(math.nan)
        await super()._ban_sender(peer_id)


class TeamAverager(DecentralizedAverager):  # type: ignore[misc]
    def __init__(self, host: TeamHost) -> None:
        super().__init__(
            [torch.zeros(1)],  # it would move the real weights into shared memory, which containers ration
            SimpleNamespace(peer_id=host.peer_id),
            start=False,
            prefix=NAMESPACE,
            client_mode=False,
            allow_state_sharing=False,
            compression=Float16Compression(),
            next_chunk_timeout=_SILENCE_SECONDS,
        )
        self._p2p = host
        self.missing = set[str]()  # the members whose weights did not reach this one in the last all-reduce
        self._averaged_tensors: tuple[torch.Tensor, ...] = ()
        self._pending_groups_registered, self._state_updated = asyncio.Event(), asyncio.Event()

    async def listen(self) -> None:
        """Serves the all-reduce alone, and not hivemind's calls to join a group or to download its state."""
        name = self._get_handle_name(self.prefix, "rpc_aggregate_part")
        await self._p2p.add_protobuf_handler(
            name, self.rpc_aggregate_part, AveragingData, stream_input=True, stream_output=True
        )

    async def average(self, plan: ExchangePlan, weights: "Vector") -> bool:
        """Replaces `weights` by the mean. Returns False if a part of the mean did not arrive.

        The mean has NaNs if a member's contribution did not arrive.
        """
        self.missing = set()
        self._averaged_tensors, self.total_size = (torch.from_numpy(weights),), len(weights)
        modes = [AveragingMode.NODE if seat.is_reducer else AveragingMode.CLIENT for seat in plan.seats]
        gathered = [self.serializer.dumps([None, mode.value, self.serializer.dumps(None)]) for mode in modes]
        peers = tuple(PeerID.from_base58(seat.peer_id) for seat in plan.seats)
        group, own = GroupInfo(plan.state, peers, tuple(gathered)), plan.seat_of(self._p2p.own_id)
        try:
            with self._register_allreduce_group(group):
                self._p2p.partners = frozenset(seat.peer_id for seat in plan.seats)
                async with asyncio.timeout(60 + plan.bytes_sent(own) / _SLOWEST_BYTES_A_SECOND):
                    await self._aggregate_with_group(group, plan=plan, **self.allreduce_kwargs)
                return not self._running_groups[plan.state].result().tensor_part_container.failed_size
        except (MatchmakingException, TimeoutError):
            return False
        finally:
            self._p2p.partners, self._averaged_tensors = frozenset(), ()

    async def _run_allreduce_inplace_(
        self, tensors: Sequence[torch.Tensor], group: GroupInfo, plan: ExchangePlan, **arguments: Any
    ) -> None:
        """hivemind calls this once it has divided the weights among the reducers."""
        # Parts are never split, so they must be small enough for every reducer to get one.
        slice_size = math.ceil(plan.size / sum(seat.is_reducer for seat in plan.seats))
        runner = _AllOrNothing(
            plan,
            p2p=self._p2p,
            servicer_type=type(self),
            prefix=self.prefix,
            tensors=tensors,
            group_id=group.group_id,
            ordered_peer_ids=group.peer_ids,
            weight=plan.seat_of(self._p2p.own_id).weight,
            **arguments | {"part_size_bytes": min(_PART_BYTES, 2 * slice_size)},
        )
        self.missing = runner.missing
        self._running_groups[group.group_id].set_result(runner)
        async for change in runner:
            tensors[0].add_(change)
