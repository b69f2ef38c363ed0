"""A manifest in an envelope of a later version: who is told to upgrade, and who cannot be made to stop."""

import random

import pytest
import trio

from swarmnode.envs.starter import BUILTIN_SWARMS
from swarmnode.net.libp2p_hosts.opening import open_host
from swarmnode.net.transport import HostOptions
from swarmnode.protocol.codec import pack
from swarmnode.protocol.envelope import MANIFEST, ItemId, signed_bytes, unseal
from swarmnode.protocol.identity import Identity
from swarmnode.protocol.manifest import is_the_swarms_own, unlisted_swarm_id
from swarmnode.storage.home import Home
from swarmnode.swarm.member import Member
from swarmnode.swarm.swarm_files import SwarmFiles
from swarmnode.swarm.validator import Hooks, offer_of
from tests.support.models import PUPIL_TASKS
from tests.support.processes import read_metrics, run, succeed


def manifest_envelope(identity, swarm, sequence, payload, version):
    item = ItemId(MANIFEST, identity.public_key, sequence)
    signature = identity.sign(signed_bytes(swarm, item, payload, version))
    fields = {"version": version, "swarm": swarm, "payload": payload, "signature": signature}
    return pack(item._asdict() | fields)


@pytest.mark.parametrize("version", [1, 2])
def test_a_stranger_cannot_tell_an_unlisted_swarm_to_upgrade(version):
    swarm = unlisted_swarm_id(payload := BUILTIN_SWARMS["starter"].encode())
    envelope = unseal(manifest_envelope(Identity(bytes(32)), swarm, 0, payload, version), swarm)
    assert is_the_swarms_own(envelope) == (version == 1)


def test_a_running_node_and_a_newcomer_both_say_upgrade(tmp_path, pupil, start_node):
    home = Home(tmp_path / "club")
    invite = succeed("create", "club", "--home", home.path, "--tasks", PUPIL_TASKS).strip()
    files, identity = SwarmFiles(home, invite), home.identity()
    swarm = files.invite.swarm
    later = manifest_envelope(identity, swarm, 2**40, pack({"salt": files.manifest().salt}), version=2)

    def as_users(publish):
        node = start_node("member", invite, "--model", pupil)
        node.wait_for(lambda: read_metrics(node.home))
        assert "Upgrade" not in node.output()
        trio.from_thread.run_sync(publish)
        node.wait_for_output("Upgrade swarmnode")
        node.wait_for(lambda: "Upgrade swarmnode" in (node.status()["trouble"] or ""))
        node.process.kill()  # or it would hand the newcomer the old rules
        return run("join", invite, "--home", tmp_path / "new", "--model", pupil)

    async def organise():
        listen = [files.invite.addresses[0].partition("/p2p/")[0]]
        async with (
            open_host("daemon", HostOptions(home.key_file, listen)) as host,
            trio.open_nursery() as nursery,
        ):
            member = Member(identity, files.invite, host, files.member_state(), random.Random(0), Hooks())
            member.follow_signed(files.stored_manifest())
            nursery.start_soon(member.run)
            offer = offer_of(unseal(later, swarm).id)
            newcomer = await trio.to_thread.run_sync(
                as_users, lambda: member.gossip.store.put(offer, later, 0)
            )
            nursery.cancel_scope.cancel()
        return newcomer

    newcomer = trio.run(organise)
    assert newcomer.returncode == 1 and "Upgrade swarmnode" in newcomer.stderr
