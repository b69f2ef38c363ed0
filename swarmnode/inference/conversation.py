"""One episode as the decoding loop sees it: a stream of tokens in which turns and observations alternate."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field

from swarmnode.errors import StepFailed
from swarmnode.inference.engines.engine import Awaited, Generation
from swarmnode.model.chat_tokenizer import ChatTokenizer
from swarmnode.types import Message, Observation, Prompt, Turn


@dataclass
class Conversation:
    chat: ChatTokenizer
    prompt: Prompt
    max_new_tokens: int
    room: int  # tokens that still fit in the cache and the model's context
    follow: Callable[[Turn], Observation]
    _turn: Generation = field(default_factory=Generation)

    def after(self, token: int, logprob: float) -> Sequence[int] | Awaited:
        """Takes a sampled token and returns the tokens to read next.

        Ends the episode if no whole turn would fit.
        """
        if not math.isfinite(logprob):
            raise StepFailed("the model's output is not finite")
        tokens, logprobs = self._turn.tokens, self._turn.logprobs
        tokens.append(token)
        logprobs.append(logprob)
        if len(tokens) < self.max_new_tokens and not self.chat.is_finished(tokens, self.prompt.stop):
            return (token,)
        self._turn = Generation()
        said = self.follow(self.chat.turn(tokens, logprobs, self.prompt))
        if isinstance(said, Future):
            return Awaited(said, lambda: self._to_read(tokens, said.result()))
        return self._to_read(tokens, said)

    def _to_read(self, tokens: list[int], messages: Sequence[Message]) -> Sequence[int]:
        observation = self.chat.observation(messages, self.prompt, tokens)
        self.room -= len(tokens) + len(observation)
        return (tokens[-1], *observation) if messages and self.room >= self.max_new_tokens else ()
