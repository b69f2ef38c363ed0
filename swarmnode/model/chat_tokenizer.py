"""Text to tokens and back, with this node's own tokenizer and chat template."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

from swarmnode.types import Prompt, Sample

# Tokenizers treat the start of a text specially, so a completion is coded as what follows this.
_ANCHOR = "Answer:"


class ChatTokenizer:
    def __init__(self, tokenizer: Any, end_tokens: Iterable[int]) -> None:
        self.tokenizer = tokenizer
        self.end_tokens = frozenset({*end_tokens, tokenizer.eos_token_id} - {None})
        self._end_of_turn = self._find_end_of_turn()
        self.end_tokens |= set(self._end_of_turn)
        self._anchor = self._plain(_ANCHOR)
        self._piece = lru_cache(maxsize=65536)(lambda token: self._decode([token]))

    def prompt(self, prompt: Prompt) -> list[int]:
        if not self.tokenizer.chat_template:
            return list(self.tokenizer.encode(f"Question: {prompt.text}\n{prompt.opening}"))
        text = self._chat([{"role": "user", "content": prompt.text}], add_generation_prompt=True)
        return list(self.tokenizer.encode(text + prompt.opening, add_special_tokens=False))

    def completion(self, prompt: Prompt, sample: Sample) -> list[int]:
        """Our own samples keep the tokens that were drawn. A peer's text gets our tokens.

        It gets our ending only if it has none. Swapping one ending for another would train on a token
        that nobody drew, and the wrong answers among them would teach the model not to stop.
        """
        if sample.tokens is not None:
            return list(sample.tokens)
        needs_end = sample.finished and not (prompt.stop and sample.text.endswith(prompt.stop))
        # A model without a chat template ends a line far more readily than a document.
        ends_with_line = needs_end and prompt.stop == "\n" and not self.tokenizer.chat_template
        text = sample.text + "\n" * ends_with_line
        tokens = self._plain(_ANCHOR + text)
        cut = len(self._anchor)
        tokens = tokens[cut:] if tokens[:cut] == self._anchor else self._plain(text)
        return tokens + self._end_of_turn if needs_end and not ends_with_line else tokens

    def unchecked_tokens(self, prompt: Prompt, sample: Sample) -> int:
        """How many of the completion's tokens lie wholly within its unchecked text."""
        if not sample.unchecked:
            return 0
        tokens = self.completion(prompt, sample)
        return bisect_right(
            range(1, len(tokens)), sample.unchecked, key=lambda n: len(self._decode(tokens[:n]))
        )

    def is_finished(self, tokens: Sequence[int], stop: str | None) -> bool:
        if tokens[-1] in self.end_tokens:
            return True
        if not stop or stop[-1] not in self._piece(tokens[-1]):
            return False
        return stop in self._decode(tokens[-len(stop) :])

    def sample(self, tokens: Sequence[int], logprobs: Sequence[float], stop: str | None) -> Sample:
        text = self._decode(tokens[:-1] if tokens[-1] in self.end_tokens else tokens)
        if stop and stop in text:
            text = text.partition(stop)[0] + stop
        return Sample(text, self.is_finished(tokens, stop), tuple(tokens), tuple(logprobs))

    def _plain(self, text: str) -> list[int]:
        """A special token's spelling stays ordinary text: peers cannot end a turn or start one."""
        return list(self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True))

    def _decode(self, tokens: Sequence[int]) -> str:
        def decode(ids: list[int]) -> str:
            return str(self.tokenizer.decode(ids, clean_up_tokenization_spaces=False))

        return decode([*self._anchor, *tokens])[len(decode(self._anchor)) :]

    def _chat(self, messages: list[dict[str, str]], add_generation_prompt: bool) -> str:
        return str(
            self.tokenizer.apply_chat_template(
                messages, tokenize=False, add_generation_prompt=add_generation_prompt, enable_thinking=False
            )
        )

    def _find_end_of_turn(self) -> list[int]:
        """The special token that the template puts after an answer; Gemma's is not its end-of-text token."""
        if self.tokenizer.chat_template:
            turns = [{"role": "user", "content": "?"}, {"role": "assistant", "content": _ANCHOR}]
            closing = self._chat(turns, add_generation_prompt=False).rpartition(_ANCHOR)[2].strip()
            first = self.tokenizer.encode(closing, add_special_tokens=False)[:1]
            if first and first[0] in self.tokenizer.added_tokens_decoder:
                return list(first)
        return [] if self.tokenizer.eos_token_id is None else [self.tokenizer.eos_token_id]
