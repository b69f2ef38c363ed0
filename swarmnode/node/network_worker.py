"""The network process: libp2p, gossip and verification, with no torch.

It speaks MessagePack with the trainer on its standard input and output, and exits when its input
closes, which also happens if the trainer is killed. See network.py for the other end.
"""

import logging
import random
import re
import signal
import socket
import sys
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path
from typing import Any

import msgpack
import trio

from swarmnode.errors import SwarmnodeError
from swarmnode.experience.admission import PeerGroup
from swarmnode.net.daemon import open_daemon
from swarmnode.net.nearby import Nearby
from swarmnode.net.transport import Transport
from swarmnode.node.home import Home
from swarmnode.node.member import Member
from swarmnode.node.swarm_files import SwarmFiles
from swarmnode.protocol.address import Contact, parse_peer
from swarmnode.protocol.codec import pack
from swarmnode.protocol.frames import rendezvous_key
from swarmnode.protocol.messages import Group, Status

log = logging.getLogger("swarmnode.network")

_REPORT_SECONDS = 1.0
_SAVE_SECONDS = 30.0


def tell(kind: str, body: Any) -> None:
    with suppress(BrokenPipeError):  # the trainer is gone, and our input is about to end
        sys.stdout.buffer.write(pack([kind, body]))
        sys.stdout.buffer.flush()


class Worker:
    def __init__(self, home: Home, start: dict[str, Any], transport: Transport) -> None:
        self._files = SwarmFiles(home, start["invite"])
        self._transport = transport
        invite = self._files.invite
        remembered, self._seen = self._files.peers()
        self._member = Member(
            home.identity(),
            invite,
            transport,
            self._files.sequence_numbers(),
            self._seen,
            random.Random(),
            self._on_group,
            self._on_manifest,
        )
        if signed := self._files.signed_manifest():
            self._member.follow_signed(signed)
        elif builtin := self._files.manifest():
            self._member.follow(builtin)
        for contact in remembered:
            self._member.book.learn(contact)
        for address in start["peer"]:
            self._member.book.learn(parse_peer(address), named=True)
        rendezvous = rendezvous_key(invite.swarm, invite.secret)
        self._nearby = Nearby(rendezvous, transport.peer_id) if start["local_discovery"] else None

    async def run(self, orders: "Orders") -> None:
        try:
            async with trio.open_nursery() as nursery:
                for duty in (self._member.run, self._keep_reporting, self._keep_saving):
                    nursery.start_soon(duty)
                while order := await orders.next():
                    self._obey(*order)
                nursery.cancel_scope.cancel()
        finally:
            self._save()
            if self._nearby:
                self._nearby.leave()

    def _obey(self, kind: str, body: Any) -> None:
        if kind == "share":
            for fields in body:
                self._member.share(Group.from_fields(fields))
        elif kind == "room":
            self._member.gossip.room = body
        else:
            self._member.status = Status.from_fields(body | {"addresses": self._member.status.addresses})

    def _on_group(self, group: PeerGroup) -> None:
        tell(
            "group", [group.origin, astuple(group.question), [one.model_dump() for one in group.completions]]
        )

    def _on_manifest(self, data: bytes) -> None:
        self._files.save_manifest(data)
        tell("manifest", None)

    async def _keep_reporting(self) -> None:
        while True:
            own = Contact(self._transport.peer_id, await self._transport.addresses())
            for contact in self._nearby.meet(own) if self._nearby else ():
                self._member.book.learn(contact)
            rejected = self._member.gossip.rejected
            peers = len(self._member.book.alive(trio.current_time()))
            tell("report", {"addresses": own.full_addresses(), "peers": peers, "rejected": dict(rejected)})
            rejected.clear()
            await trio.sleep(_REPORT_SECONDS)

    async def _keep_saving(self) -> None:
        while True:
            await trio.sleep(_SAVE_SECONDS)
            self._save()

    def _save(self) -> None:
        try:
            self._files.save_peers(self._member.book.worth_remembering(), self._seen)
        except OSError as error:
            log.warning("Could not save the list of known peers: %s.", error.strerror)


class Orders:
    def __init__(self) -> None:
        self._input = open(sys.stdin.fileno(), "rb", buffering=0, closefd=False)  # noqa: SIM115
        self._unpacker = msgpack.Unpacker(self._input, use_list=False)

    async def next(self) -> Any:
        """None once the trainer has gone."""
        # multiaddr installs outdated stubs for trio, which lack this argument.
        return await trio.to_thread.run_sync(next, self._unpacker, None, abandon_on_cancel=True)  # type: ignore[call-arg]


class _ToTrainer(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tell("log", [record.levelno, self.format(record)])


def keep_ports(listen: list[str], earlier: list[str]) -> list[str]:
    """Where any TCP port will do, take the last one if it is free, so that printed addresses stay good."""
    ports = [match[1] for address in earlier if (match := re.search(r"/tcp/(\d+)/", address))]
    kept = list(listen)
    for place, address in enumerate(listen):
        if ports and address.endswith("/tcp/0"):
            _, version, host, *_ = address.split("/")
            family = socket.AF_INET6 if version == "ip6" else socket.AF_INET
            with suppress(OSError), socket.create_server((host, int(ports[0])), family=family):
                kept[place] = address.removesuffix("0") + ports[0]
            break
    return kept


async def serve() -> None:
    orders = Orders()
    if order := await orders.next():
        start = order[1]
        home = Home(Path(start["home"]))
        async with open_daemon(home.key_file, keep_ports(start["listen"], start["earlier"])) as transport:
            await Worker(home, start, transport).run(orders)


def main() -> None:
    # A service manager signals every process at once; the trainer ends this one when it has saved.
    signal.signal(signal.SIGTERM, lambda *_: None)
    logging.getLogger("swarmnode").addHandler(_ToTrainer())
    logging.getLogger("swarmnode").setLevel(logging.DEBUG)
    try:
        trio.run(serve)
    except Exception as error:
        log.debug("The network process failed", exc_info=True)
        cause: BaseException = error
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        tell("failure", str(cause) if isinstance(cause, SwarmnodeError) else f"It failed with {cause!r}.")
        sys.exit(1)


if __name__ == "__main__":
    main()
