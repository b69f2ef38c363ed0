"""Makes an export prompt itself as in training, so that a bare question gets the answer that `eval` scored.

The swarm's system prompt, tools, instruction and opening words go into the chat template. Both the Jinja
template for transformers and the Go template for Ollama are built from one `PromptParts`.
"""

import json
from dataclasses import replace
from typing import NamedTuple

from swarmnode.data.tool_calls import TOOL_ROLE
from swarmnode.envs.prompting import Prompting
from swarmnode.model.chat_tokenizer import PLACEHOLDER, PLAIN_CHAT, ChatTokenizer
from swarmnode.types import Message, Prompt

_JINJA = (
    "{%% if tools or %(plain_chat)s %%}%(original)s{%% else %%}"
    "{%% if messages[0]['role'] == 'system' %%}"
    "{{ %(before_system)s + messages[0]['content'] + %(after_system)s }}"
    "{%% else %%}{{ %(start)s }}{%% endif %%}"
    "{%% set chat = messages | rejectattr('role', 'equalto', 'system') | list %%}"
    "{%% for message in chat %%}{{ message['content'] or '' }}"
    "{%% set later = chat[loop.index:] | map(attribute='role') | list %%}"
    "{%% if message['role'] == 'assistant' %%}"
    "{%% for call in (message['tool_calls'] or [])[:1] %%}{{ %(before_call)s + call['function']['name'] }}"
    "{{ %(before_arguments)s }}{{ call['function']['arguments'] | tojson }}{{ %(after_call)s }}{%% endfor %%}"
    "{{ %(end)s if loop.last else %(before_result)s if later[0] == 'tool' else %(after_assistant)s }}"
    "{%% elif message['role'] == 'tool' %%}{{ %(after_result)s }}"
    "{%% elif 'user' in later or (later and 'tool' not in later) %%}{{ %(after_user)s }}{%% else %%}"
    "{%% if not message['content'].endswith(%(instruction)s) %%}{{ %(instruction)s }}{%% endif %%}"
    "{{ %(closing)s if add_generation_prompt or later else %(end_of_question)s }}"
    "{%% endif %%}{%% endfor %%}{%% endif %%}"
)


class PromptParts(NamedTuple):
    """The text around the messages of a chat."""

    start: str  # before the first user message, with the swarm's or the model's system prompt, and the tools
    around_system: list[str]  # replaces `start` if the chat has a system message: before and after it
    after_user: str
    after_assistant: str
    instruction: str  # after the last user message
    closing: str  # after the instruction; it ends with the words that open the model's turn
    before_result: str  # between a turn that calls a tool and the tool's result
    after_result: str  # it ends as `closing` does


def prompt_parts(
    chat: ChatTokenizer, prompting: Prompting | None, system_prompt: str | None = None
) -> PromptParts:
    """The parts for `prompting`. A swarm that has no one prompt may still have a `system_prompt`."""
    asking, instruction = Prompt(()), ""
    if prompting:
        style = prompting.style
        asking = Prompt((), style.opening, thinking=style.thinking, tools=prompting.tools)
        system_prompt, instruction = style.system_prompt, style.instruction

    def around(*roles: str, first: tuple[Message, ...] = ()) -> list[str]:
        messages = (*first, *(Message(role, PLACEHOLDER) for role in roles))
        return chat.prompt_text(replace(asking, messages=messages)).split(PLACEHOLDER)

    default = (Message("system", system_prompt.replace(PLACEHOLDER, "")),) if system_prompt else ()
    start, after_user, after_assistant, closing = around("user", "assistant", "user", first=default)
    with_system = around("system", "user")
    return PromptParts(
        start,
        with_system[:2] if len(with_system) == 3 else [],
        after_user,
        after_assistant,
        f"\n{instruction}" if instruction else "",
        closing,
        *chat.around_observation(Message(TOOL_ROLE if asking.tools else "user", PLACEHOLDER), asking),
    )


def jinja_template(chat: ChatTokenizer, prompting: Prompting | None) -> str | None:
    """The export's chat template, or None if the model's own template already prompts it as trained.

    Calls with `tools`, or with `plain_chat=True`, get the model's own template.
    """
    if not (prompting and chat.tokenizer.chat_template):
        return None
    style = prompting.style
    if not (style.instruction or style.opening or style.system_prompt or prompting.tools):
        return None
    parts = prompt_parts(chat, prompting)
    exchange = [Message("user", PLACEHOLDER), Message("assistant", PLACEHOLDER)]
    before_system, after_system = parts.around_system or (parts.start, "\n\n")
    texts = parts._asdict() | {
        "before_system": before_system,
        "after_system": after_system,
        "end_of_question": chat.render(exchange[:1], add_generation_prompt=False).rpartition(PLACEHOLDER)[2],
        "end": chat.render(exchange, add_generation_prompt=False).rpartition(PLACEHOLDER)[2],
        **dict(zip(("before_call", "before_arguments", "after_call"), chat.call_syntax, strict=True)),
    }
    # A JSON string is also a Jinja string, so an organiser's text cannot act in the template.
    literals = {name: json.dumps(text, ensure_ascii=False) for name, text in texts.items()}
    own = chat.tokenizer.get_chat_template().removesuffix("\n")  # Jinja drops a template's last line break
    return _JINJA % (literals | {"plain_chat": PLAIN_CHAT, "original": own})
