"""Reads chats, as OpenAI's API, TRL and ShareGPT store them. Tool calls and their results become text."""

import unicodedata
from itertools import groupby
from typing import Any

from swarmnode.data.import_state import BadRow, clean, quoted_excerpt
from swarmnode.data.readers.json_text import read_structure, write_json
from swarmnode.data.tool_calls import TOOL_ROLE, in_text_form, read_call
from swarmnode.types import Message

_CALLERS = ("function_call", "tool_call")
_ROLES = (
    dict.fromkeys(("assistant", "gpt", "model", *_CALLERS), "assistant")
    | dict.fromkeys(("system", "developer"), "system")
    | dict.fromkeys(("user", "human", "prompter"), "user")
    | dict.fromkeys(("tool", "observation", "function", "function_response", "tool_response"), TOOL_ROLE)
)


def read_chat(value: Any) -> tuple[tuple[Message, ...], str, str | None]:
    """Splits a question's cell into (earlier messages, question, the assistant's final reply or None)."""
    turns = _turns(read_structure(value) if isinstance(value, str) else value)
    if turns is None:
        if isinstance(value, list | dict):
            raise BadRow("the question is neither text nor a list of chat messages. Give one question a row.")
        return (), as_text(value), None
    reply = turns.pop().content if turns[-1].role == "assistant" else None
    said = in_text_form([turn for turn in turns if turn.content.strip()])
    messages = [
        Message(role, clean("\n\n".join(text.strip() for _, text in run), f"{role} message"))
        for role, run in groupby(said, lambda turn: turn.role)
    ]
    roles = [message.role for message in messages]
    asked = roles[1:] if roles[:1] == ["system"] else roles
    if asked != ["user", "assistant"] * (len(asked) // 2) + ["user"]:
        raise BadRow(
            "a chat must be a system message, if any, and then the user's and the assistant's in turn."
        )
    return tuple(messages[:-1]), messages[-1].content, reply


def with_tools(context: tuple[Message, ...], cell: Any) -> tuple[Message, ...]:
    """Lists the functions of a column `tools` in the system message."""
    tools = read_structure(cell.strip()) if isinstance(cell, str) else cell
    if not (tools and isinstance(tools, list)):
        return context
    listed = [clean(write_json(tool), "tool") for tool in tools]
    return tuple(in_text_form([*context, Message("user", "")], listed)[:-1])


def as_text(value: Any) -> str:
    """A cell as text. Of a chat that the assistant ends, that is its last reply."""
    if value is None or isinstance(value, str):
        return str(value or "")
    turns = _turns(value)
    return turns[-1].content if turns and turns[-1].role == "assistant" else write_json(value)


def _turns(value: Any) -> list[Message] | None:
    if not (value and isinstance(value, list)):
        return None
    if not all(isinstance(one, dict) and (one.get("role") or one.get("from")) for one in value):
        return None
    return list(map(_turn, value))


def _turn(message: dict[str, Any]) -> Message:
    given = str(message.get("role") or message["from"]).lower()
    if (role := _ROLES.get(name := unicodedata.normalize("NFKC", given).strip(" ."))) is None:
        raise BadRow(f"a chat message has the role {quoted_excerpt(given)}. Write system, user or assistant.")
    content, calls = (
        message.get("content", message.get("value")),
        message.get("tool_calls") or message.get("function_call"),
    )
    if name in _CALLERS:
        content, calls = None, content
    parts = content if isinstance(content, list) else [] if calls and not content else [content]
    texts = [part.get("text") if isinstance(part, dict) else part for part in parts]
    if not all(isinstance(text, str) for text in texts):
        raise BadRow("a chat message holds something other than text. Remove the row.")
    calls = read_structure(calls.strip()) or calls if isinstance(calls, str) else calls
    for written in map(write_json, calls if isinstance(calls, list) else [calls] if calls else []):
        if not (call := read_call(written)):
            raise BadRow(
                f"a tool call lacks a name, or arguments in JSON: {quoted_excerpt(written)}. Repair it."
            )
        texts.append(call.written())
    return Message(role, "\n".join(map(str, texts)))
