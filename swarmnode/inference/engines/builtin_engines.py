"""The built-in engines, one for each model runner. Both sample from the trainer's weights, with no copy."""

from collections.abc import Sequence

import torch
from torch import Tensor
from transformers import GenerationConfig, LogitsProcessorList, StoppingCriteriaList

from swarmnode.inference.engines.continuous_batching import ContinuousBatch
from swarmnode.inference.engines.cuda_graph import Recorder
from swarmnode.inference.engines.draw import draw_tokens
from swarmnode.inference.engines.engine import Conversations, Generation, Request
from swarmnode.inference.engines.kv_cache import KVCache
from swarmnode.model.plain_runner import PlainRunner
from swarmnode.model.shared_prefix_runner import SharedPrefixRunner
from swarmnode.model.softmax_samples import SoftmaxSamples


class SharedPrefixEngine:
    """Takes any number of prompts, and starts each when there is room."""

    def __init__(self, runner: SharedPrefixRunner, recorder: Recorder | None = None) -> None:
        self.runner, self.recorder = runner, recorder
        # A kept cache keeps its CUDA graphs and its last prompt. Otherwise training gets the memory.
        self.keeps_cache = False
        self.softmax_samples: SoftmaxSamples | None = None  # where to note them, for a trainer that uses them
        self._cache: KVCache | None = None
        self._cached_for: tuple[int | None, int] = None, 0  # the cache's limit of slots, and its weights

    def generate(self, request: Request) -> list[Generation]:
        outputs = [Generation() for _ in range(len(request.prompts) * request.count)]

        def after(number: int, token: int, logprob: float) -> Sequence[int]:
            output = outputs[number]
            output.tokens.append(token)
            output.logprobs.append(logprob)
            is_done = request.is_done(number, output.tokens) or len(output.tokens) == request.max_new_tokens
            return () if is_done else (token,)

        counts, room = [request.count] * len(request.prompts), request.max_new_tokens
        options = request.check_for_stop, request.weight_changes, request.limits, request.temperature
        self.converse(Conversations(request.prompts, counts, room, request.uniforms, after, *options))
        return outputs

    def converse(self, request: Conversations) -> None:
        cache = self._cache_for(request)
        with self.runner.active(), torch.inference_mode():
            ContinuousBatch(cache, self.runner.head, request, self.softmax_samples).run()
        if self.keeps_cache:
            self._cache, self._cached_for = cache, (request.limits.slots, request.weight_changes)

    def _cache_for(self, request: Conversations) -> KVCache:
        """Takes the kept cache if it is large enough. After a failure none is kept."""
        cache, self._cache, (kept_slots, kept_weights) = self._cache, None, self._cached_for
        longest, slots = max(map(len, request.prompts)), request.limits.slots
        least = 2 * longest + request.room  # one episode, beside the prompt before it
        if cache and slots == kept_slots and cache.capacity >= least:
            if kept_weights != request.weight_changes or cache.keep_only([]) < longest + request.room:
                cache.forget_prompt()
            return cache
        at_once = sum(map(len, request.prompts)) + sum(request.counts) * request.room
        wanted = slots if slots and self.keeps_cache else min(at_once, slots or at_once)
        return KVCache(self.runner, max(least, wanted), self.recorder)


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
            uniforms = None if request.uniforms is None else request.uniforms[:, step, None].to(device)
            tokens, logprobs = draw_tokens(
                logits, torch.arange(len(ids), device=device), uniforms, request.temperature
            )
            for number, ([token], [logprob]) in enumerate(
                zip(tokens.tolist(), logprobs.tolist(), strict=True)
            ):
                if not done[number]:
                    outputs[number].tokens.append(token)
                    outputs[number].logprobs.append(logprob)
                    done[number] = request.is_done(number, outputs[number].tokens)
            return torch.zeros_like(logits).scatter_(1, tokens, 1.0)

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
