"""A transformers model as a policy."""

import copy
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor

from swarmnode.config.settings import Settings
from swarmnode.errors import SwarmnodeError
from swarmnode.inference.engines import BuiltinEngine, Sampler, choose_sampler
from swarmnode.inference.probe import choose_path
from swarmnode.inference.vllm_engine import VllmEngine
from swarmnode.model import loading
from swarmnode.model.chat_tokenizer import ChatTokenizer
from swarmnode.model.kernels.bf16_storage import widen_all_but_matrices
from swarmnode.model.plan import Plan
from swarmnode.model.runner import Request, Row
from swarmnode.model.threads import Threads
from swarmnode.recipes.grpo import advantages
from swarmnode.trainer.gradient_checkpointing import GradientCheckpointing
from swarmnode.trainer.state import load_good, load_state, save_state
from swarmnode.trainer.trainer import Example, Learner
from swarmnode.types import Lesson, Prompt, Sample, StepFailed, StepReport

log = logging.getLogger(__name__)
T = TypeVar("T")

_PROBE_TEXT = "The sun rises in the east and sets in the west, and the day ends when it has gone down."
_SMALLEST_MICRO_BATCH = 64
_VLLM_PROMPT_TOKENS = 2048  # vLLM must have cache for the longest sequence that it is told of


