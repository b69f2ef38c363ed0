"""Every cell of the table in docs/security.md, with real nodes and peers that try to get all they can."""

import hashlib
from contextlib import suppress

import pytest
import trio

from swarmnode.net.relay.messages import (
    HOP_PROTOCOL,
    Hop,
    HopMessage,
    RelayStatus,
    receive_message,
    send_message,
)
from swarmnode.net.transport import Unreachable, receive_frame, send_frame
from swarmnode.protocol.address import parse_peer
from swarmnode.protocol.archive import ArchivePage, ArchiveQuery
from swarmnode.protocol.envelope import Envelope
from swarmnode.protocol.frames import MAX_TURN_BYTES, GossipFrame, Hello, membership_proof
from swarmnode.protocol.identity import Identity
from swarmnode.protocol.invite import Invite
from swarmnode.storage.home import Home
from swarmnode.swarm.swarm_files import SwarmFiles
from tests.support.hosts import new_host
from tests.support.lab import LOOPBACK, ROOT
from tests.support.processes import succeed
from tests.swarm.organising.test_own_tasks import months

COLUMN_OF_KIND = {"manifest": "Rules", "group": "Rollouts", "status": "Status records"}


def documented():
    """For each swarm and peer, the columns that say yes."""
    section = (
        (ROOT / "docs/security.md").read_text().partition("## What a peer gets")[2].partition("\n## ")[0]
    )
    header, _, *rows = (
        line.strip("| ").split(" | ") for line in section.splitlines() if line.startswith("|")
    )
    assert {cell for row in rows for cell in row[2:]} == {"yes", "no"}
    return {
        (swarm, peer): {column for column, cell in zip(header[2:], cells, strict=True) if cell == "yes"}
        for swarm, peer, *cells in rows
    }


class Node:
    """A real node that offers everything, and what a peer would have to know to ask for each thing."""

    def __init__(self, process):
        self.process, self.home = process, Home(process.home)
        self.contact = parse_peer(process.address())
        self.files = SwarmFiles(self.home, self.home.membership().invite)
        process.wait_for(self.card_hash)

    def card_hash(self):
        own = (
            one for one in self.home.members(self.files.invite.swarm) if one.peer_id == self.contact.peer_id
        )
        return next((bytes.fromhex(one.adapter) for one in own if one.adapter), None)

    def revision(self):
        return Envelope.decode(self.files.signed_manifest(), 10**6).sequence


class Visitor:
    def __init__(self, node, host, invite):
        self.node, self.host, self.received = node, host, b""
        self.hello = Hello(
            proof=membership_proof(invite.secret, invite.swarm, host.peer_id, node.contact.peer_id), room=8
        )

    async def receive(self, stream):
        self.received += (frame := await receive_frame(stream, MAX_TURN_BYTES))
        return frame

    async def greet(self, **request):
        await trio.sleep(0.3)  # within the rate of calls
        stream = await self.host.open(self.node.contact)
        await send_frame(stream, self.hello.model_copy(update=request).encode())
        await self.receive(stream)
        return stream

    async def keep_answering(self):
        while True:
            with suppress(Unreachable):
                async with (await self.host.accept())[1] as stream:
                    await self.receive(stream)
                    await send_frame(stream, self.hello.encode())
                    await send_frame(
                        stream, b"" if b"chunk" in self.received[-64:] else GossipFrame().encode()
                    )

    async def gossip(self):
        async with await self.greet() as stream:
            offers = GossipFrame.decode(await self.receive(stream), MAX_TURN_BYTES).offers
            await send_frame(stream, GossipFrame(wants=tuple(range(len(offers)))[:32]).encode())
            envelopes = GossipFrame.decode(await self.receive(stream), MAX_TURN_BYTES).envelopes
            await send_frame(stream, GossipFrame().encode())
        return {COLUMN_OF_KIND.get(Envelope.decode(one, len(one)).kind, "Rollouts") for one in envelopes}

    async def chunk(self, column, digest):
        async with await self.greet(chunk=digest) as stream:
            return {column} if hashlib.sha256(await self.receive(stream)).digest() == digest else set()

    async def archive(self):
        query = ArchiveQuery(
            revision=self.node.revision(), failing={"months:1": 0.0}, after=bytes(16), count=8
        )
        async with await self.greet(archive=True) as stream:
            await send_frame(stream, query.encode())
            data = await self.receive(stream)
        return {"Archive"} if data and ArchivePage.decode(data, MAX_TURN_BYTES).envelopes else set()

    async def relay(self):
        async with await self.host._control.open(self.node.contact, HOP_PROTOCOL) as stream:
            await send_message(stream, HopMessage(type=Hop.RESERVE))
            return (
                {"Relay"} if (await receive_message(stream, HopMessage)).status == RelayStatus.OK else set()
            )

    async def try_everything(self):
        got = set()
        for attempt in (
            self.gossip,
            lambda: self.chunk("Task files", self.node.files.manifest().tasks[0].file.chunks[0]),
            lambda: self.chunk("Adapter", self.node.card_hash()),
            self.archive,
            self.relay,
        ):
            with suppress(Unreachable):
                got |= await attempt()
        return got


