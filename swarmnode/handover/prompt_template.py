"""Makes an export prompt itself as in training, so that a bare question gets the answer that `eval` scored.

The swarm's system prompt, instruction and opening words go into the chat template. Both the Jinja template
for transformers and the Go template for Ollama are built from one `PromptParts`.
"""

import json
from typing import NamedTuple

from swarmnode.envs.multi_turn.games import GAMES
from swarmnode.envs.rewards.formats import AnswerFormat, format_of
from swarmnode.model.chat_tokenizer import PLACEHOLDER, PLAIN_CHAT, ChatTokenizer
from swarmnode.protocol.manifest import Manifest
from swarmnode.types import Message

_JINJA = (
    "{%% if tools or %(plain_chat)s %%}%(original)s{%% else %%}"
    "{%% if messages[0]['role'] == 'system' %%}"
    "{{ %(before_system)s + messages[0]['content'] + %(after_system)s }}"
    "{%% else %%}{{ %(start)s }}{%% endif %%}"
    "{%% for message in messages if message['role'] != 'system' %%}{{ message['content'] }}"
    "{%% if message['role'] == 'assistant' %%}{{ %(end)s if loop.last else %(after_assistant)s }}"
    "{%% elif not loop.last %%}{{ %(after_user)s }}{%% else %%}"
    "{%% if not message['content'].endswith(%(instruction)s) %%}{{ %(instruction)s }}{%% endif %%}"
    "{{ %(closing)s if add_generation_prompt else %(end_of_question)s }}"
    "{%% endif %%}{%% endfor %%}{%% endif %%}"
)


class PromptParts(NamedTuple):
    """The text around the messages of a chat."""

    start: str  # before the first user message, with the swarm's or the model's own system prompt
    around_system: list[str]  # replaces `start` if the chat has a system message: before and after it
    after_user: str
    after_assistant: str
    instruction: str  # after the last user message
    closing: str  # after the instruction; it ends with the words that open the model's turn


def shared_format(manifest: Manifest | None) -> AnswerFormat | None:
    """The format in which all of a swarm's questions are asked, or None if some task adds its own prompt."""
    if manifest is None:
        return None
    if any(entry.sandbox or entry.tools or entry.package or entry.id in GAMES for entry in manifest.tasks):
        return None
    return format_of(manifest)


def prompt_parts(chat: ChatTokenizer, manifest: Manifest | None) -> PromptParts:
    style, system_prompt = shared_format(manifest), manifest.system_prompt if manifest else None

    def around(*roles: str, first: tuple[Message, ...] = ()) -> list[str]:
        messages = [*first, *(Message(role, PLACEHOLDER) for role in roles)]
        return chat.render(messages, thinking=bool(style and style.thinking)).split(PLACEHOLDER)

    default = (Message("system", system_prompt.replace(PLACEHOLDER, "")),) if system_prompt else ()
    start, after_user, after_assistant, closing = around("user", "assistant", "user", first=default)
    with_system = around("system", "user")
    return PromptParts(
        start,
        with_system[:2] if len(with_system) == 3 else [],
        after_user,
        after_assistant,
        f"\n{style.instruction}" if style and style.instruction else "",
        closing + (style.opening if style else ""),
    )


def jinja_template(chat: ChatTokenizer, manifest: Manifest | None) -> str | None:
    """The export's chat template, or None if the model's own template already prompts it as trained.

    Calls with `tools`, or with `plain_chat=True`, get the model's own template.
    """
    style, original = shared_format(manifest), chat.tokenizer.chat_template
    if not (style and original and (style.instruction or style.opening or style.system_prompt)):
        return None
    parts = prompt_parts(chat, manifest)
    exchange = [Message("user", PLACEHOLDER), Message("assistant", PLACEHOLDER)]
    before_system, after_system = parts.around_system or (parts.start, "\n\n")
    texts = parts._asdict() | {
        "before_system": before_system,
        "after_system": after_system,
        "end_of_question": chat.render(exchange[:1], add_generation_prompt=False).rpartition(PLACEHOLDER)[2],
        "end": chat.render(exchange, add_generation_prompt=False).rpartition(PLACEHOLDER)[2],
    }
    # A JSON string is also a Jinja string, so an organiser's text cannot act in the template.
    literals = {name: json.dumps(text, ensure_ascii=False) for name, text in texts.items()}
    own = chat.tokenizer.get_chat_template().removesuffix("\n")  # Jinja drops a template's last line break
    return _JINJA % (literals | {"plain_chat": PLAIN_CHAT, "original": own})