class ModelPolicy:
    def __init__(self, name: str, folder: Path, plan: Plan, settings: Settings, seed: int) -> None:
        self.plan = plan
        self.model, tokenizer = loading.load_model(
            name, folder, torch.bfloat16 if plan.narrow else plan.dtype
        )
        if plan.narrow:
            widen_all_but_matrices(self.model)
        self.adapter = (
            loading.add_adapter(self.model, settings.lora_rank, seed) if settings.tuning == "lora" else None
        )
        self.model.to(plan.device)
        ends = self.model.generation_config.eos_token_id
        self.encoding = ChatTokenizer(tokenizer, ends if isinstance(ends, list) else [ends])
        self._context = loading.context_length(self.model)
        self._probe_text = tokenizer.encode(_PROBE_TEXT)
        self.path = choose_path(self.model, plan.dtype, self._probe_text)
        loading.release_weight_files(self.model)
        if self.adapter is None and settings.kl:
            self._frozen_copy = choose_path(copy.deepcopy(self.model), plan.dtype, self._probe_text)
        self.trainable = {name: value for name, value in self.model.named_parameters() if value.requires_grad}
        self._recompute = GradientCheckpointing(self.model)
        self.learner = self.new_learner(settings)
        self.check_for_stop: Callable[[], None] = lambda: None  # called often; it may raise to abandon work
        self._threads = Threads(settings.threads)
        self.model.get_input_embeddings().register_forward_pre_hook(self._before_each_pass)
        self.sampler: Sampler = BuiltinEngine(self.path)
        if plan.vllm_cache:
            self.sampler = self._vllm_or_builtin(folder, settings)

    def new_learner(self, settings: Settings) -> Learner:
        return Learner(self.path, self._recompute, list(self.trainable.values()), self._reference, settings)

    def sample(
        self, prompts: Sequence[Prompt], count: int, max_new_tokens: int, seed: int, greedy: bool = False
    ) -> list[list[Sample]]:
        encoded = [self.encoding.prompt(prompt) for prompt in prompts]
        longest = max(map(len, encoded), default=0)
        if longest >= self._context:
            raise SwarmnodeError(
                f"A question takes {longest} tokens and the model reads only {self._context}. "
                "Choose lower levels with --tasks, or another model."
            )
        steps = min(max_new_tokens, self._context - longest)
        uniforms = torch.rand(len(prompts), count, steps, generator=torch.Generator().manual_seed(seed))

        def sample_wave(wave: list[int]) -> Iterator[tuple[int, list[Sample]]]:
            stops = [prompts[index].stop for index in wave for _ in range(count)]
            request = Request(
                [encoded[index] for index in wave],
                count,
                steps,
                None if greedy else uniforms[wave].flatten(0, 1),
                lambda number, tokens: self.encoding.is_finished(tokens, stops[number]),
                stops[::count],
                self.plan.prepack,
                self.check_for_stop,
            )
            drawn = self.sampler.sample(request)
            if not all(math.isfinite(sum(one.logprobs)) for one in drawn):
                raise StepFailed("the model's output is not finite")
            samples = [
                self.encoding.sample(d.tokens, d.logprobs, s) for d, s in zip(drawn, stops, strict=True)
            ]
            return ((index, samples[place * count : (place + 1) * count]) for place, index in enumerate(wave))

        def sample_all() -> list[list[Sample]]:
            waves = _waves([len(prompt) + count * steps for prompt in encoded], count, self.plan)
            groups = dict(group for wave in waves for group in sample_wave(wave))
            return [groups[index] for index in range(len(prompts))]

        return self._within_memory(sample_all)

    def learn(self, lessons: Sequence[Lesson]) -> StepReport:
        groups = [[] if lesson.flat else self._examples(lesson) for lesson in lessons]
        trained = tuple(bool(group) for group in groups)
        if not any(trained):
            return StepReport(trained)
        groups = [group for group in groups if group]
        self.sampler.weights_changed()
        figures = self._within_memory(lambda: self.learner.update(groups, self.plan))
        tokens = sum(len(example.row.completion) for group in groups for example in group)
        return replace(figures, trained=trained, tokens=tokens)

    def mark_good(self) -> None:
        self.learner.good = {
            name: value.detach().to("cpu", copy=True) for name, value in self.trainable.items()
        }

    @torch.no_grad()
    def roll_back(self) -> None:
        for name, value in self.learner.good.items():
            self.trainable[name].copy_(value)
        self.learner.optimizer.state.clear()  # its momentum points the way that went wrong
        self.sampler.weights_changed()

    def save(self, folder: Path) -> None:
        save_state(folder, self.trainable, self.learner.optimizer, self.learner.good)

    def load(self, folder: Path, with_optimizer: bool = True) -> None:
        self.sampler.weights_changed()
        load_state(folder, self.trainable, self.learner.optimizer if with_optimizer else None)
        self.learner.good = load_good(folder) if with_optimizer else {}

    def _vllm_or_builtin(self, folder: Path, settings: Settings) -> Sampler:
        groups, steps = settings.questions(alone=True) or 1, settings.max_new_tokens or 16
        context = min(self._context, _VLLM_PROMPT_TOKENS + steps)

        def start() -> Sampler:
            if self.adapter is None:
                raise ValueError("it needs --tuning lora")
            return VllmEngine(folder, self.adapter, self.encoding.end_tokens, context, self.plan.vllm_cache)

        uniforms = torch.rand(groups * settings.group_size, steps, generator=torch.Generator().manual_seed(0))
        trial = Request(
            [self._probe_text] * groups,
            settings.group_size,
            steps,
            uniforms,
            lambda *_: False,
            [None] * groups,
        )
        sampler = choose_sampler(self.sampler, start, settings, trial)
        if sampler is not self.sampler:
            self._context = context
        return sampler

    def _before_each_pass(self, *_: Any) -> None:
        self._threads.adjust()
        if not self.learner.stepping:
            self.check_for_stop()

    def _examples(self, lesson: Lesson) -> list[Example]:
        """None of a peer's group is used if any of it is beyond this model's context."""
        prompt = tuple(self.encoding.prompt(lesson.prompt))
        examples = [
            Example(
                Row(prompt, tuple(self.encoding.completion(lesson.prompt, sample))),
                advantage,
                sample.logprobs,
                self.encoding.unchecked_tokens(lesson.prompt, sample),
            )
            for sample, advantage in zip(lesson.samples, advantages(lesson.rewards), strict=True)
            if sample.taught
        ]
        if any(len(example.row.inputs) > self._context for example in examples):
            return []
        return [example for example in examples if example.row.completion]

    @torch.no_grad()
    def _reference(self, rows: Sequence[Row]) -> Tensor:
        if self.adapter is None:
            with self._frozen_copy.active():
                return self._frozen_copy.logprobs(rows)
        with self.adapter.disable_adapter(), self.path.active():
            return self.path.logprobs(rows)

    def _within_memory(self, work: Callable[[], T]) -> T:
        while True:
            try:
                return work()
            except (MemoryError, RuntimeError) as error:
                said = str(error).lower()
                if not (
                    isinstance(error, MemoryError) or "out of memory" in said or "allocate memory" in said
                ):
                    raise
            self._shrink()

    def _shrink(self) -> None:
        plan = self.plan
        if plan.micro_batch_tokens > _SMALLEST_MICRO_BATCH:
            plan = replace(
                plan,
                micro_batch_tokens=plan.micro_batch_tokens // 2,
                cache_tokens=plan.cache_tokens // 2,
                prepack=False,
            )
        elif not plan.gradient_checkpointing:
            plan = replace(plan, gradient_checkpointing=True)
        else:
            raise StepFailed("memory ran out even with the smallest batches")
        self.plan = plan
        torch.cuda.empty_cache()  # while a step is being recorded, torch cannot give cached memory back
        log.warning(
            "Memory ran out. Trying again with micro-batches of %d tokens%s.",
            plan.micro_batch_tokens,
            " and gradient checkpointing" * plan.gradient_checkpointing,
        )


def _waves(slots: Sequence[int], count: int, plan: Plan) -> list[list[int]]:
    """Prompts of like length go together, since each gets as many cache slots as the longest."""
    waves: list[list[int]] = []
    for index in sorted(range(len(slots)), key=slots.__getitem__):
        prompts = len(waves[-1]) + 1 if waves else math.inf
        if prompts * slots[index] <= plan.cache_tokens and prompts * count <= plan.wave_rows:
            waves[-1].append(index)
        else:
            waves.append([index])
    return waves
