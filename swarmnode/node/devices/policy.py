"""A sampler and a trainer that hand their work to the devices' processes. The node itself holds no model."""

import logging
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from swarmnode.config.settings import Settings
from swarmnode.model.adapter_source import AdapterSource
from swarmnode.model.planning.hardware import Hardware
from swarmnode.model.planning.plan import suggest_model
from swarmnode.model.planning.shape import read_shape
from swarmnode.model.planning.workload import Workload
from swarmnode.model.source import ModelSource, locate
from swarmnode.node.devices.layout import choose_layout
from swarmnode.node.devices.processes import DeviceProcess, ProcessGroup
from swarmnode.types import Prompt, Trainer, TrainStep, Turn, UpdateReport

log = logging.getLogger(__name__)

_MOST_GAP = 0.3  # in mean log-probability; a training step plus rounding is far smaller


class ParallelTrainer(Trainer):
    def __init__(self, group: ProcessGroup, exports: bool, hidden_size: int) -> None:
        self.hidden_size = hidden_size
        self._group, self._exports, self._warned = group, exports, False
        self._fetch()

    def update(self, steps: Sequence[TrainStep]) -> UpdateReport:
        report: UpdateReport = self._group.call("update", steps)[0]
        self._fetch()
        if (report.sampler_gap or 0) > _MOST_GAP and not self._warned:
            self._warned = True
            log.warning(
                "The sampler differs from the trainer by %.2f in log-probability. "
                "Try --sampler builtin, or a lower --learning-rate.",
                report.sampler_gap,
            )
        return report

    def mark_good(self) -> None:
        self._group.call("trainer", "mark_good")

    def roll_back(self) -> None:
        self._change("trainer", "roll_back")

    def swap_with_good(self) -> None:
        self._change("trainer", "swap_with_good")

    def mark_start(self) -> None:
        self._group.call("trainer", "mark_start")

    def swap_with_start(self) -> None:
        self._change("trainer", "swap_with_start")

    def save(self, folder: Path) -> None:
        self._group.results(self._group.submit([("trainer", "save", folder)]))

    def load(self, folder: Path) -> None:
        self._change("trainer", "load", folder)

    def start_from(self, adapter: AdapterSource) -> None:
        self._change("start_from", adapter)

    def _change(self, *request: object) -> None:
        self._group.call(*request)
        self._fetch()

    def _fetch(self) -> None:
        self.weights: tuple[int, bytes | None] = self._group.results(
            self._group.submit([("weights", self._exports)])
        )[0]


class ParallelSampler:
    """Samples in the devices' processes. Each call uses the trainer's newest finished weights."""

    def __init__(self, group: ProcessGroup, trainer: ParallelTrainer, is_apart: bool) -> None:
        self.is_apart = is_apart  # on other devices than the trainer, so both can work at once
        self.check_for_stop: Callable[[], None] = lambda: None
        self._group, self._trainer, self._sent, self._owner = group, trainer, object(), threading.get_ident()

    @property
    def version(self) -> int:
        return self._trainer.weights[0]

    def sample(
        self, prompts: Sequence[Prompt], count: int, max_new_tokens: int, seed: int, greedy: bool = False
    ) -> list[list[Turn]]:
        group, ways = self._group, len(self._group.processes) if self.is_apart else 1
        with group.lock:
            if self.is_apart and self._sent is not (weights := self._trainer.weights):
                sending, self._sent = group.submit([("set_weights", *weights)] * ways), weights
            else:
                sending = []
            futures = group.submit(
                (
                    "sample",
                    prompts[rank % ways :: ways],
                    count,
                    max_new_tokens,
                    (seed + (rank % ways << 48)) % 2**63,
                    greedy,
                )
                for rank in range(len(group.processes))
            )
        check = self.check_for_stop if threading.get_ident() == self._owner else lambda: None
        shares = group.results(futures + sending, check)
        return [shares[place % ways][place // ways] for place in range(len(prompts))]


@dataclass(frozen=True)
class ParallelPolicy:
    source: ModelSource
    device: str
    sampler: ParallelSampler
    trainer: ParallelTrainer

    def start_from(self, adapter: AdapterSource) -> None:
        self.trainer.start_from(adapter)


@contextmanager
def parallel_policy(
    devices: Sequence[str],
    source: ModelSource | None,
    settings: Settings,
    work: Workload,
    seed: int,
    say: Callable[[str], None],
) -> Iterator[ParallelPolicy]:
    with ExitStack() as stack:
        processes = [stack.enter_context(closing(DeviceProcess([device]))) for device in devices]
        machine = _weakest(ProcessGroup(processes).call("detect", devices[0].partition(":")[0]))
        source = source or locate(suggest_model(machine, settings, work))
        settings = settings.model_copy(update={"threads": settings.threads or machine.cores})
        shape = read_shape(source.name, source.folder)
        layout = choose_layout(source.name, shape, devices, machine, settings, work)
        say(f"Plan: {layout.describe()}; on each, {layout.plan.describe(settings)}.")
        source.fetch(say)
        say(f"Loading {source.name}.")

        count = len(layout.trainers)
        trainers = ProcessGroup(processes[:count])
        samplers = ProcessGroup(processes[len(processes) - len(layout.samplers) :])
        if count > 1 or layout.plan.sharded:
            store = str(Path(stack.enter_context(tempfile.TemporaryDirectory()), "store"))
            requests = (("init_process_group", machine.device, store, rank, count) for rank in range(count))
            trainers.results(trainers.submit(requests))
        loading = []
        # Otherwise the only trainer is the first sampler.
        if settings.role != "contribute" or layout.plan.sharded:
            loading = trainers.submit([("load", source, layout.plan, settings, work, seed)] * count)
        if layout.sampler_plan:
            samplers.call("load", source, layout.sampler_plan, settings, work, seed)
        elif layout.samplers:
            for process in samplers.processes:
                process.close()
            samplers = ProcessGroup([stack.enter_context(closing(DeviceProcess(layout.samplers)))])
            samplers.call("load_vllm", len(layout.samplers), source, layout.plan, settings, work, seed)
        trainers.results(loading)
        is_apart = bool(layout.samplers)
        trainer = ParallelTrainer(trainers, is_apart, shape.hidden)
        sampler = ParallelSampler(samplers if is_apart else trainers, trainer, is_apart)
        yield ParallelPolicy(source, machine.device, sampler, trainer)


def _weakest(machines: Sequence[Hardware]) -> Hardware:
    """The device with the least memory. Processes on a CPU divide its memory between them."""
    sharing = len(machines) if machines[0].device == "cpu" else 1
    return replace(
        machines[0],
        bf16=all(one.bf16 for one in machines),
        memory=min(one.memory for one in machines) // sharing,
        cores=max(1, machines[0].cores // len(machines)),
    )
