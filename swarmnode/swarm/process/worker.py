"""The network process: libp2p, gossip and verification, with no torch.

It speaks MessagePack with the trainer on its standard input and output, and exits when its input
closes, which also happens if the trainer is killed. See client.py for the other end.
"""

import logging
import os
import signal
import sys
from contextlib import suppress
from functools import partial
from typing import Any

import msgpack
import trio

from swarmnode.errors import SwarmnodeError, innermost
from swarmnode.net.libp2p_hosts.opening import open_host
from swarmnode.protocol.codec import pack
from swarmnode.swarm.process.messages import Start
from swarmnode.swarm.process.service import NetworkService
from swarmnode.swarm.reachability import host_options
from swarmnode.swarm.validator import in_thread

log = logging.getLogger("swarmnode.network")


def send(kind: str, body: Any) -> None:
    assert sys.__stdout__
    with suppress(OSError):  # the trainer is gone, and our input is about to end
        sys.__stdout__.buffer.write(pack([kind, body]))
        sys.__stdout__.buffer.flush()


class _ToTrainer(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        send("log", [record.levelno, self.format(record)])


async def serve() -> None:
    # Unbuffered, or a read would wait for more than the message at hand.
    pipe = open(sys.stdin.fileno(), "rb", buffering=0, closefd=False)  # noqa: SIM115
    receive = partial(in_thread, next, msgpack.Unpacker(pipe, use_list=False), None)
    if first := await receive():
        start = Start(**first[1])
        options = host_options(start.settings, start.role, start.addresses)
        async with open_host(start.settings.host, options) as transport:
            await NetworkService(start, transport, send).run(receive)


def main() -> None:
    os.umask(0o077)  # all that this process and its children store is private to the user
    # A service manager signals every process at once; the trainer ends this one when it has saved.
    signal.signal(signal.SIGTERM, lambda *_: None)
    sys.stdout = sys.stderr  # a library that prints must not write into our messages
    logging.getLogger("swarmnode").addHandler(_ToTrainer())
    logging.getLogger("swarmnode").setLevel(logging.DEBUG)
    try:
        trio.run(serve)
    except Exception as error:
        log.debug("The network process failed", exc_info=True)
        cause = innermost(error)
        send("failure", str(cause) if isinstance(cause, SwarmnodeError) else f"It failed with {cause!r}.")
        sys.exit(1)


if __name__ == "__main__":
    main()
