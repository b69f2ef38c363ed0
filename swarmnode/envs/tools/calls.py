"""The neutral form of a tool call. It is what travels, and what models without a form of their own write."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from swarmnode.types import Message

CALL, END_OF_CALL = "<tool_call>", "</tool_call>"
TOOL_ROLE = "tool"
_MOST_LEVELS = 64  # members must agree on what is a call, and the parser's own limit varies with Python


class ToolCall(NamedTuple):
    name: str
    arguments: dict[str, Any]

    def written(self) -> str:
        return f"{CALL}\n{json.dumps(self._asdict(), ensure_ascii=False)}\n{END_OF_CALL}"


def read_call(text: str) -> ToolCall | None:
    """`text` follows the opening tag."""
    match leading_json(text):
        case {"name": str(name), "arguments": dict(arguments)}:
            return ToolCall(name, arguments)
    return None


def leading_json(text: str) -> Any:
    try:
        value = json.JSONDecoder(strict=False).raw_decode(text.lstrip())[0]
        json.dumps(value, ensure_ascii=False, allow_nan=False).encode()  # it must be able to travel
    except (ValueError, RecursionError):
        return None
    return value if _is_within(_MOST_LEVELS, value) else None


def _is_within(levels: int, value: Any) -> bool:
    if not isinstance(value, dict | list):
        return True
    inner = value.values() if isinstance(value, dict) else value
    return levels > 0 and all(_is_within(levels - 1, one) for one in inner)


def in_text_form(messages: Sequence[Message], tools: Sequence[str] = ()) -> list[Message]:
    """For a model whose chat template has no tools: they are listed in the system prompt."""
    chat = [
        Message("user", f"<tool_response>\n{text}\n</tool_response>")
        if role == TOOL_ROLE
        else Message(role, text)
        for role, text in messages
    ]
    if tools:
        example = ToolCall("NAME", {"ARGUMENT": "VALUE"}).written()
        listed = "\n".join(["You may use these tools:", *tools, "To call one, end your reply with:", example])
        system = f"{chat.pop(0).content}\n\n" if chat[0].role == "system" else ""
        chat.insert(0, Message("system", system + listed))
    return chat
