"""MessagePack within limits, and the reasons for which a peer's bytes are refused."""

from enum import StrEnum
from typing import Annotated, Any, Self

import msgpack
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

VERSION = 1
MAX_CONTAINER_ITEMS = 256

Bytes16 = Annotated[bytes, Field(min_length=16, max_length=16)]
Bytes32 = Annotated[bytes, Field(min_length=32, max_length=32)]
Count = Annotated[int, Field(ge=0, le=2**63 - 1)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Slug = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9_.-]{0,63}$")]
Label = Annotated[str, Field(pattern=r"^[^\x00-\x1f\x7f-\x9f]{1,128}$")]


class Reason(StrEnum):
    OVERSIZED = "oversized"
    MALFORMED = "malformed"
    UNSUPPORTED_VERSION = "unsupported_version"
    WRONG_SWARM = "wrong_swarm"
    BAD_SIGNATURE = "bad_signature"
    NOT_ADMITTED = "not_admitted"
    NOT_ORGANISER = "not_organiser"
    REPLAYED = "replayed"
    UNSOLICITED = "unsolicited"
    UNKNOWN_TASK = "unknown_task"
    WRONG_QUESTION = "wrong_question"
    HELD_OUT = "held_out"
    FALSE_REWARD = "false_reward"
    UNSCORABLE = "unscorable"
    OTHER_RULES = "other_rules"
    ZERO_VARIANCE = "flat"
    DUPLICATE = "duplicate"
    BANNED = "banned"
    DISTRUSTED = "distrusted"
    TOO_FAST = "too_fast"
    OVER_SHARE = "over_share"


class Rejected(Exception):
    """A peer's message is refused. The error holds no text from the peer, so it is safe to log."""

    def __init__(self, reason: Reason) -> None:
        super().__init__(reason.value)
        self.reason = reason


def pack(value: Any) -> bytes:
    packed: bytes = msgpack.packb(value)
    return packed


def unpack(data: bytes, max_bytes: int) -> Any:
    if len(data) > max_bytes:
        raise Rejected(Reason.OVERSIZED)
    try:
        return msgpack.unpackb(
            data, use_list=False, max_array_len=MAX_CONTAINER_ITEMS, max_map_len=MAX_CONTAINER_ITEMS
        )
    except (ValueError, TypeError, OverflowError, msgpack.UnpackException) as error:
        raise Rejected(Reason.MALFORMED) from error


class WireMessage(BaseModel):
    """A map on the wire. Unknown keys are ignored, so later releases can add some."""

    model_config = ConfigDict(strict=True, frozen=True, extra="ignore", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _nil_is_absent(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and None in fields.values():
            return {key: value for key, value in fields.items() if value is not None}
        return fields

    def encode(self) -> bytes:
        return pack(self.model_dump(exclude_none=True))

    @classmethod
    def decode(cls, data: bytes, max_bytes: int) -> Self:
        return cls.from_fields(unpack(data, max_bytes))

    @classmethod
    def from_fields(cls, fields: Any) -> Self:
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            raise Rejected(Reason.MALFORMED) from error


def require_version(fields: Any, version: int = VERSION) -> None:
    """Raises Rejected unless the map has this version. Call it first: other versions may have any shape."""
    if not isinstance(fields, dict) or type(fields.get("version")) is not int:
        raise Rejected(Reason.MALFORMED)
    if fields["version"] != version:
        raise Rejected(Reason.UNSUPPORTED_VERSION)
