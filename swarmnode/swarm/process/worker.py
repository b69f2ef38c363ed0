"""The network process: libp2p, gossip and verification, with no torch.

It speaks MessagePack with the trainer on its standard input and output, and exits when its input
closes, which also happens if the trainer is killed. See network.py for the other end.
"""

import logging
import signal
import sys
from contextlib import suppress
from typing import Any

import msgpack
import trio

from swarmnode.config.settings import Settings
from swarmnode.errors import SwarmnodeError, innermost
from swarmnode.net.hosts import open_host
from swarmnode.protocol.codec import pack
from swarmnode.swarm.process.service import NetworkService
from swarmnode.swarm.reachability import host_options

log = logging.getLogger("swarmnode.network")


def tell(kind: str, body: Any) -> None:
    assert sys.__stdout__
    with suppress(OSError):  # the trainer is gone, and our input is about to end
        sys.__stdout__.buffer.write(pack([kind, body]))
        sys.__stdout__.buffer.flush()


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


async def serve() -> None:
    orders = Orders()
    if order := await orders.next():
        fields, role, earlier = order[1]
        settings = Settings(**fields)
        async with open_host(settings.host, host_options(settings, role, earlier)) as transport:
            await NetworkService(settings, role, transport, tell).run(orders.next)


def main() -> None:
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
        tell("failure", str(cause) if isinstance(cause, SwarmnodeError) else f"It failed with {cause!r}.")
        sys.exit(1)


if __name__ == "__main__":
    main()
