"""A node's Ed25519 key, which is also its libp2p identity."""

from functools import lru_cache
from typing import Self

import base58
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

# libp2p's protobuf headers for Ed25519 keys. In a peer id, the identity multihash prefix 0024 comes first.
_PRIVATE_KEY_HEADER = bytes.fromhex("08011240")
_PEER_ID_HEADER = bytes.fromhex("0024" + "08011220")


class Identity:
    def __init__(self, seed: bytes) -> None:
        self._key = Ed25519PrivateKey.from_private_bytes(seed)
        self.public_key = self._key.public_key().public_bytes_raw()
        self.peer_id = peer_id_of(self.public_key)

    @classmethod
    def generate(cls) -> Self:
        return cls(Ed25519PrivateKey.generate().private_bytes_raw())

    @classmethod
    def from_key_file(cls, content: bytes) -> Self:
        if len(content) != 68 or not content.startswith(_PRIVATE_KEY_HEADER):
            raise ValueError("it is not a libp2p Ed25519 private key")
        identity = cls(content[4:36])
        if identity.public_key != content[36:]:
            raise ValueError("its two halves do not match")
        return identity

    def to_key_file(self) -> bytes:
        return _PRIVATE_KEY_HEADER + self._key.private_bytes_raw() + self.public_key

    def sign(self, data: bytes) -> bytes:
        return self._key.sign(data)


@lru_cache(maxsize=16384)
def peer_id_of(public_key: bytes) -> str:
    return base58.b58encode(_PEER_ID_HEADER + public_key).decode()


def public_key_of(peer_id: str) -> bytes:
    try:
        data = base58.b58decode(peer_id)
    except ValueError:
        data = b""
    if len(data) != 38 or not data.startswith(_PEER_ID_HEADER):
        raise ValueError("not a peer id; `swarmnode status` prints one, like 12D3KooW...")
    return data[len(_PEER_ID_HEADER) :]


def is_signed_by(public_key: bytes, signature: bytes, data: bytes) -> bool:
    try:
        Ed25519PublicKey.from_public_bytes(public_key).verify(signature, data)
    except InvalidSignature:
        return False
    return True
