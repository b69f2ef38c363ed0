"""Finds a chat template's syntax for tool calls, by having the template render a sample call."""

import json
import re
from typing import Any, NamedTuple

from jinja2 import TemplateError

from swarmnode.data.tool_calls import CALL, END_OF_CALL, TOOL_ROLE, ToolCall, leading_json

_NAME, _ARGUMENTS, _REPLY, _RESULT = "probe_tool", {"probe_key": 0}, "Probe reply", "Probe result"
_SCHEMA = {
    "type": "function",
    "function": {"name": _NAME, "description": "", "parameters": {"type": "object", "properties": {}}},
}


class ToolSyntax(NamedTuple):
    """A model writes a call as `before`, the tool's name, `between`, the JSON arguments, and `after`."""

    before: str
    between: str
    after: str

    def to_neutral(self, text: str) -> str:
        """Rewrites a call in this syntax to the neutral form. Text without a valid call is unchanged."""
        loose = [r"\s*".join(map(re.escape, part.split())) for part in (self.before, self.between)]
        found = re.search(rf"{loose[0]}\s*([\w.-]+)\s*{loose[1]}", text)
        arguments = leading_json(text[found.end() :]) if found else None
        arguments = leading_json(arguments) if isinstance(arguments, str) else arguments
        if found and isinstance(arguments, dict):
            return text[: found.start()] + ToolCall(found[1], arguments).written()
        return text


NEUTRAL_SYNTAX = ToolSyntax(f'{CALL}\n{{"name": "', '", "arguments": ', f"}}\n{END_OF_CALL}")


def find_syntax(tokenizer: Any) -> ToolSyntax | None:
    """The template's tool syntax. None if it has no tools, or does not write their arguments as JSON."""

    def render(*messages: object) -> str:
        chat = [{"role": "user", "content": "?"}, *messages]
        return str(tokenizer.apply_chat_template(chat, tools=[_SCHEMA], tokenize=False))

    if not tokenizer.chat_template:
        return None
    reply = {"role": "assistant", "content": _REPLY}
    call = {"type": "function", "function": {"name": _NAME, "arguments": _ARGUMENTS}}
    try:
        start, _, end = render(reply).partition(_REPLY)
        calling = render({"role": "assistant", "content": "", "tool_calls": [call]})
        has_results = _RESULT in render(reply, {"role": TOOL_ROLE, "content": _RESULT})
    except (TemplateError, TypeError):
        return None
    written = calling.removeprefix(start).removesuffix(end)
    found = re.fullmatch(f"(.+){_NAME}(.+){re.escape(json.dumps(_ARGUMENTS))}(.*)", written, re.DOTALL)
    is_whole = start + written + end == calling
    return ToolSyntax(*found.groups()) if found and is_whole and has_results and _NAME in start else None
