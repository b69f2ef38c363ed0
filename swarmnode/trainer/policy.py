"""A local model with its sampler and trainer: plan, download and load."""

import copy
import gc
import logging
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import torch

from swarmnode.config.models import ModelSettings, TrainerSettings, is_installed
from swarmnode.errors import SwarmnodeError, first_line
from swarmnode.inference.engines.builtin_engines import PlainEngine, SharedPrefixEngine
from swarmnode.inference.engines.checked_engine import CheckedEngine
from swarmnode.inference.engines.probe import PROBE_TEXT, checked_fast_engine
from swarmnode.inference.local_sampler import LocalSampler
from swarmnode.model.adapter_source import AdapterSource
from swarmnode.model.loaded_model import LoadedModel
from swarmnode.model.loading import is_out_of_memory, release_weight_files
from swarmnode.model.plain_runner import PlainRunner
from swarmnode.model.planning.hardware import detect
from swarmnode.model.planning.plan import Plan, make_plan, suggest_model
from swarmnode.model.planning.shape import read_shape
from swarmnode.model.planning.workload import Workload
from swarmnode.model.shared_prefix_runner import SharedPrefixRunner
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
        load = partial(
            LoadedModel,
            source.name,
            source.folder,
            settings=settings,
            seed=seed,
            saved_weights=work.saved_weights,
        )
        self.model, engine = _with_best_engine(load, plan, work.trains)
        model, text = self.model, self.model.chat.tokenizer.encode(PROBE_TEXT)
        self.runner = self._base_runner = engine.runner
        if isinstance(engine, SharedPrefixEngine):
            engine.keeps_cache = plan.device == "cuda" or not work.trains
            is_exact = model.plan.dtype == torch.float32 and not model.plan.packed
            if work.trains and engine.runner.head.is_linear and not is_exact:
                engine.softmax_samples = model.softmax_samples
        if model.adapter is None and settings.kl and work.trains:
            base = copy.deepcopy(model.module)
            is_fast = isinstance(engine, SharedPrefixEngine)
            self._base_runner = SharedPrefixRunner(base, plan.dtype) if is_fast else PlainRunner(base)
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


def _with_best_engine(
    load: Callable[[Plan], LoadedModel], plan: Plan, trains: bool
) -> tuple[LoadedModel, SharedPrefixEngine | PlainEngine]:
    """Loads the model for the fast path. If that fails its check, it tries fp32, and then the plain path."""
    model = load(plan)
    if plan.sharded:  # the fast runner needs whole weights
        return model, PlainEngine(PlainRunner(model.module))
    try:
        engine = checked_fast_engine(model.module, plan, model.chat.tokenizer.encode(PROBE_TEXT), trains)
    except Exception as error:
        if is_out_of_memory(error):
            raise
        log.debug("The fast path failed its check", exc_info=True)
        if not plan.packed and plan.dtype != torch.float16:
            log.warning("This architecture takes the slower plain path: %s.", first_line(error))
            release_weight_files(model.module)
            return model, PlainEngine(PlainRunner(model.module))
        log.warning("This model is loaded again in float32, which takes more memory: %s.", first_line(error))
    else:
        release_weight_files(model.module)
        return model, engine
    del model
    free_unused_memory()
    return _with_best_engine(load, replace(plan, packed=False, dtype=torch.float32), trains)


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
