"""The network process: libp2p, gossip and verification, with no torch. client.py is the other end.

It says farewell to its peers and exits when its input closes, which also happens if the node is killed.
"""

import logging
import os
import signal
import sys
from functools import partial

import trio

from swarmnode.child_process import Parent, exiting_safely
from swarmnode.errors import SwarmnodeError, innermost
from swarmnode.net.libp2p_hosts.opening import open_host
from swarmnode.swarm.process.messages import Start
from swarmnode.swarm.process.service import NetworkService
from swarmnode.swarm.reachability import host_options
from swarmnode.swarm.validator import in_thread

log = logging.getLogger("swarmnode.network")


async def serve(parent: Parent) -> None:
    receive = partial(in_thread, parent.receive)
    if first := await receive():
        start = Start(**first[1])
        options = host_options(start.settings, start.role, start.addresses)
        async with open_host(start.settings.host, options) as transport:
            await NetworkService(start, transport, parent.send).run(receive)


def main() -> None:
    os.umask(0o077)  # all that this process and its children store is private to the user
    # A service manager signals every process at once. Ignore that: the node stops us after it has saved.
    signal.signal(signal.SIGTERM, lambda *_: None)
    parent = Parent()
    parent.forward_logs()
    try:
        trio.run(serve, parent)
    except Exception as error:
        log.debug("The network process failed", exc_info=True)
        cause = innermost(error)
        explanation = str(cause) if isinstance(cause, SwarmnodeError) else f"It failed with {cause!r}."
        parent.send("failure", explanation)
        sys.exit(1)


if __name__ == "__main__":
    with exiting_safely():
        main()
