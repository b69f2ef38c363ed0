"""Asks a test's own team member for weights in every way that it serves, and prints what came back.

python -m tests.support.team_caller KEY_FILE INVITE ADDRESS
"""

import asyncio
import json
import os
import sys
from contextlib import suppress

from hivemind.p2p import P2P, PeerID
from hivemind.proto.averaging_pb2 import AveragingData, DownloadData, DownloadRequest
from hivemind.utils.multiaddr import Multiaddr

from swarmnode.protocol.invite import Invite
from swarmnode.protocol.membership import Admission
from swarmnode.protocol.team import BEST_MODEL_PROTOCOL, ROLL_CALL_PROTOCOL, Greeting, TeamCheck
from swarmnode.team.averager import NAMESPACE, TeamAverager
from swarmnode.team.streams import STREAM_ERRORS, Stream, TeamHost


async def loopback_daemon(key_file=None):
    """A daemon that knows no other peer, and looks for none."""
    return await P2P.create(identity_path=key_file, nat_port_map=False, auto_nat=False, tls=False)


def control_socket(daemon):
    return daemon.daemon_listen_maddr["unix"]


async def connect(daemon, address):
    place, peer_id = address.split("/p2p/")
    await daemon._client.connect(PeerID.from_base58(peer_id), [Multiaddr(place)])
    return peer_id


async def main(key_file, invite, address):
    daemon, got = await loopback_daemon(key_file), []
    host = await TeamHost.attach(control_socket(daemon), Invite.from_text(invite), Admission())
    peer_id = await connect(daemon, address)
    peer = PeerID.from_base58(peer_id)

    async def greeted(protocol):
        """Unlike a member, it does not mind a wrong proof in the answer."""
        stream = Stream(peer_id, *(await host.call_binary_stream_handler(peer, protocol))[1:])
        await host.greet(stream)
        await stream.receive(Greeting)
        return stream

    with suppress(*STREAM_ERRORS):
        (await greeted(ROLL_CALL_PROTOCOL)).close()
        got.append("roll call")
    with suppress(*STREAM_ERRORS):
        stream = await greeted(BEST_MODEL_PROTOCOL)
        await stream.receive(TeamCheck)
        got += ["best model"] if await stream.receive_bytes(10**9) else []
    for name, request, reply in (
        ("rpc_aggregate_part", AveragingData(), AveragingData),
        ("rpc_download_state", DownloadRequest(), DownloadData),
    ):
        with suppress(*STREAM_ERRORS):
            protocol = TeamAverager._get_handle_name(NAMESPACE, name)
            got += [name async for _ in await host.iterate_protobuf_handler(peer, protocol, request, reply)]
    print(json.dumps(got), flush=True)
    await daemon.shutdown()
    os._exit(0)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
