"""A local model with its sampler and trainer: plan, download and load."""

import copy
from collections.abc import Callable
from contextlib import nullcontext

import torch

from swarmnode.config.models import ModelSettings, TrainerSettings
from swarmnode.inference.local_sampler import LocalSampler
from swarmnode.inference.probe import PROBE_TEXT, probe
from swarmnode.model.adapter_source import AdapterSource
from swarmnode.model.hardware import detect
from swarmnode.model.loaded_model import LoadedModel
from swarmnode.model.loading import release_weight_files
from swarmnode.model.plan import Plan, make_plan, read_shape, suggest_model
from swarmnode.model.source import ModelSource, locate
from swarmnode.model.workload import Workload
from swarmnode.trainer.adapters import load_adapter
from swarmnode.trainer.packing import Samples
from swarmnode.trainer.trainer import ModelTrainer


class ModelPolicy:
    def __init__(
        self, source: ModelSource, plan: Plan, settings: ModelSettings, work: Workload, seed: int
    ) -> None:
        self.source = source
        self.model = model = LoadedModel(source.name, source.folder, plan, settings, seed)
        text = model.chat.tokenizer.encode(PROBE_TEXT)
        engine = probe(model.module, plan.dtype, text)
        release_weight_files(model.module)
        self.runner = self._base_runner = engine.runner
        if model.adapter is None and settings.kl:
            self._base_runner = probe(copy.deepcopy(model.module), plan.dtype, text).runner
        self.sampler, self.trainer = LocalSampler(model, engine), self.new_trainer(settings)
        if plan.vllm_cache:
            self.sampler.try_vllm(source.folder, work, text, required=settings.sampler == "vllm")

    def new_trainer(self, settings: TrainerSettings) -> ModelTrainer:
        return ModelTrainer(self.model, self.runner, self._base_logprobs, settings)

    def start_from(self, adapter: AdapterSource) -> None:
        adapter.check_base(self.source)
        load_adapter(adapter, self.model.trainable)
        self.model.weights_changed(self.model.version)

    @torch.no_grad()
    def _base_logprobs(self, samples: Samples) -> torch.Tensor:
        adapter = self.model.adapter
        with nullcontext() if adapter is None else adapter.disable_adapter(), self._base_runner.active():
            return self._base_runner.logprobs(samples)


def load_policy(
    source: ModelSource | None, settings: ModelSettings, work: Workload, seed: int, say: Callable[[str], None]
) -> ModelPolicy:
    """With no source, a model that suits the hardware is chosen."""
    machine = detect(settings.device)
    if source is None:
        source = locate(suggest_model(machine, settings, work))
        say(f"Chose {source.name} for this hardware; --model picks another.")
    plan = make_plan(source.name, read_shape(source.name, source.folder), machine, settings, work)
    say(f"Plan: {plan.describe(settings)}.")
    source.fetch(say)
    say(f"Loading {source.name}.")
    return ModelPolicy(source, plan, settings, work, seed)
