"""Both hosts speak the encryption and the multiplexer that the specification names."""

import pytest
import trio

from swarmnode.net.libp2p_hosts.opening import open_host
from swarmnode.net.transport import HostOptions, receive_frame, send_frame
from swarmnode.protocol.frames import PROTOCOL_ID
from swarmnode.protocol.identity import Identity
from tests.protocol.test_vectors import FOLDER

IDENTITY = Identity(bytes([7]) * 32)
NOISE, YAMUX = "/noise", "/yamux/1.0.0"


@pytest.fixture(params=["daemon", "libp2p"])
def against_host(request, tmp_path):
    async def main(client):
        (key_file := tmp_path / "key").write_bytes(IDENTITY.to_key_file())
        with trio.fail_after(120):
            async with open_host(request.param, HostOptions(key_file, ["/ip4/127.0.0.1/tcp/0"])) as host:
                return await client(host, (await host.addresses())[0])

    return lambda client: trio.run(main, client)


def test_the_specification_names_them():
    text = (FOLDER / "README.md").read_text()
    assert [name for name in (NOISE, YAMUX, PROTOCOL_ID) if f"`{name}`" not in text] == []


def test_noise_is_the_only_encryption(against_host):
    async def propose(_, address):
        answers = []
        async with await trio.open_tcp_stream("127.0.0.1", int(address.rpartition("/")[2])) as stream:
            for name in ("/multistream/1.0.0", "/plaintext/2.0.0", "/tls/1.0.0", NOISE):
                await send_frame(stream, f"{name}\n".encode())
                answers.append((await receive_frame(stream, 64)).decode().strip())
        return answers

    assert against_host(propose) == ["/multistream/1.0.0", "na", "na", NOISE]


def test_a_client_with_nothing_but_noise_and_yamux_gets_a_stream(against_host):
    from libp2p import new_host
    from libp2p.crypto import ed25519, x25519
    from libp2p.peer.peerinfo import info_from_p2p_addr
    from libp2p.security.noise.transport import Transport
    from libp2p.stream_muxer.yamux.yamux import Yamux
    from multiaddr import Multiaddr

    async def call(host, address):
        keys = ed25519.create_new_key_pair()
        noise = Transport(keys, noise_privkey=x25519.create_new_key_pair().private_key)
        client = new_host(key_pair=keys, sec_opt={NOISE: noise}, muxer_opt={YAMUX: Yamux})
        async with client.run([]):
            await client.connect(target := info_from_p2p_addr(Multiaddr(f"{address}/p2p/{host.peer_id}")))
            await (await client.new_stream(target.peer_id, [PROTOCOL_ID])).write(b"\x02hi")
            _, stream = await host.accept()
            async with stream:
                return await receive_frame(stream, 64)

    assert against_host(call) == b"hi"
