"""One episode as the decoding loop sees it: a stream of tokens in which turns and observations alternate."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from swarmnode.errors import StepFailed
from swarmnode.inference.engine import Generation
from swarmnode.model.chat_tokenizer import ChatTokenizer
from swarmnode.types import Message, Prompt, Turn


@dataclass
class Conversation:
    chat: ChatTokenizer
    prompt: Prompt
    max_new_tokens: int
    room: int  # tokens that the cache and the model's context still hold
    follow: Callable[[Turn], Sequence[Message]]
    _turn: Generation = field(default_factory=Generation)

    def after(self, token: int, logprob: float) -> Sequence[int]:
        """What the model reads next. It stops between turns if another whole one might not fit."""
        if not math.isfinite(logprob):
            raise StepFailed("the model's output is not finite")
        tokens, logprobs = self._turn.tokens, self._turn.logprobs
        tokens.append(token)
        logprobs.append(logprob)
        if len(tokens) < self.max_new_tokens and not self.chat.is_finished(tokens, self.prompt.stop):
            return (token,)
        self._turn = Generation()
        messages = self.follow(self.chat.turn(tokens, logprobs, self.prompt))
        observation = self.chat.observation(messages, self.prompt, tokens)
        self.room -= len(tokens) + len(observation)
        return (token, *observation) if messages and self.room >= self.max_new_tokens else ()
