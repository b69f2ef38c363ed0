"""Serving the dashboard from a background thread."""

import errno
import os
import socket
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import uvicorn

from swarmnode.dashboard.app import make_app
from swarmnode.errors import SwarmnodeError

_EVERY_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


@contextmanager
def serving(
    folder: Path, port: int, host: str = "127.0.0.1", allowed_hosts: Iterable[str] = ()
) -> Iterator[str]:
    """Yields the URL. Port 0 is any free one, and `folder` need not exist yet."""
    config = uvicorn.Config(
        make_app(folder, host, allowed_hosts),
        loop="asyncio",
        ws="none",
        lifespan="off",
        log_config=None,  # the process's logging belongs to the node
        log_level="error",
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=2,
    )
    server = uvicorn.Server(config)
    # Bind before the thread starts, so that errors reach the caller and early requests are queued.
    with _listen(host, port) as listener:
        shown = _EVERY_ADDRESS.get(host, host)
        if ":" in shown:
            shown = f"[{shown}]"
        url = f"http://{shown}:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],), name="dashboard", daemon=True)
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()


def _listen(host: str, port: int) -> socket.socket:
    if not 0 <= port <= 65535:
        raise SwarmnodeError(f"The dashboard's port must be from 0 to 65535, not {port}.")
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise SwarmnodeError(
                f"Port {port} is taken, perhaps by another dashboard. Choose another, or 0 for any."
            ) from None
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
        raise SwarmnodeError(
            f"Cannot serve the dashboard on {host}, port {port}: {cause}. Choose another address or port."
        ) from None
