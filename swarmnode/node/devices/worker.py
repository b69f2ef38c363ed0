"""The process that samples or trains on one device. processes.py is the other end."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from swarmnode.child_process import Parent
from swarmnode.config.settings import Settings
from swarmnode.errors import SwarmnodeError, first_line
from swarmnode.inference.engines.vllm_engine import VllmEngine, vllm_context
from swarmnode.inference.local_sampler import LocalSampler
from swarmnode.model.loaded_model import LoadedModel
from swarmnode.model.planning.hardware import detect
from swarmnode.model.planning.plan import Plan
from swarmnode.model.planning.workload import Workload
from swarmnode.model.sharding import broadcasting_logits
from swarmnode.model.source import ModelSource
from swarmnode.trainer.data_parallel import DataParallelTrainer, init_process_group
from swarmnode.trainer.policy import ModelPolicy
from swarmnode.types import TrainStep, Turn, UpdateReport

log = logging.getLogger("swarmnode.node.devices.worker")


class DeviceWorker:
    detect = staticmethod(detect)
    _shares_batches = False

    def init_process_group(self, device: str, store: str, rank: int, count: int) -> None:
        init_process_group(device, store, rank, count)
        self._shares_batches = True

    def load(self, source: ModelSource, plan: Plan, settings: Settings, work: Workload, seed: int) -> None:
        self._policy = policy = ModelPolicy(source, plan, settings, work, seed)
        self._model, self._sampler = policy.model, policy.sampler
        if self._shares_batches:
            policy.trainer = policy.new_trainer(settings, DataParallelTrainer)

    def load_vllm(
        self, cards: int, source: ModelSource, plan: Plan, settings: Settings, work: Workload, seed: int
    ) -> None:
        """vLLM loads the base weights itself, so our copy holds only the adapter, and stays on disk."""
        on_disk = replace(plan, device="cpu", sharded=False, cache_tokens=2**31, wave_rows=2**31)
        self._model = model = LoadedModel(
            source.name, source.folder, on_disk, settings, seed, work.saved_weights
        )
        model.context = vllm_context(model.context, work)
        engine = VllmEngine(source.folder, model.adapter, model.chat.end_tokens, model.context, None, cards)
        self._sampler = LocalSampler(model, engine)

    def update(self, steps: Sequence[TrainStep]) -> UpdateReport:
        return self._policy.trainer.update(steps)

    def trainer(self, method: str, *arguments: object) -> None:
        getattr(self._policy.trainer, method)(*arguments)

    def start_from(self, adapter: Any) -> None:
        self._policy.start_from(adapter)

    def weights(self, wanted: bool) -> tuple[int, bytes | None]:
        return self._model.version, self._model.trainable_bytes() if wanted else None

    def set_weights(self, version: int, data: bytes) -> None:
        self._model.load_trainable_bytes(version, data)

    def sample(self, *request: Any) -> list[list[Turn]]:
        if not self._model.plan.sharded:
            return self._sampler.sample(*request)
        with broadcasting_logits(self._model.module):
            return self._sampler.sample(*request)


def main() -> None:
    parent, worker = Parent(), DeviceWorker()
    parent.forward_logs()
    requests = parent.exit_with_parent()
    while True:
        method, arguments = requests.get()
        try:
            parent.send("result", getattr(worker, method)(*arguments))
        except SwarmnodeError as error:
            parent.send("error", error)
        except OSError as error:  # as a plain OSError, since the node accepts no library's own types
            parent.send("error", OSError(*error.args))
        except Exception as error:
            log.debug("%s failed", method, exc_info=True)
            parent.send(
                "error",
                SwarmnodeError(f"A device's process failed ({first_line(error)}).", "Try a single --device."),
            )


if __name__ == "__main__":
    main()
