"""The adapter card: a signed description of a published LoRA adapter."""

from typing import Annotated

from pydantic import Field

from swarmnode.protocol.codec import Bytes16, Count, WireMessage
from swarmnode.protocol.manifest import TaskFile

ADAPTER = "adapter"  # the envelope kind of a card, which is fetched by its hash and never gossiped
MAX_CARD_BYTES = 16 * 1024
MAX_RANK = 512
HUB_NAME = r"^[A-Za-z0-9_][A-Za-z0-9_.-]{0,95}(/[A-Za-z0-9_][A-Za-z0-9_.-]{0,95})?$"


class AdapterCard(WireMessage):
    """`file` identifies a safetensors file with peft's tensor names. `lora_alpha` is always 2 * `rank`."""

    model: Annotated[str, Field(pattern=HUB_NAME)] | None = None  # absent if the base is a local folder
    revision: Annotated[str, Field(pattern=r"^[0-9a-f]{40}$")] | None = None
    base: Bytes16 | None = None  # the fingerprint of the base model's weights
    rank: Annotated[int, Field(ge=1, le=MAX_RANK)]
    round: Count
    file: TaskFile
