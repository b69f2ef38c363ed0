"""A model in memory, which a sampler and a trainer share."""

import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import safetensors.torch
import torch

from swarmnode.config.models import ModelSettings
from swarmnode.errors import StepFailed
from swarmnode.model import loading
from swarmnode.model.chat_tokenizer import ChatTokenizer
from swarmnode.model.gradient_checkpointing import GradientCheckpointing
from swarmnode.model.planning.plan import Plan
from swarmnode.model.planning.threads import Threads
from swarmnode.model.softmax_samples import SoftmaxSamples

log = logging.getLogger(__name__)
T = TypeVar("T")

_SMALLEST_MICRO_BATCH = 64


class LoadedModel:
    def __init__(
        self,
        name: str,
        folder: Path,
        plan: Plan,
        settings: ModelSettings,
        seed: int,
        saved_weights: Path | None,
    ) -> None:
        self.plan = plan
        self.version = 0
        self.weight_changes = 0  # unlike `version`, this also counts loading another node's adapter
        self.softmax_samples = SoftmaxSamples()  # the sampler adds to them, and the trainer uses them up
        self.check_for_stop: Callable[[], None] = lambda: None  # called before each forward pass; may raise
        module, tokenizer = loading.load_model(
            name,
            folder,
            torch.bfloat16 if plan.packed else plan.dtype,
            plan.device if plan.bits else None,
        )
        if plan.packed:
            loading.widen_all_but_matrices(module)
        self.adapter = (
            loading.add_adapter(module, settings.lora_rank, seed, saved_weights)
            if settings.tuning == "lora"
            else None
        )
        if plan.sharded:
            from swarmnode.model.sharding import shard

            shard(module, plan.device)
        self.module = module if plan.bits or plan.sharded else module.to(plan.device)
        self.chat = ChatTokenizer.of(module, tokenizer)
        self.context = loading.context_length(module)
        self.trainable = {name: value for name, value in module.named_parameters() if value.requires_grad}
        self.checkpointing = GradientCheckpointing(module)
        threads = Threads(settings.threads)

        def before_each_pass(*_: object) -> None:
            threads.adjust()
            self.check_for_stop()

        module.get_input_embeddings().register_forward_pre_hook(before_each_pass)

    def trainable_bytes(self) -> bytes:
        return safetensors.torch.save(
            {name: value.detach().contiguous() for name, value in self.trainable.items()}
        )

    @torch.no_grad()
    def load_trainable_bytes(self, version: int, data: bytes) -> None:
        for name, value in safetensors.torch.load(data).items():
            self.trainable[name].copy_(value)
        self.weights_changed(version)

    def weights_changed(self, version: int) -> None:
        self.version = version
        self.weight_changes += 1
        self.softmax_samples.clear()

    def within_memory(self, work: Callable[[], T]) -> T:
        """Runs `work`, and retries with a smaller plan each time that memory runs out."""
        while True:
            try:
                result = work()
                if self.plan.device == "mps":  # it shares the machine's memory, and gives none back unasked
                    torch.mps.empty_cache()
                return result
            except (MemoryError, RuntimeError) as error:
                if not loading.is_out_of_memory(error):
                    raise
            self._shrink()

    def _shrink(self) -> None:
        plan = self.plan
        if plan.micro_batch_tokens > _SMALLEST_MICRO_BATCH:
            plan = replace(
                plan,
                micro_batch_tokens=plan.micro_batch_tokens // 2,
                cache_tokens=plan.cache_tokens // 2,
            )
        elif not plan.gradient_checkpointing:
            plan = replace(plan, gradient_checkpointing=True)
        else:
            raise StepFailed("memory ran out even with the smallest batches")
        self.plan = plan
        torch.cuda.empty_cache()  # during a CUDA graph's capture, torch cannot give cached memory back
        log.warning(
            "Memory ran out. Trying again with micro-batches of %d tokens%s.",
            plan.micro_batch_tokens,
            " and gradient checkpointing" if plan.gradient_checkpointing else "",
        )
