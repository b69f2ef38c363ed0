"""A banned member learns of its ban, and gains nothing else by it."""

import pytest
import trio

from swarmnode.net.memory import MemoryNetwork
from swarmnode.protocol.envelope import unseal
from swarmnode.protocol.manifest import read_manifest
from swarmnode.swarm.ban_notices import REPEAT_SECONDS
from tests.support.swarms import OWN_SWARM, Peer, in_virtual_time, own_group, signed_manifest


@pytest.mark.parametrize("has_allow_list", [False, True])
def test_it_gets_the_manifest_unless_that_is_secret_and_no_group_passes_either_way(has_allow_list):
    async def scenario(nursery):
        network = MemoryNetwork()
        member = Peer(network, 1, swarm=OWN_SWARM)
        outcast = Peer(network, 2, [member], swarm=OWN_SWARM)
        allowed = (member.identity.public_key,) if has_allow_list else None
        ban = signed_manifest(2, banned=(outcast.identity.public_key,), allowed=allowed)
        for peer, data in ((member, ban), (outcast, signed_manifest(1))):
            peer.member.follow_signed(data)
            nursery.start_soon(peer.member.run)
        for number in range(int(REPEAT_SECONDS / 4)):
            for peer in (member, outcast):
                peer.member.share(own_group(number, peer.member.validator.manifest))
            await trio.sleep(10)
        assert outcast.manifests == [ban] * (not has_allow_list)
        assert outcast.member.is_banned != has_allow_list and not member.member.is_banned
        assert not (member.groups or outcast.groups or member.alive() or outcast.alive())

        lifted = signed_manifest(3)
        member.member.follow_signed(lifted)
        await trio.sleep(30)
        member.member.share(own_group(99, read_manifest(unseal(lifted, OWN_SWARM))))
        await trio.sleep(10)
        assert not outcast.member.is_banned and outcast.groups

    in_virtual_time(scenario)
