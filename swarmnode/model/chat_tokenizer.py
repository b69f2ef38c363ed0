"""Text to tokens and back, with this node's own tokenizer and chat template."""

import copy
import json
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache
from itertools import chain
from typing import Any, Self

from jinja2 import TemplateError
from tokenizers import AddedToken

from swarmnode.data.answers.markup import END_OF_THINKING, THINK
from swarmnode.data.tool_calls import CALL, TOOL_ROLE, in_text_form, read_call
from swarmnode.model.tool_syntax import NEUTRAL_SYNTAX, ToolSyntax, find_syntax
from swarmnode.types import Message, Prompt, Turn

# Tokenizers treat the start of a text specially, so a completion is encoded after this text.
_ANCHOR = "Answer:"
PLAIN_CHAT = "plain_chat"  # the variable that turns off the swarm's prompt in an export's template
PLACEHOLDER = "\N{OBJECT REPLACEMENT CHARACTER}"  # stands for a message's text in a rendered template


class ChatTokenizer:
    def __init__(self, tokenizer: Any, end_tokens: Iterable[int]) -> None:
        self.tokenizer = tokenizer
        self.end_tokens = frozenset({*end_tokens, tokenizer.eos_token_id} - {None})
        self._tool_syntax = find_syntax(tokenizer)
        self._reply_channel = ""
        self._reply_channel = self._find_reply_channel()
        self._for_plain_text = self._with_turn_markers_special()
        self._end_of_turn = self._find_end_of_turn()
        self.end_tokens |= set(self._end_of_turn)
        self._anchor = self._plain(_ANCHOR)
        self._piece = lru_cache(maxsize=65536)(lambda token: self._decode([token]))
        self._template_after_turn = cache(self._render_after_turn)

    @classmethod
    def of(cls, model: Any, tokenizer: Any) -> Self:
        ends = model.generation_config.eos_token_id
        return cls(tokenizer, ends if isinstance(ends, list) else [ends])

    def prompt(self, prompt: Prompt) -> list[int]:
        return [token for tokens, _ in self.segments(prompt) for token in tokens]

    def segments(self, prompt: Prompt) -> Iterator[tuple[list[int], Turn | None]]:
        """Yields (tokens, turn) for each turn of the model, and (tokens, None) for the text around the turns.

        Turns are appended, never templated again, so training sees exactly the tokens that sampling saw.
        """
        text = self.prompt_text(prompt)
        yield list(self.tokenizer.encode(text, add_special_tokens=not self.tokenizer.chat_template)), None
        for turn in prompt.turns:
            tokens = self.completion(prompt, turn)
            yield tokens, turn
            yield self.observation(turn.observation, prompt, tokens), None

    def prompt_text(self, prompt: Prompt) -> str:
        """All that comes before the model's first turn."""
        messages, tools = prompt.messages, prompt.tools
        if tools and not self._tool_syntax:
            messages, tools = tuple(in_text_form(messages, tools)), ()
        return self.render(messages, thinking=prompt.thinking, tools=tools) + prompt.opening

    def around_observation(self, blank: Message, prompt: Prompt) -> list[str]:
        """The text before and after an environment's message, whose content must be PLACEHOLDER."""
        role, content = blank if self._tool_syntax else in_text_form([blank])[0]
        between_turns = self._template_after_turn((role,), prompt.thinking) + prompt.opening
        return between_turns.replace(PLACEHOLDER, content).split(PLACEHOLDER)

    @property
    def call_syntax(self) -> ToolSyntax:
        """How this model writes a tool call."""
        return self._tool_syntax or NEUTRAL_SYNTAX

    def completion(self, prompt: Prompt, turn: Turn) -> list[int]:
        """A turn's tokens: the sampled tokens for this node's turn, or a peer's text in this node's tokens.

        A finished peer's turn gets an end token only if its text lacks the stop string. Replacing the stop
        string would train on a token that nobody sampled, and wrong answers would then teach the model not to
        stop.
        """
        if turn.tokens is not None:
            return list(turn.tokens)
        if prompt.tools and turn.finished and (tokens := self._native_call(turn.text, prompt.stop)):
            return tokens
        needs_end = turn.finished and not (prompt.stop and turn.text.endswith(prompt.stop))
        # A model without a chat template ends a line far more readily than a document.
        ends_with_line = needs_end and prompt.stop == "\n" and not self.tokenizer.chat_template
        text = turn.text + "\n" if ends_with_line else turn.text
        tokens = self._plain(_ANCHOR + text)
        cut = len(self._anchor)
        tokens = tokens[cut:] if tokens[:cut] == self._anchor else self._plain(text)
        return tokens + self._end_of_turn if needs_end and not ends_with_line else tokens

    def in_spans(self, tokens: Sequence[int], spans: Sequence[tuple[int, int]]) -> list[bool]:
        """For each token, whether it ends inside one of these spans of the turn's characters."""

        def tokens_before(character: int) -> int:
            return bisect_right(range(1, len(tokens)), character, key=lambda n: len(self._decode(tokens[:n])))

        inside = {place for span in spans for place in range(*map(tokens_before, span))}
        return [place in inside for place in range(len(tokens))]

    def is_finished(self, tokens: Sequence[int], stop: str | None) -> bool:
        if tokens[-1] in self.end_tokens:
            return True
        if not stop or stop[-1] not in self._piece(tokens[-1]):
            return False
        return stop in self._decode(tokens[-len(stop) :])

    def turn(self, tokens: Sequence[int], logprobs: Sequence[float], prompt: Prompt) -> Turn:
        """Decodes sampled tokens. A tool call in this model's own syntax is rewritten to the neutral form."""
        text, stop = self._decode(tokens[:-1] if tokens[-1] in self.end_tokens else tokens), prompt.stop
        if stop and stop in text:
            text = text.partition(stop)[0] + stop
        if prompt.tools and self._tool_syntax:
            text = self._tool_syntax.to_neutral(text)
        return Turn(text, self.is_finished(tokens, stop), tuple(tokens), tuple(logprobs))

    def _native_call(self, text: str, stop: str | None) -> list[int]:
        """A peer's tool call in this model's syntax. Empty if it is absent or spells special tokens."""
        before, _, rest = text.rpartition(CALL)
        if not (self._tool_syntax and CALL in text and (call := read_call(rest))):
            return []
        peers = [before, call.name, json.dumps(call.arguments, ensure_ascii=False)]
        if any(self._plain(part) != self.tokenizer.encode(part, add_special_tokens=False) for part in peers):
            return []
        written = "".join(chain.from_iterable(zip(peers, self._tool_syntax, strict=True))).rstrip()
        tokens = list(self.tokenizer.encode(written, add_special_tokens=False))
        return tokens if stop and written.endswith(stop) else tokens + self._end_of_turn

    def _plain(self, text: str) -> list[int]:
        """Encodes a special token's spelling as ordinary text, so that peers cannot end or start a turn."""
        return list(self._for_plain_text.encode(text, add_special_tokens=False, split_special_tokens=True))

    def _with_turn_markers_special(self) -> Any:
        """The tokenizer for `_plain`, with all turn markers special. DeepSeek-R1's are not marked so."""
        if not self.tokenizer.chat_template:
            return self.tokenizer
        roles = ("system", "user", "assistant", "user")
        around = self.render([Message(role, PLACEHOLDER) for role in roles])
        around += self._render_after_turn([TOOL_ROLE]) if self._tool_syntax else ""
        markers = [
            AddedToken(token.content, special=True, normalized=token.normalized)
            for token in self.tokenizer.added_tokens_decoder.values()
            if not token.special
            and token.content not in (THINK, END_OF_THINKING)
            and re.fullmatch(r"[<\[].+[>\]]", token.content)
            and token.content in around
        ]
        if not markers:
            return self.tokenizer
        tokenizer = copy.deepcopy(self.tokenizer)
        tokenizer.add_tokens(markers, special_tokens=True)
        return tokenizer

    def _find_reply_channel(self) -> str:
        """The channel header that starts a reply in gpt-oss, or "". Without it, gpt-oss would think first."""
        asked = [Message("user", "?")]
        before = self.render([*asked, Message("assistant", _ANCHOR)], False).rpartition(_ANCHOR)[0]
        channel = before.removeprefix(self.render(asked))
        return channel if re.fullmatch(r"<\|channel\|>\w+<\|message\|>", channel) else ""

    def _decode(self, tokens: Sequence[int]) -> str:
        def decode(ids: list[int]) -> str:
            return str(self.tokenizer.decode(ids, clean_up_tokenization_spaces=False))

        return decode([*self._anchor, *tokens])[len(decode(self._anchor)) :]

    def observation(self, messages: Sequence[Message], prompt: Prompt, turn: Sequence[int]) -> list[int]:
        """Encodes an environment's messages. Their text may quote a peer, so it gets no special tokens."""
        if not messages:
            return []
        messages = messages if self._tool_syntax else in_text_form(messages)
        roles = tuple(message.role for message in messages)
        pieces = (self._template_after_turn(roles, prompt.thinking) + prompt.opening).split(PLACEHOLDER)
        tokens: list[int] = []
        for piece, content in zip(pieces, [*(message.content for message in messages), ""], strict=True):
            tokens += self.tokenizer.encode(piece, add_special_tokens=False) + self._plain(content)
        is_closed = bool(turn) and {turn[-1], tokens[0]} <= self.end_tokens
        return tokens[1:] if is_closed else tokens

    def _render_after_turn(self, roles: Sequence[str], thinking: bool = False) -> str:
        """The template's text after a model's turn, with a placeholder for each role's message."""
        blanks = (Message(role, PLACEHOLDER) for role in roles)
        exchange = (Message("user", "?"), Message("assistant", _ANCHOR), *blanks)
        return self.render(exchange, bool(roles), thinking).rpartition(_ANCHOR)[2]

    def render(
        self,
        messages: Sequence[Message],
        add_generation_prompt: bool = True,
        thinking: bool = False,
        tools: Sequence[str] = (),
    ) -> str:
        """Applies the chat template, and leaves no think block open: `Prompt.opening` opens it if needed."""
        if not self.tokenizer.chat_template:
            return "".join(
                f"Question: {text}\n" if role == "user" else f"{text}\n" for role, text in messages
            )
        try:
            text: str = self.tokenizer.apply_chat_template(
                [message._asdict() for message in messages],
                tokenize=False,
                add_generation_prompt=add_generation_prompt,
                enable_thinking=thinking,
                **{PLAIN_CHAT: True},
                tools=list(map(json.loads, tools)) or None,
            )
        except TemplateError:
            if messages[0].role != "system":
                raise
            # Some templates, such as Gemma 2's, refuse a system message.
            system, first, *rest = messages
            joined = Message(first.role, f"{system.content}\n\n{first.content}")
            return self.render([joined, *rest], add_generation_prompt, thinking, tools)
        if add_generation_prompt and text.rstrip().endswith(THINK):
            return text.rstrip().removesuffix(THINK) + (
                "" if thinking else f"{THINK}\n\n{END_OF_THINKING}\n\n"
            )
        return text + self._reply_channel if add_generation_prompt else text

    def _find_end_of_turn(self) -> list[int]:
        """The token that the template puts after a reply. In Gemma it differs from the end-of-text token."""
        if self.tokenizer.chat_template:
            closing = self._render_after_turn(()).strip()
            first = self.tokenizer.encode(closing, add_special_tokens=False)[:1]
            if first and first[0] in self.tokenizer.added_tokens_decoder:
                return list(first)
        return [] if self.tokenizer.eos_token_id is None else [self.tokenizer.eos_token_id]
