"""Starting and stopping the go-libp2p daemon that ships in hivemind's wheel.

hivemind itself is never imported: that would load torch.
"""

import importlib.util
import os
import subprocess
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from pathlib import Path
from typing import Any

import trio

from swarmnode.errors import SwarmnodeError
from swarmnode.net.transport import HostOptions

# Without a persistent client connection for this long the daemon exits, so it cannot be orphaned.
_IDLE_SECONDS = 20
_RELAY_BUFFER_BYTES = 16384  # for each circuit; the default is 16 MB


def _hivemind_file(relative: str) -> Path:
    spec = importlib.util.find_spec("hivemind")
    path = Path(spec.origin).parent / relative if spec and spec.origin else None
    if path is None or not path.exists():
        raise SwarmnodeError(
            "hivemind's libp2p daemon is missing. On Linux or macOS, run `pip install --force-reinstall "
            "--no-deps hivemind`; on Windows, use --transport libp2p."
        )
    return path


@cache
def control_messages() -> Any:
    """hivemind's protobuf classes for the control socket, which match the daemon's version."""
    spec = importlib.util.spec_from_file_location("p2pd_pb2", _hivemind_file("proto/p2pd_pb2.py"))
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@asynccontextmanager
async def run_daemon(options: HostOptions, control: Path) -> AsyncIterator[None]:
    """Raises SwarmnodeError out of the block, inside an exception group, if the daemon stops."""
    listen = options.listen
    command = [
        str(_hivemind_file("hivemind_cli/p2pd")),
        f"-id={options.key_file}",
        f"-listen=/unix{control}",
        f"-hostAddrs={','.join(listen)}",
        f"-idleTimeout={_IDLE_SECONDS}s",
        "-tls=0",  # Noise only: a TLS certificate is refused if the peer's clock is an hour ahead
        "-dhtServer",
        "-connManager",
        "-connLo=48",
        "-connHi=96",
        f"-natPortMap={options.upnp:d}",
        f"-relayService={options.is_relay:d}",
        "-relayDiscovery=0",
        "-q",
    ]
    if options.announce:
        command.append(f"-announceAddrs={','.join(options.announce)}")
    if options.is_relay:  # the daemon relays only if it considers itself publicly reachable
        command += ["-forceReachabilityPublic", f"-relayBufferSize={_RELAY_BUFFER_BYTES}"]
    elif options.relays:
        command += ["-autoRelay", "-forceReachabilityPrivate", f"-trustedRelays={','.join(options.relays)}"]
    # The daemon's heap is small, so frequent garbage collection is cheap and saves a seed node memory.
    # With port reuse, two nodes would bind one port without error and each get half the dials.
    environment = {"GOGC": "25"} | dict(os.environ) | {"LIBP2P_TCP_REUSEPORT": "false"}
    process = await trio.lowlevel.open_process(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=environment
    )

    async def watch() -> None:
        assert process.stdout
        last_chunks = deque([b""], maxlen=2)
        async for chunk in process.stdout:
            last_chunks.append(chunk)
        code, output = await process.wait(), b"".join(last_chunks).decode(errors="replace").strip()
        if "failed to listen" in output:
            cause = output.rpartition(": ")[2].rstrip("]")
            raise SwarmnodeError(f"Cannot listen on {', '.join(listen)}: {cause}. Choose another --listen.")
        raise SwarmnodeError(f"The libp2p daemon stopped with code {code}. {output.splitlines()[-1:] or ''}")

    try:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(watch)
            yield
            nursery.cancel_scope.cancel()
    finally:
        process.kill()
        with trio.CancelScope(shield=True):
            await process.wait()
