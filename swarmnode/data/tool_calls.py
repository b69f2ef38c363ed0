"""The neutral form of a tool call: what peers exchange, and what a model without a tool syntax writes."""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from pydantic import JsonValue

from swarmnode.types import Message

CALL, END_OF_CALL = "<tool_call>", "</tool_call>"
TOOL_ROLE = "tool"
_ARGUMENT_KEYS = ("arguments", "parameters", "args")
_FENCE = re.compile(r"\A\s*```(?:json)?")
_MAX_DEPTH = 64  # the deepest JSON nesting; fixed here, since Python's own limit varies


class ToolCall(NamedTuple):
    name: str
    arguments: dict[str, JsonValue]

    def written(self) -> str:
        return f"{CALL}\n{json.dumps(self._asdict(), ensure_ascii=False)}\n{END_OF_CALL}"


def read_call(text: str) -> ToolCall | None:
    """Parses the text after <tool_call>, in the spellings that models use. None if it is not one call."""
    call = leading_json(_FENCE.sub("", text))
    call = call[0] if isinstance(call, list) and len(call) == 1 else call
    if isinstance(call, dict) and isinstance(call.get("function"), dict):
        call = call["function"]
    if not (isinstance(call, dict) and isinstance(name := call.get("name"), str)):
        return None
    key = next((key for key in _ARGUMENT_KEYS if key in call), None)
    if not key and call.keys() - {"name", "id", "type"}:  # arguments under an unknown name
        return None
    given = call[key] if key else None
    arguments = leading_json(given or "{}") if isinstance(given, str | None) else given
    return ToolCall(name, arguments) if isinstance(arguments, dict) else None


def leading_json(text: str) -> Any:
    try:
        value = json.JSONDecoder(strict=False).raw_decode(text.lstrip())[0]
        json.dumps(value, ensure_ascii=False, allow_nan=False).encode()  # raises if unfit to send to peers
    except (ValueError, RecursionError):
        return None
    return value if _is_within_depth(_MAX_DEPTH, value) else None


def _is_within_depth(levels: int, value: Any) -> bool:
    if not isinstance(value, dict | list):
        return True
    inner = value.values() if isinstance(value, dict) else value
    return levels > 0 and all(_is_within_depth(levels - 1, item) for item in inner)


def in_text_form(messages: Sequence[Message], tools: Sequence[str] = ()) -> list[Message]:
    """Rewrites a chat for a template without tools, using the system prompt and user messages instead."""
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