def visit(node, invite, expected, identity=None):
    """What a peer gets. It tries twice, and then on until it has all that is `expected`."""

    async def main():
        async with new_host(node.home.path.parent, identity) as host, trio.open_nursery() as nursery:
            nursery.start_soon((visitor := Visitor(node, host, invite)).keep_answering)
            got = await visitor.try_everything() | await visitor.try_everything()
            with trio.move_on_after(120):
                while not got >= expected:
                    got |= await visitor.try_everything()
            nursery.cancel_scope.cancel()
        assert got or node.files.invite.swarm not in visitor.received
        return got

    return trio.run(main)


def change_rules(node, *flags):
    """Returns once the node follows them."""
    name = f"rules {node.revision()}"
    succeed("update", "--home", node.home.path, "--name", name, *flags)
    node.process.wait_for(lambda: node.process.status()["swarm"] == name)


@pytest.mark.parametrize("kind", ["Lone", "Open", "Private"])
def test_each_peer_gets_what_the_table_says(kind, start_node, pupil, tmp_path):
    table, found, tasks = documented(), {}, ("--tasks", months(tmp_path), "--answer-format", "short")
    if kind != "Lone":
        private = ["--private"] if kind == "Private" else []
        succeed("create", "club", "--home", tmp_path / "node", *tasks, *private, "--listen", LOOPBACK)
        tasks = ()
    offers = "--archive", "--publish", "--relay-service", "--checkpoint-seconds", 0, "--eval-every", 0
    sampling = "--recipe", "rl", "--local", 2, "--external", 0
    node = Node(start_node("node", *tasks, "--model", pupil, *sampling, *offers))
    invite, friend, banned = node.files.invite, Identity.generate(), Identity.generate()

    def check(swarm, peer, invite, identity=None):
        found[swarm, peer] = visit(node, invite, table[swarm, peer], identity)

    check(kind, "Member", invite, banned)  # first, so that all is known to be on offer when others get none
    check(kind, "Outsider", Invite(swarm=bytes(32)))
    check(kind, "Outsider who knows the id", Invite(swarm=invite.swarm))
    if kind != "Lone":
        change_rules(node, "--ban", banned.peer_id)
        check(kind, "Banned member with a new key", invite)
        check(kind, "Banned member", invite, banned)
    if kind == "Private":
        change_rules(node, "--allow", friend.peer_id)
        check(listed := "Private, with an allow list", "Member", invite, friend)
        check(listed, "Banned member", invite, banned)
        check(listed, "Banned member with a new key", invite)
    assert found == {row: columns for row, columns in table.items() if row[0].startswith(kind)}
