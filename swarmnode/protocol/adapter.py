"""The adapter card: a signed description of a published LoRA adapter."""

from typing import Annotated

from pydantic import Field

from swarmnode.protocol.codec import Bytes16, Count, WireMessage
from swarmnode.protocol.manifest import HUB_NAME, MAX_RANK, Revision, TaskFile

ADAPTER = "adapter"  # the envelope kind of a card, which is fetched by its hash and never gossiped
MAX_CARD_BYTES = 16 * 1024


class AdapterCard(WireMessage):
    """`file` identifies a safetensors file with peft's tensor names. `lora_alpha` is always 2 * `rank`."""

    model: Annotated[str, Field(pattern=HUB_NAME)] | None = None  # absent if the base is a local folder
    revision: Revision | None = None
    base: Bytes16 | None = None  # the fingerprint of the base model's weights
    rank: Annotated[int, Field(ge=1, le=MAX_RANK)]
    round: Count
    file: TaskFile
