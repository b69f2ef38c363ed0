"""A readable nickname for a peer that gives no name. Nicknames are not unique, and prove nothing."""

import hashlib

_QUALITIES = (
    "amber bold brave bright calm clever cosy eager fair fleet gentle glad hardy jolly keen kind "
    "lively lucky merry mild misty neat nimble proud quick quiet rosy spry sunny swift warm wise"
)
_ANIMALS = (
    "badger beaver bison crane deer dove eagle falcon finch fox gecko hare heron ibis koala lark "
    "lemur lynx marten moose newt otter owl panda puffin raven robin seal stoat swan tapir wren"
)


def nickname(peer_id: str) -> str:
    first, second, third, *_ = hashlib.sha256(peer_id.encode()).digest()
    return f"{_QUALITIES.split()[first % 32]}-{_ANIMALS.split()[second % 32]}-{third % 100:02d}"
