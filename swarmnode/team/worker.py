"""The averaging process, which holds hivemind. process.py is the other end, and holds all the state."""

import asyncio
import logging
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import psutil
import torch

from swarmnode.child_process import Parent
from swarmnode.protocol.membership import Admission
from swarmnode.team.exchanges import Exchanges
from swarmnode.team.messages import Start
from swarmnode.team.streams import TeamHost

log = logging.getLogger("swarmnode.team")


async def serve(parent: Parent) -> None:
    replies, one_at_a_time = parent.exit_with_parent(), ThreadPoolExecutor(1)

    def ask_and_wait(kind: str, body: object) -> Any:
        parent.send(kind, body)
        return replies.get()[1]

    async def ask(kind: str, body: object) -> Any:
        return await asyncio.get_running_loop().run_in_executor(one_at_a_time, ask_and_wait, kind, body)

    start: Start = await ask("start", None)
    daemon = psutil.Process(start.daemon_pid)
    host = await TeamHost.attach(start.control, start.invite, Admission(allowed=frozenset()))
    await Exchanges(host, ask, lambda: time.process_time() + sum(daemon.cpu_times()[:2])).run()


def main() -> None:
    os.umask(0o077)
    # A service manager signals every process at once. Ignore that: the node has a last exchange to make.
    signal.signal(signal.SIGTERM, lambda *_: None)
    torch.set_num_threads(1)
    logging.getLogger("hivemind").setLevel(logging.CRITICAL)  # it logs a traceback for each peer that leaves
    parent = Parent()
    parent.forward_logs()
    try:
        asyncio.run(serve(parent))
    except Exception:
        log.debug("The averaging process failed", exc_info=True)
    os._exit(1)  # hivemind's finalisers would wait for a process that was never started


if __name__ == "__main__":
    main()
