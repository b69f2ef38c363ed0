"""The messages of libp2p's circuit relay v2, with the fields that are used here.

See https://github.com/libp2p/specs/blob/master/relay/circuit-v2.md.
"""

from enum import IntEnum
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError
from trio.abc import Stream

from swarmnode.net.transport import receive_frame, send_frame
from swarmnode.protocol.codec import Reason, Rejected

HOP_PROTOCOL = "/libp2p/circuit/relay/0.2.0/hop"  # from a client to the relay
STOP_PROTOCOL = "/libp2p/circuit/relay/0.2.0/stop"  # from the relay to the peer that is called
_MAX_MESSAGE_BYTES = 4096


class Hop(IntEnum):
    RESERVE = 0
    CONNECT = 1
    STATUS = 2


class Stop(IntEnum):
    CONNECT = 0
    STATUS = 1


class RelayStatus(IntEnum):
    OK = 100
    RESOURCE_LIMIT_EXCEEDED = 201
    PERMISSION_DENIED = 202
    CONNECTION_FAILED = 203
    NO_RESERVATION = 204
    MALFORMED_MESSAGE = 400


# Each field's number and type. On the wire an enum is an integer.
_SCHEMA = {
    "Peer": {"id": (1, "bytes")},
    "Reservation": {"expire": (1, "uint64")},
    "HopMessage": {
        "type": (1, "uint32"),
        "peer": (2, "Peer"),
        "reservation": (3, "Reservation"),
        "status": (5, "uint32"),
    },
    "StopMessage": {"type": (1, "uint32"), "peer": (2, "Peer"), "status": (4, "uint32")},
}


def _message_classes() -> tuple[Any, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="circuit.proto")
    for name, fields in _SCHEMA.items():
        message = file.message_type.add(name=name)
        for key, (number, kind) in fields.items():
            typed: Any = {"type_name": kind} if kind in _SCHEMA else {"type": f"TYPE_{kind.upper()}"}
            message.field.add(name=key, number=number, label="LABEL_OPTIONAL", **typed)
    classes = message_factory.GetMessages([file], descriptor_pool.DescriptorPool())
    return classes["HopMessage"], classes["StopMessage"]


HopMessage, StopMessage = _message_classes()


async def send_message(stream: Stream, message: Any) -> None:
    await send_frame(stream, message.SerializeToString())


async def receive_message(stream: Stream, kind: Any) -> Any:
    try:
        return kind.FromString(await receive_frame(stream, _MAX_MESSAGE_BYTES))
    except DecodeError:
        raise Rejected(Reason.MALFORMED) from None
