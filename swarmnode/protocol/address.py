"""Multiaddresses: where a peer can be dialled, and where a node may listen."""

import ipaddress
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated

from multiaddr import Multiaddr
from pydantic import Field

MAX_ADDRESSES = 16
Addresses = Annotated[
    tuple[Annotated[str, Field(pattern=r"^/[!-~]{1,399}$")], ...], Field(max_length=MAX_ADDRESSES)
]

_PORT = r"/(?:tcp/\d+|udp/\d+/quic-v1)"
_PEER_ID = r"[1-9A-HJ-NP-Za-km-z]{46,52}"
_LISTEN = re.compile(rf"/ip[46]/[^/]+{_PORT}", re.ASCII)
_ANNOUNCE = re.compile(rf"/(?:ip[46]|dns[46]?)/[\w.:-]+{_PORT}", re.ASCII)
_DIAL = re.compile(
    rf"(/(?:ip[46]|dns[46]?)/[\w.:-]+{_PORT}(?:/p2p/{_PEER_ID}/p2p-circuit)?)/p2p/({_PEER_ID})", re.ASCII
)


@dataclass(frozen=True)
class Contact:
    """A peer and its addresses, which lack the closing /p2p/ part."""

    peer_id: str
    addresses: tuple[str, ...] = ()

    def full_addresses(self) -> list[str]:
        return [f"{address}/p2p/{self.peer_id}" for address in self.addresses]


@lru_cache(maxsize=4096)
def parse_peer(text: str) -> Contact:
    match = _DIAL.fullmatch(text)
    if not match or not _is_multiaddr(text):
        raise ValueError(
            "not a peer's address; give a whole one as `swarmnode status` prints it, "
            "like /ip4/192.0.2.1/tcp/4001/p2p/12D3KooW..."
        )
    return Contact(match[2], (match[1],))


@lru_cache(maxsize=4096)
def dialable(peer_id: str, addresses: tuple[str, ...]) -> Contact:
    """A contact with only those of an untrusted peer's addresses that this release can dial."""
    kept: list[str] = []
    for address in addresses[: 4 * MAX_ADDRESSES]:
        try:
            kept += parse_peer(f"{address}/p2p/{peer_id}").addresses
        except ValueError:
            continue
    return Contact(peer_id, tuple(kept[:MAX_ADDRESSES]))


def check_listen(text: str) -> None:
    if not _LISTEN.fullmatch(text) or not _is_multiaddr(text):
        raise ValueError("not an address to listen on; write it like /ip4/0.0.0.0/tcp/4001")


def check_announce(text: str) -> None:
    if (
        not _ANNOUNCE.fullmatch(text)
        or not _is_multiaddr(text)
        or re.search(r"/(0\.0\.0\.0|::)/|p/0\b", text)
    ):
        raise ValueError("not an address that others can dial; write it like /dns4/example.org/tcp/4001")


def is_public(address: str) -> bool:
    """Whether the internet can reach the address. A DNS name counts unless it is undotted or local."""
    _, kind, host, *_ = address.split("/")
    if kind.startswith("dns"):
        return "." in host and not host.endswith((".local", ".localhost"))
    return ipaddress.ip_address(host).is_global


def is_relayed(address: str) -> bool:
    return "/p2p-circuit" in address


def is_loopback(address: str) -> bool:
    return address.startswith(("/ip4/127.", "/ip6/::1/"))


def _is_multiaddr(text: str) -> bool:
    try:
        Multiaddr(text).to_bytes()
    except (ValueError, LookupError):
        return False
    return True
