"""Streams the replies of a trained model, or of its base model."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch

from swarmnode.errors import SwarmnodeError
from swarmnode.inference.engines.engine import Request
from swarmnode.trainer.policy import ModelPolicy
from swarmnode.types import Prompt, Turn


class Replier:
    def __init__(self, policy: ModelPolicy, max_new_tokens: int, temperature: float) -> None:
        """The policy's trainer must have the base model's weights as its start."""
        self._policy, self._limit, self._temperature = policy, max_new_tokens, temperature

    def reply(self, prompt: Prompt, is_base: bool, on_text: Callable[[str], None]) -> Turn:
        model, sampler, shown = self._policy.model, self._policy.sampler, ""
        tokens = model.chat.prompt(prompt)
        if (room := min(self._limit, model.context - len(tokens))) < 1:
            raise SwarmnodeError(
                f"The conversation has {len(tokens)} tokens, which fill this model's context.",
                "Send a shorter message. In a chat, /reset starts anew.",
            )

        def is_finished(_: int, so_far: Sequence[int]) -> bool:
            nonlocal shown
            turn = model.chat.turn(so_far, (), prompt)
            text = turn.text.rstrip("\N{REPLACEMENT CHARACTER}")  # a character may take several tokens
            on_text(text[len(shown) :])
            shown = text
            return turn.finished

        def generate() -> list[int]:
            options = model.check_for_stop, model.weight_changes, sampler.limits, self._temperature or 1
            return sampler.engine.generate(Request([tokens], 1, room, uniforms, is_finished, (), *options))[
                0
            ].tokens

        uniforms = torch.rand(1, room) if self._temperature else None
        with self._weights(is_base):
            return model.chat.turn(model.within_memory(generate), (), prompt)

    @contextmanager
    def _weights(self, is_base: bool) -> Iterator[None]:
        if is_base:
            self._policy.trainer.swap_with_start()
        try:
            yield
        finally:
            if is_base:
                self._policy.trainer.swap_with_start()
