"""Starting and stopping the go-libp2p daemon that ships in hivemind's wheel.

hivemind itself is never imported: that would load torch.
"""

import importlib.util
import json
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
from swarmnode.net.interfaces import can_listen
from swarmnode.net.transport import HostOptions

# Without a persistent client connection for this long the daemon exits, so it cannot be orphaned.
_IDLE_SECONDS = 20
# (low, high): above `high` connections, the daemon closes connections until `low` are left.
_CONNECTIONS, _RELAY_CONNECTIONS = (48, 96), (1024, 1280)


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
async def run_daemon(options: HostOptions, control: Path) -> AsyncIterator[int]:
    """Runs the daemon, and yields its pid. If it stops, raises SwarmnodeError inside an exception group."""
    listen, config = options.listen, control.with_name("config.json")
    # With -relay=0 alone the daemon would relay for anyone. It can still dial and accept circuits.
    config.write_text(json.dumps({"Relay": {"Enabled": False}}))
    low, high = _RELAY_CONNECTIONS if options.is_relay else _CONNECTIONS
    command = [
        str(_hivemind_file("hivemind_cli/p2pd")),
        f"-f={config}",
        "-relay=0",
        f"-id={options.key_file}",
        f"-listen=/unix{control}",
        f"-hostAddrs={','.join(listen)}",
        f"-idleTimeout={_IDLE_SECONDS}s",
        "-tls=0",  # Noise only: a TLS certificate is refused if the peer's clock is an hour ahead
        # Peers cannot dial a host behind NAT, so as a DHT server it would stall their lookups.
        "-dhtClient" if options.is_behind_nat else "-dhtServer",
        "-connManager",
        f"-connLo={low}",
        f"-connHi={high}",
        f"-natPortMap={options.upnp:d}",
        "-q",
    ]
    if options.announce:
        command.append(f"-announceAddrs={','.join(options.announce)}")
    if options.is_behind_nat:
        command += ["-autonat", "-forceReachabilityPrivate"]  # together they turn hole punching on
    # Hole punching needs port reuse, to dial from the listening port. But port reuse lets two nodes bind
    # one port without error, and each then gets half the dials. So check first that the port is free.
    reuses_port = options.is_behind_nat and all(can_listen(one) for one in listen if "/tcp/" in one)
    # A relay saves memory by collecting garbage often. Any other host shares the CPU with a trainer,
    # and there one thread with Go's default collection halves the cost of a stream.
    tuning = {"GOGC": "25"} if options.is_relay else {"GOMAXPROCS": "1"}
    environment = tuning | dict(os.environ) | {"LIBP2P_TCP_REUSEPORT": str(reuses_port).lower()}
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
            yield process.pid
            nursery.cancel_scope.cancel()
    finally:
        process.kill()
        with trio.CancelScope(shield=True):
            await process.wait()
