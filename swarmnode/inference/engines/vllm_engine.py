"""Sampling with vLLM, which is handed the adapter anew whenever it has changed."""

import os
import shutil
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch

from swarmnode.inference.engines.engine import Generation, Request
from swarmnode.model.planning.plan import VLLM_WORKSPACE
from swarmnode.model.planning.workload import Workload

_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)  # the only LoRA ranks that vLLM accepts
_PROMPT_TOKENS = 2048
_ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",  # this and the next variable turn off vLLM's telemetry
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",  # no child that could outlive a killed node
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_LOGGING_LEVEL": "ERROR",
}


def vllm_context(context: int, work: Workload) -> int:
    """The context length to give vLLM, which needs cache for one sequence of that length."""
    return min(context, max(_PROMPT_TOKENS, work.prompt) + work.completion)


class VllmEngine:
    def __init__(
        self,
        folder: Path,
        adapter: Any,
        end_tokens: Collection[int],
        context: int,
        cache_bytes: int | None,
        cards: int = 1,
    ) -> None:
        """Starts vLLM. Without `cache_bytes`, it assumes that nothing else uses its GPUs."""
        for name, value in _ENVIRONMENT.items():
            os.environ.setdefault(name, value)
        from vllm import LLM

        self._adapter, self._end_tokens = adapter, sorted(end_tokens)
        self._scratch = tempfile.TemporaryDirectory(prefix="swarmnode-adapter-")
        self._swaps = 0
        self._current: Any = None
        self._weight_changes: int | None = None
        # vLLM refuses to start unless this share of the device is free.
        share = 0.05 if cache_bytes else 0.9
        if cache_bytes and adapter.device.type == "cuda":
            share = (
                adapter.get_memory_footprint() + cache_bytes + VLLM_WORKSPACE
            ) / torch.cuda.mem_get_info()[1]
        self._engine = LLM(
            str(folder),
            dtype=str(adapter.dtype).removeprefix("torch."),
            enable_lora=True,
            max_lora_rank=min(rank for rank in _RANKS if rank >= adapter.peft_config["default"].r),
            max_model_len=context,
            kv_cache_memory_bytes=cache_bytes,
            gpu_memory_utilization=share,
            tensor_parallel_size=cards,
            enforce_eager=adapter.device.type == "cpu" and bool(cache_bytes or not torch.cuda.is_available()),
            logprobs_mode="processed_logprobs",
            generation_config="vllm",  # not the model's own defaults, such as a repetition penalty
        )

    def generate(self, request: Request) -> list[Generation]:
        from vllm import SamplingParams

        total = len(request.prompts) * request.count
        seeds = [0] * total if request.uniforms is None else (request.uniforms[:, 0] * 2**24).long().tolist()
        parameters = [
            SamplingParams(
                temperature=0.0 if request.uniforms is None else 1.0,
                seed=seeds[number],
                max_tokens=request.max_new_tokens,
                stop=request.stops[number // request.count],
                stop_token_ids=self._end_tokens,
                logprobs=0,
            )
            for number in range(total)
        ]
        prompts = [
            {"prompt_token_ids": list(prompt)} for prompt in request.prompts for _ in range(request.count)
        ]
        results = self._engine.generate(prompts, parameters, lora_request=self._lora(request), use_tqdm=False)
        return [
            Generation(
                list(output.token_ids),
                [step[token].logprob for token, step in zip(output.token_ids, output.logprobs, strict=True)],
            )
            for result in results
            for output in result.outputs
        ]

    def _lora(self, request: Request) -> Any:
        """vLLM caches adapters and prefixes by name, id and path, so new weights need all three new."""
        from vllm.lora.request import LoRARequest

        if self._weight_changes != request.weight_changes:
            shutil.rmtree(Path(self._scratch.name, str(self._swaps)), ignore_errors=True)
            self._swaps += 1
            folder = Path(self._scratch.name, str(self._swaps))
            self._adapter.save_pretrained(folder, save_embedding_layers=False)
            self._current = LoRARequest(f"adapter-{self._swaps}", self._swaps, str(folder))
            self._weight_changes = request.weight_changes
        return self._current
