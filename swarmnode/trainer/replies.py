"""Streams the replies of a trained model, or of its base model."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import cached_property
from typing import Any

import torch
from transformers import GenerationConfig

from swarmnode.errors import SwarmnodeError
from swarmnode.model.loading import context_length, load_model
from swarmnode.trainer.trained_model import TrainedModel
from swarmnode.types import Prompt, Turn


class Replier:
    def __init__(self, model: TrainedModel, device: str, max_new_tokens: int, temperature: float) -> None:
        self._model, self._device, self._limit, self._temperature = model, device, max_new_tokens, temperature
        # Reset the config, or the base model's own sampling settings would apply.
        model.module.to(device).generation_config = GenerationConfig()

    def reply(self, prompt: Prompt, is_base: bool, on_text: Callable[[str], None]) -> Turn:
        model, chat, shown = self._model, self._model.chat, ""
        tokens = chat.prompt(prompt)
        if (room := min(self._limit, context_length(model.module) - len(tokens))) < 1:
            raise SwarmnodeError(
                f"The conversation has {len(tokens)} tokens, which fill this model's context.",
                "Send a shorter message. In a chat, /reset starts anew.",
            )

        def is_finished(sequences: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
            nonlocal shown
            turn = chat.turn(sequences[0, len(tokens) :].tolist(), (), prompt)
            text = turn.text.rstrip("\N{REPLACEMENT CHARACTER}")  # a character may take several tokens
            on_text(text[len(shown) :])
            shown = text
            return torch.tensor([turn.finished], device=sequences.device)

        module = self._untuned if is_base and not model.adapter else model.module
        given = torch.tensor([tokens], device=self._device)
        sampling = (
            {"do_sample": True, "temperature": self._temperature, "top_k": 0} if self._temperature else {}
        )
        with model.adapter.disable_adapter() if is_base and model.adapter else nullcontext():
            written = module.generate(
                given,
                attention_mask=torch.ones_like(given),
                max_new_tokens=room,
                stopping_criteria=[is_finished],
                **sampling,
            )
        return chat.turn(written[0, len(tokens) :].tolist(), (), prompt)

    @cached_property
    def _untuned(self) -> Any:
        source = self._model.source
        module = load_model(source.name, source.folder, self._model.module.dtype)[0].to(self._device)
        module.generation_config = GenerationConfig()
        return module
