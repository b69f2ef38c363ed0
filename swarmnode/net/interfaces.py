"""Addresses and ports as the operating system sees them."""

import os
import re
import socket
from collections.abc import Iterable, Sequence
from contextlib import suppress

import psutil
import trio

from swarmnode.protocol.address import is_relayed

_PROBE_SECONDS = 3
_WILDCARDS = {"0.0.0.0": socket.AF_INET, "::": socket.AF_INET6}


def settle_ports(listen: Sequence[str], earlier: Sequence[str]) -> list[str]:
    """Replace TCP port 0 with the previous run's port if it is free, so that shared addresses stay valid."""
    listen = listen or ["/ip4/0.0.0.0/tcp/0", *filter(can_listen, ["/ip6/::/tcp/0"])]
    direct = [address for address in earlier if not is_relayed(address)]
    ports = [match[1] for address in direct if (match := re.search(r"/tcp/(\d+)", address))][:1]
    settled: list[str] = []
    for address in listen:
        if address.endswith("/tcp/0"):
            port = next((port for port in ports if _bind(address[:-1] + port)), None) or _bind(address) or "0"
            address, ports = address[:-1] + port, [port]
        settled.append(address)
    return list(dict.fromkeys(settled))


def can_listen(address: str) -> bool:
    return _bind(address) is not None


def expand(addresses: Iterable[str]) -> list[str]:
    """Replace each wildcard address (0.0.0.0 or ::) with one address per network interface."""
    expanded = []
    for address in addresses:
        _, version, host, rest = address.split("/", 3)
        if host in _WILDCARDS:
            interfaces = psutil.net_if_addrs().values()
            ips = [nic.address for nics in interfaces for nic in nics if nic.family == _WILDCARDS[host]]
            expanded += [f"/{version}/{ip}/{rest}" for ip in ips if not ip.startswith("fe80")]
        else:
            expanded.append(address)
    return expanded


async def any_port_is_open(addresses: Sequence[str]) -> bool:
    """Tries a TCP connection to each address. A QUIC port cannot be probed, so it counts as open."""
    if any(address.split("/")[3] != "tcp" for address in addresses):
        await trio.lowlevel.checkpoint()
        return True
    opened = False

    async def probe(address: str) -> None:
        nonlocal opened
        _, _, host, _, port = address.split("/")[:5]
        with suppress(OSError, UnicodeError):
            async with await trio.open_tcp_stream(host, int(port)):
                opened = True
            nursery.cancel_scope.cancel()

    with trio.move_on_after(_PROBE_SECONDS):
        async with trio.open_nursery() as nursery:
            for address in addresses:
                nursery.start_soon(probe, address)
    return opened


def _bind(address: str) -> str | None:
    """Bind to the address briefly. Returns the port, or None if binding fails."""
    _, version, host, _, port = address.split("/")[:5]
    try:
        with socket.socket(socket.AF_INET6 if version == "ip6" else socket.AF_INET) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name != "nt")
            if version == "ip6":
                probe.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, True)
            probe.bind((host, int(port)))
            return str(probe.getsockname()[1])
    except OSError:
        return None
