"""A local model with its sampler and trainer: plan, download and load."""

import copy
import gc
import logging
from collections.abc import Callable, Sequence
from contextlib import nullcontext

import torch

from swarmnode.config.models import ModelSettings, TrainerSettings, is_installed
from swarmnode.errors import SwarmnodeError
from swarmnode.inference.engines.builtin_engines import PlainEngine, SharedPrefixEngine
from swarmnode.inference.engines.checked_engine import CheckedEngine
from swarmnode.inference.engines.probe import PROBE_TEXT, probe
from swarmnode.inference.local_sampler import LocalSampler
from swarmnode.model.adapter_source import AdapterSource
from swarmnode.model.loaded_model import LoadedModel
from swarmnode.model.loading import is_out_of_memory, release_weight_files
from swarmnode.model.plain_runner import PlainRunner
from swarmnode.model.planning.hardware import detect
from swarmnode.model.planning.plan import Plan, make_plan, suggest_model
from swarmnode.model.planning.shape import read_shape
from swarmnode.model.planning.workload import Workload
from swarmnode.model.source import ModelSource, locate
from swarmnode.trainer.adapters import load_adapter
from swarmnode.trainer.trainer import ModelTrainer
from swarmnode.types import TrainingSample

log = logging.getLogger(__name__)


class ModelPolicy:
    def __init__(
        self, source: ModelSource, plan: Plan, settings: ModelSettings, work: Workload, seed: int
    ) -> None:
        self.source = source
        self.model = model = LoadedModel(source.name, source.folder, plan, settings, seed, work.saved_weights)
        text = model.chat.tokenizer.encode(PROBE_TEXT)
        engine: SharedPrefixEngine | PlainEngine
        if plan.sharded:  # the fast runner needs whole weights
            engine = PlainEngine(PlainRunner(model.module))
        else:
            engine = probe(model.module, plan.dtype, text, plan.matmul_dtype)
            release_weight_files(model.module)
        self.runner = self._base_runner = engine.runner
        if model.adapter is None and settings.kl:
            self._base_runner = probe(copy.deepcopy(model.module), plan.dtype, text).runner
        self.sampler, self.trainer = LocalSampler(model, engine), self.new_trainer(settings)
        if plan.vllm_cache:
            self.sampler.try_vllm(source.folder, work, text, required=settings.sampler == "vllm")
            if (chosen := self.sampler.engine) is not engine:
                self.sampler.engine = CheckedEngine(chosen, engine, self._logprobs, self._base_logprobs)

    def new_trainer(self, settings: TrainerSettings, kind: type[ModelTrainer] = ModelTrainer) -> ModelTrainer:
        return kind(self.model, self.runner, self._base_logprobs, settings)

    def start_from(self, adapter: AdapterSource) -> None:
        adapter.check_base(self.source)
        load_adapter(adapter, self.model.trainable)
        self.model.weights_changed(self.model.version)

    @torch.no_grad()
    def _logprobs(self, samples: Sequence[TrainingSample]) -> torch.Tensor:
        with self.runner.active():
            return self.runner.logprobs(samples)

    @torch.no_grad()
    def _base_logprobs(self, samples: Sequence[TrainingSample]) -> torch.Tensor:
        adapter = self.model.adapter
        with nullcontext() if adapter is None else adapter.disable_adapter(), self._base_runner.active():
            return self._base_runner.logprobs(samples)


def free_unused_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()


def load_policy(
    source: ModelSource | None, settings: ModelSettings, work: Workload, seed: int, say: Callable[[str], None]
) -> ModelPolicy:
    """Loads a model for sampling and training. Without `source`, it picks a model that suits the hardware."""
    machine = detect(settings.device)
    if source is None:
        source = locate(suggest_model(machine, settings, work))
        say(f"Chose {source.name} for this hardware; --model picks another.")
    shape = read_shape(source.name, source.folder)
    plan = make_plan(source.name, shape, machine, settings, work)
    say(f"Plan: {plan.describe(settings)}.")
    source.fetch(say)
    say(f"Loading {source.name}.")
    try:
        return ModelPolicy(source, plan, settings, work, seed)
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
    free_unused_memory()
    can_quantise = settings.tuning == "lora" and settings.sampler != "vllm" and is_installed("bitsandbytes")
    if plan.bits or settings.quantize != "auto" or not can_quantise:
        raise SwarmnodeError(
            f"Memory ran out on {plan.device} while {source.name} was loading.",
            f"Close other programs, {'try --quantize 4bit, ' * (not plan.bits)}or choose a smaller model.",
        )
    log.warning("Memory ran out while %s was loading. Trying again in 4 bits.", source.name)
    return load_policy(source, settings.model_copy(update={"quantize": "4bit"}), work, seed, say)
