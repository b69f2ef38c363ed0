"""Our own decoding loops, one for each model runner. Both sample from the trainer's weights, with no copy."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor
from transformers import GenerationConfig, LogitsProcessorList, StoppingCriteriaList

from swarmnode.inference.engines.continuous_batching import ContinuousBatch
from swarmnode.inference.engines.cuda_graph import CudaGraphRecorder, Step
from swarmnode.inference.engines.draw import draw_tokens
from swarmnode.inference.engines.engine import Awaited, Conversations, Generation, Request
from swarmnode.inference.engines.kv_cache import LONGEST_RUN, KVCache
from swarmnode.inference.engines.static_kv_cache import StaticKVCache
from swarmnode.model.kernels.attention import hidden_states
from swarmnode.model.kernels.fused_lora import Stack
from swarmnode.model.kernels.lm_head import Head
from swarmnode.model.kernels.matmul import can_prepack, prepack
from swarmnode.model.plain_runner import PlainRunner
from swarmnode.model.shared_prefix_runner import SharedPrefixRunner


class SharedPrefixEngine:
    refills = False  # whether it accepts any number of prompts, and starts each when there is room

    def __init__(self, runner: SharedPrefixRunner, recorder: CudaGraphRecorder | None = None) -> None:
        self.runner, self.recorder = runner, recorder

    @property
    def can_converse(self) -> bool:
        """Whether this engine can play several turns. CUDA graphs need the static cache, which cannot."""
        return self.refills or self.recorder is None

    def generate(self, request: Request) -> list[Generation]:
        with self.runner.active(), torch.inference_mode(), self._packed_weights(request.prepack):
            return self._decode(request)

    def converse(self, request: Conversations) -> None:
        with self.runner.active(), torch.inference_mode(), self._packed_weights(request.prepack):
            self._converse(request)

    @contextmanager
    def _packed_weights(self, wanted: bool) -> Iterator[None]:
        packs = wanted and can_prepack(self.runner.head.weight)
        # Free the packed weights afterwards: they hold this round's adapter, and training needs the memory.
        packing: list[Stack | Head] = [*self.runner.stacks, self.runner.head] if packs else []
        try:
            for part in packing:
                part.packed = prepack(part.sampling_weight())
            yield
        finally:
            for part in packing:
                part.packed = None

    def _decode(self, request: Request) -> list[Generation]:
        device = self.runner.model.device
        kind = KVCache if self.recorder is None else StaticKVCache
        cache = kind(request.prompts, request.count, request.max_new_tokens, device)
        run: Step = partial(hidden_states, self.runner.model, cache)
        outputs = [Generation() for _ in range(len(request.prompts) * request.count)]
        live = np.arange(len(outputs))
        for step in range(request.max_new_tokens):
            # Copy the rows first, so that sampling can be queued while the GPU is still running the model.
            rows = torch.as_tensor(cache.rows, device=device)
            uniforms = None if request.uniforms is None else request.uniforms[live, step].to(device)
            if step == 1 and self.recorder is not None:
                run = self.recorder.record(run)
            tokens, logprobs = draw_tokens(self.runner.head.logits(run()[cache.outputs]), rows, uniforms)
            chosen = tokens.cpu().numpy()
            for number, token, logprob in zip(live, chosen.tolist(), logprobs.tolist(), strict=True):
                outputs[number].tokens.append(token)
                outputs[number].logprobs.append(logprob)
            going = np.array(
                [not request.is_done(number, outputs[number].tokens) for number in live.tolist()]
            )
            if not going.any():
                break
            if self.recorder is not None:
                request.check_for_stop()
            live = live[going]
            cache.extend(going, chosen)
        return outputs

    def _converse(self, request: Conversations) -> None:
        """Plays episodes of several turns.

        In each step, some sample a token while others read an observation.
        """
        device = self.runner.model.device
        cache = KVCache(request.prompts, request.counts, request.room + LONGEST_RUN, device)
        # The tokens that each unfinished episode has still to read.
        unread: dict[int, Sequence[int]] = dict.fromkeys(range(sum(request.counts)), ())
        draws = np.zeros(len(unread), np.int64)
        while True:
            hidden, live = hidden_states(self.runner.model, cache)[cache.outputs], np.array(list(unread))
            if (is_ready := np.array([not tokens for tokens in unread.values()])).any():
                ready, rows = live[is_ready], torch.as_tensor(cache.rows[is_ready], device=device)
                uniforms = (
                    None if request.uniforms is None else request.uniforms[ready, draws[ready]].to(device)
                )
                tokens, logprobs = draw_tokens(self.runner.head.logits(hidden), rows, uniforms)
                draws[ready] += 1
                for number, token, logprob in zip(
                    ready.tolist(), tokens.tolist(), logprobs.tolist(), strict=True
                ):
                    following = request.after(number, token, logprob)
                    unread[number] = () if isinstance(following, Awaited) else following
            if not any(unread.values()):
                return
            cache.read([tuple(tokens[:LONGEST_RUN]) for tokens in unread.values()])
            unread = {number: tokens[LONGEST_RUN:] for number, tokens in unread.items() if tokens}


class PagedEngine(SharedPrefixEngine):
    """The engine for the compiled kernels, in C or Triton."""

    refills = True

    def _decode(self, request: Request) -> list[Generation]:
        outputs = [Generation() for _ in range(len(request.prompts) * request.count)]

        def after(number: int, token: int, logprob: float) -> Sequence[int]:
            output = outputs[number]
            output.tokens.append(token)
            output.logprobs.append(logprob)
            is_done = request.is_done(number, output.tokens) or len(output.tokens) == request.max_new_tokens
            return () if is_done else (token,)

        counts = [request.count] * len(request.prompts)
        episodes = Conversations(request.prompts, counts, request.max_new_tokens, request.uniforms, after)
        self._converse(
            replace(episodes, rows=request.rows, slots=request.slots, check_for_stop=request.check_for_stop)
        )
        return outputs

    def _converse(self, request: Conversations) -> None:
        ContinuousBatch(self.runner, request, self.recorder).run()


class PlainEngine:
    def __init__(self, runner: PlainRunner) -> None:
        self.runner = runner

    @torch.no_grad()
    def generate(self, request: Request) -> list[Generation]:
        model, device = self.runner.model, self.runner.model.device
        ids, mask = self.runner.padded(
            [prompt for prompt in request.prompts for _ in range(request.count)], "left"
        )
        outputs = [Generation() for _ in ids]
        done = [False] * len(ids)

        def force_our_draw(so_far: Tensor, logits: Tensor) -> Tensor:
            step = so_far.shape[1] - ids.shape[1]
            uniforms = None if request.uniforms is None else request.uniforms[:, step].to(device)
            tokens, logprobs = draw_tokens(logits, torch.arange(len(ids), device=device), uniforms)
            for number, (token, logprob) in enumerate(zip(tokens.tolist(), logprobs.tolist(), strict=True)):
                if not done[number]:
                    outputs[number].tokens.append(token)
                    outputs[number].logprobs.append(logprob)
                    done[number] = request.is_done(number, outputs[number].tokens)
            return torch.zeros_like(logits).scatter_(1, tokens[:, None], 1.0)

        # The model's own defaults, such as a repetition penalty, would change what is sampled.
        defaults, model.generation_config = model.generation_config, GenerationConfig()
        try:
            model.generate(
                input_ids=ids,
                attention_mask=mask,
                max_new_tokens=request.max_new_tokens,
                logits_processor=LogitsProcessorList([force_our_draw]),
                stopping_criteria=StoppingCriteriaList([lambda *_, **__: torch.tensor(done, device=device)]),
            )
        finally:
            model.generation_config = defaults
        return outputs
