"""A decoding loop for each model runner. Both read the trainer's own weights."""

from functools import partial

import numpy as np
import torch
from torch import Tensor
from transformers import GenerationConfig, LogitsProcessorList, StoppingCriteriaList

from swarmnode.inference.cuda_graph import CudaGraphRecorder, Step
from swarmnode.inference.draw import draw_tokens
from swarmnode.inference.engine import Generation, Request
from swarmnode.inference.kv_cache import KVCache
from swarmnode.inference.static_kv_cache import StaticKVCache
from swarmnode.model.kernels.attention import hidden_states
from swarmnode.model.kernels.fused_lora import Stack
from swarmnode.model.kernels.lm_head import Head
from swarmnode.model.kernels.matmul import can_prepack, prepack
from swarmnode.model.plain_runner import PlainRunner
from swarmnode.model.shared_prefix_runner import SharedPrefixRunner


class SharedPrefixEngine:
    def __init__(self, runner: SharedPrefixRunner) -> None:
        self.runner = runner
        self.recorder: CudaGraphRecorder | None = None

    def generate(self, request: Request) -> list[Generation]:
        with self.runner.active():
            return self._with_packed_weights(request)

    @torch.inference_mode()
    def _with_packed_weights(self, request: Request) -> list[Generation]:
        packs = request.prepack and can_prepack(self.runner.head.weight)
        # The packed copies hold this round's adapter, and training can use their memory.
        packing: list[Stack | Head] = [*self.runner.stacks, self.runner.head] if packs else []
        try:
            for part in packing:
                part.packed = prepack(part.sampling_weight())
            return self._decode(request)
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
            # Copied first, so that the drawing is queued while a GPU is still busy with the model.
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
