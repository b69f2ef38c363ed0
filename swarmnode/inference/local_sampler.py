"""Sampling from a model on this machine."""

import math
from collections.abc import Sequence
from pathlib import Path

import torch

from swarmnode.errors import StepFailed
from swarmnode.inference.engine import Engine, Request
from swarmnode.inference.engine_choice import choose_engine
from swarmnode.inference.vllm_engine import VllmEngine
from swarmnode.model.loaded_model import LoadedModel
from swarmnode.model.plan import Plan
from swarmnode.model.workload import Workload
from swarmnode.types import Prompt, Turn

_VLLM_PROMPT_TOKENS = 2048  # vLLM must have cache for the longest sequence that it is told of


class LocalSampler:
    def __init__(self, model: LoadedModel, engine: Engine) -> None:
        self.engine, self._model = engine, model

    @property
    def version(self) -> int:
        return self._model.version

    def sample(
        self, prompts: Sequence[Prompt], count: int, max_new_tokens: int, seed: int, greedy: bool = False
    ) -> list[list[Turn]]:
        model = self._model
        encoded = {place: model.chat.prompt(prompt) for place, prompt in enumerate(prompts)}
        groups = [[Turn("", False, (), ())] * count for _ in prompts]  # for episodes that fill the context
        room = {place: min(max_new_tokens, model.context - len(tokens)) for place, tokens in encoded.items()}
        for place, prompt in enumerate(prompts):
            # A question must leave room for an answer, or its episodes would score 0 for being cut off.
            if room[place] < (1 if prompt.turns else min(max_new_tokens, model.context // 2)):
                groups[place] = groups[place] if prompt.turns else []
                del encoded[place], room[place]
        shape = len(prompts), count, max(room.values(), default=0)
        uniforms = torch.rand(shape, generator=torch.Generator().manual_seed(seed))

        def sample_wave(wave: list[int], steps: int) -> None:
            stops = [prompts[place].stop for place in wave for _ in range(count)]
            request = Request(
                [encoded[place] for place in wave],
                count,
                steps,
                None if greedy else uniforms[wave, :, :steps].flatten(0, 1),
                lambda number, tokens: model.chat.is_finished(tokens, stops[number]),
                stops[::count],
                model.plan.prepack,
                model.check_for_stop,
                model.weight_changes,
            )
            for number, output in enumerate(self.engine.generate(request)):
                if not math.isfinite(sum(output.logprobs)):
                    raise StepFailed("the model's output is not finite")
                turn = model.chat.turn(output.tokens, output.logprobs, stops[number])
                groups[wave[number // count]][number % count] = turn

        def sample_all() -> None:
            for steps in sorted(set(room.values())):
                slots = {place: len(encoded[place]) + count * steps for place in room if room[place] == steps}
                for wave in _waves(slots, count, model.plan):
                    sample_wave(wave, steps)

        model.within_memory(sample_all)
        return groups

    def try_vllm(self, folder: Path, work: Workload, text: list[int], required: bool) -> None:
        model, builtin = self._model, self.engine
        context = min(model.context, _VLLM_PROMPT_TOKENS + work.completion)

        def start() -> Engine:
            if model.adapter is None:
                raise ValueError("it needs --tuning lora")
            return VllmEngine(folder, model.adapter, model.chat.end_tokens, context, model.plan.vllm_cache)

        generator, stops = torch.Generator().manual_seed(0), [None] * work.groups
        uniforms = torch.rand(work.groups * work.group_size, work.completion, generator=generator)
        trial = Request(
            [text] * work.groups, work.group_size, work.completion, uniforms, lambda *_: False, stops
        )
        self.engine = choose_engine(builtin, start, required, trial)
        if self.engine is not builtin:
            model.context = context


def _waves(slots: dict[int, int], count: int, plan: Plan) -> list[list[int]]:
    """Prompts of like length go together, since each gets as many cache slots as the longest."""
    waves: list[list[int]] = []
    for index in sorted(slots, key=slots.__getitem__):
        prompts = len(waves[-1]) + 1 if waves else math.inf
        if prompts * slots[index] <= plan.cache_tokens and prompts * count <= plan.wave_rows:
            waves[-1].append(index)
        else:
            waves.append([index])
    return waves
