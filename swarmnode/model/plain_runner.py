"""The way that serves every architecture: padded batches through transformers' own code."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import GenerationConfig, LogitsProcessorList, StoppingCriteriaList

from swarmnode.inference.draw import draw_tokens
from swarmnode.model.runner import Generation, Request, Row


class PlainRunner:
    def __init__(self, model: Any) -> None:
        self._model = model

    def active(self) -> AbstractContextManager[None]:
        return nullcontext()

    @torch.no_grad()
    def sample(self, request: Request) -> list[Generation]:
        device = self._model.device
        ids, mask = self._padded([prompt for prompt in request.prompts for _ in range(request.count)], "left")
        drawn = [Generation() for _ in ids]
        done = [False] * len(ids)

        def force_our_draw(so_far: Tensor, logits: Tensor) -> Tensor:
            step = so_far.shape[1] - ids.shape[1]
            uniforms = None if request.uniforms is None else request.uniforms[:, step].to(device)
            tokens, logprobs = draw_tokens(logits, torch.arange(len(ids), device=device), uniforms)
            for number, (token, logprob) in enumerate(zip(tokens.tolist(), logprobs.tolist(), strict=True)):
                if not done[number]:
                    drawn[number].tokens.append(token)
                    drawn[number].logprobs.append(logprob)
                    done[number] = request.is_done(number, drawn[number].tokens)
            return torch.zeros_like(logits).scatter_(1, tokens[:, None], 1.0)

        # The model's own defaults, such as a repetition penalty, would change what is sampled.
        defaults, self._model.generation_config = self._model.generation_config, GenerationConfig()
        try:
            self._model.generate(
                input_ids=ids,
                attention_mask=mask,
                max_new_tokens=request.max_new_tokens,
                logits_processor=LogitsProcessorList([force_our_draw]),
                stopping_criteria=StoppingCriteriaList([lambda *_, **__: torch.tensor(done, device=device)]),
            )
        finally:
            self._model.generation_config = defaults
        return drawn

    def logprobs(self, rows: Sequence[Row]) -> Tensor:
        ids, mask = self._padded([row.inputs for row in rows], "right")
        logits = self._model(input_ids=ids, attention_mask=mask, use_cache=False).logits
        prompt_ends = torch.tensor([len(row.prompt) - 1 for row in rows], device=ids.device)
        predicting = mask.bool() & (torch.arange(ids.shape[1], device=ids.device) >= prompt_ends[:, None])
        targets = torch.tensor([token for row in rows for token in row.completion], device=ids.device)
        return -torch.nn.functional.cross_entropy(logits[predicting].float(), targets, reduction="none")

    def cost(self, rows: Sequence[Row]) -> int:
        return len(rows) * max(len(row.inputs) for row in rows)

    def _padded(self, sequences: Sequence[Sequence[int]], side: str) -> tuple[Tensor, Tensor]:
        tensors = [torch.tensor(sequence, device=self._model.device) for sequence in sequences]
        ids = pad_sequence(tensors, batch_first=True, padding_value=-1, padding_side=side)
        return ids.clamp(min=0), (ids >= 0).long()
