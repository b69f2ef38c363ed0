"""Opens a go-libp2p or py-libp2p host. Their protobuf definitions clash, so only one is imported."""

import importlib.util
from contextlib import AbstractAsyncContextManager

from swarmnode.errors import SwarmnodeError
from swarmnode.net.transport import HostOptions, Transport


def open_host(kind: str, options: HostOptions) -> AbstractAsyncContextManager[Transport]:
    if kind == "libp2p":
        if not importlib.util.find_spec("libp2p"):
            raise SwarmnodeError(
                "py-libp2p is not installed. Run `pip install libp2p`, or use --transport daemon."
            )
        from swarmnode.net.libp2p_hosts.python_host import open_python_host

        return open_python_host(options)
    from swarmnode.net.libp2p_hosts.daemon import open_daemon

    return open_daemon(options)
