"""Sampling from a model on this machine."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch

from swarmnode.errors import StepFailed
from swarmnode.inference.conversation import Conversation
from swarmnode.inference.engines.builtin_engines import SharedPrefixEngine
from swarmnode.inference.engines.engine import Conversations, Engine, Limits, Request
from swarmnode.inference.engines.engine_choice import choose_engine
from swarmnode.inference.engines.vllm_engine import VllmEngine, vllm_context
from swarmnode.inference.turns import TurnRequest, take_one_turn
from swarmnode.model.loaded_model import LoadedModel
from swarmnode.model.planning.workload import OBSERVATION_TOKENS, Workload, planned_tokens
from swarmnode.types import Follow, Observation, Prompt, Turn


class LocalSampler:
    def __init__(self, model: LoadedModel, engine: Engine) -> None:
        self.engine, self._model = engine, model

    @property
    def version(self) -> int:
        return self._model.version

    @property
    def limits(self) -> Limits:
        plan = self._model.plan
        return Limits(plan.wave_rows, plan.cache_tokens, plan.micro_batch_tokens)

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
                model.check_for_stop,
                model.weight_changes,
                self.limits,
            )
            for number, output in enumerate(self.engine.generate(request)):
                if not math.isfinite(sum(output.logprobs)):
                    raise StepFailed("the model's output is not finite")
                place = wave[number // count]
                groups[place][number % count] = model.chat.turn(
                    output.tokens, output.logprobs, prompts[place]
                )

        def sample_all() -> None:
            for steps in sorted(set(room.values())):
                slots = {place: len(encoded[place]) + count * steps for place in room if room[place] == steps}
                for wave in self._waves(slots, count):
                    sample_wave(wave, steps)

        model.within_memory(sample_all)
        return groups

    def converse(self, request: TurnRequest, follow: Follow) -> list[int]:
        """Plays episodes of several turns.

        An engine that cannot do so, such as vLLM, samples one turn a call.
        """
        model, engine, limit = self._model, self.engine, request.max_new_tokens
        if not isinstance(engine, SharedPrefixEngine):
            return take_one_turn(self, request, follow, range(len(request.prompts)))
        encoded = [model.chat.prompt(prompt) for prompt in request.prompts]
        left = {place for place, tokens in enumerate(encoded) if len(tokens) + limit <= model.context}
        too_long = take_one_turn(self, request, follow, sorted(set(range(len(encoded))) - left))
        wanted = request.max_turns * (limit + OBSERVATION_TOKENS)
        planned = planned_tokens(limit, request.max_turns)
        generator = torch.Generator().manual_seed(request.seed)

        def noting(place: int, number: int, turn: Turn) -> Observation:
            left.discard(place)  # if memory runs out, its prompt is out of date
            return follow(place, number, turn)

        def converse_in(wave: list[int]) -> None:
            counts, longest = (
                [request.counts[place] for place in wave],
                max(len(encoded[place]) for place in wave),
            )
            slots = model.plan.cache_tokens
            together = min(len(wave), max(1, slots // (longest + max(counts) * planned)))
            spare = (slots // together - longest) // max(counts)
            room = max(limit, min(wanted, spare, model.context - longest))
            episodes = [
                Conversation(model.chat, request.prompts[place], limit, room, partial(noting, place, number))
                for place in wave
                for number in range(request.counts[place])
            ]
            engine.converse(
                Conversations(
                    [encoded[place] for place in wave],
                    counts,
                    room,
                    None if request.greedy else torch.rand(len(episodes), room, generator=generator),
                    lambda number, token, logprob: episodes[number].after(token, logprob),
                    model.check_for_stop,
                    model.weight_changes,
                    self.limits,
                )
            )

        model.within_memory(lambda: converse_in(sorted(left)) if left else None)
        return too_long

    def try_vllm(self, folder: Path, work: Workload, text: list[int], required: bool) -> None:
        model, builtin = self._model, self.engine
        context = vllm_context(model.context, work)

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

    def _waves(self, slots: dict[int, int], count: int) -> list[list[int]]:
        """Splits prompts into batches of like length, since each gets as many cache slots as the longest."""
        if slots and isinstance(self.engine, SharedPrefixEngine):
            return [list(slots)]
        plan, waves = self._model.plan, list[list[int]]()
        for index in sorted(slots, key=slots.__getitem__):
            prompts = len(waves[-1]) + 1 if waves else math.inf
            if prompts * slots[index] <= plan.cache_tokens and prompts * count <= plan.wave_rows:
                waves[-1].append(index)
            else:
                waves.append([index])
        return waves
