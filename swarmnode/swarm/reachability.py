"""How a node can be reached, and which addresses are worth putting in an invite."""

from collections.abc import Sequence
from itertools import chain, zip_longest

from swarmnode.config.models import NetworkSettings
from swarmnode.net.interfaces import expand, settle_ports
from swarmnode.net.transport import HostOptions
from swarmnode.protocol.address import is_loopback, is_public, is_relayed
from swarmnode.storage.home import Home
from swarmnode.swarm.swarm_files import SwarmFiles

LOOPBACK = "/ip4/127.0.0.1/tcp/0"
_MAX_INVITE_ADDRESSES, _MAX_RELAYS = 6, 4


def stays_on_this_machine(settings: NetworkSettings, role: str) -> bool:
    """Whether to listen only on loopback: the swarm is unlisted, and no setting or peer is remote."""
    files = SwarmFiles(Home(settings.home), str(settings.invite))
    network_settings = (
        settings.listen,
        settings.announce,
        settings.upnp,
        settings.lan_discovery,
        settings.relay_service,
    )
    if any(network_settings) or role == "seed" or not files.is_unlisted:
        return False
    remembered = [address for contact in files.member_state().contacts for address in contact.addresses]
    return all(map(is_loopback, (*settings.peer, *settings.relay, *files.invite.addresses, *remembered)))


def host_options(settings: NetworkSettings, role: str, earlier: Sequence[str]) -> HostOptions:
    home = Home(settings.home)
    listen = settle_ports([LOOPBACK] if stays_on_this_machine(settings, role) else settings.listen, earlier)
    relays = list(settings.relay)
    # A public IPv6 address does not count: most are behind a firewall, and many peers lack IPv6.
    reachable = any(is_public(one) for one in expand(listen) if one.startswith("/ip4/"))
    if not (relays or reachable or settings.announce or settings.upnp):
        named = (*settings.peer, *SwarmFiles(home, str(settings.invite)).invite.addresses)
        relays = [one for one in named if is_public(one) and not is_relayed(one)][:_MAX_RELAYS]
    return HostOptions(
        home.key_file,
        listen,
        settings.announce,
        relays,
        settings.relay_service,
        settings.upnp,
        settings.lan_discovery,
    )


def for_an_invite(own: Sequence[str], others: Sequence[str]) -> tuple[str, ...]:
    """The addresses for an invite: public first, and of many members, so that the invite outlives any one."""
    by_peer: dict[str, list[str]] = {}
    for address in sorted(dict.fromkeys([*own, *others]), key=_reach_rank):
        if not is_relayed(address):
            by_peer.setdefault(address.rpartition("/")[2], []).append(address)
    in_turn = [address for address in chain.from_iterable(zip_longest(*by_peer.values())) if address]
    return tuple(sorted(in_turn, key=_reach_rank)[:_MAX_INVITE_ADDRESSES])


def local_only_warning(addresses: Sequence[str]) -> str | None:
    """A warning if an invite with these addresses will not work over the internet, or else None."""
    if any(map(is_public, addresses)):
        return None
    where = "this machine" if all(map(is_loopback, addresses)) else "the local network"
    return (
        f"This invite's addresses are only local: they work only on {where}. For the internet, run "
        "`swarmnode seed` on a machine with a public address, or forward a port and give --announce."
    )


def _reach_rank(address: str) -> int:
    if is_public(address):
        return 0
    return 2 if is_loopback(address) else 1
