"""Decides which devices train and which sample, and whether the model is sharded over the trainers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from swarmnode.config.settings import Settings
from swarmnode.errors import SwarmnodeError
from swarmnode.model.planning.hardware import Hardware, cards
from swarmnode.model.planning.plan import Plan, make_plan
from swarmnode.model.planning.shape import Shape
from swarmnode.model.planning.workload import Workload


@dataclass(frozen=True)
class DeviceLayout:
    trainers: Sequence[str]
    samplers: Sequence[str]  # the last devices; empty if the trainers also sample
    plan: Plan  # the memory plan of each trainer
    sampler_plan: Plan | None = None  # None if vLLM splits the model over the samplers

    def describe(self) -> str:
        trains = f"training {'in shards ' * self.plan.sharded}on {', '.join(self.trainers)}"
        return f"{trains}, sampling {'on ' + ', '.join(self.samplers) if self.samplers else 'there too'}"


def devices_of(wanted: str) -> list[str]:
    return (cards() or ["auto"]) if wanted == "all" else wanted.split(",")


def choose_layout(
    name: str,
    shape: Shape,
    devices: Sequence[str],
    machine: Hardware,
    settings: Settings,
    work: Workload,
) -> DeviceLayout:
    """Splits the devices into trainers and samplers.

    `machine` describes the weakest device. Sampling is the slower job, so it gets the extra device of an odd
    count. Sharding is the last resort, after 4 bits: it gathers every layer again for each sampled token.
    """
    trainers, samplers = devices[: len(devices) // 2], devices[len(devices) // 2 :]
    can_shard = settings.tuning == "lora" and settings.quantize != "4bit" and not shape.bits
    settings = settings.model_copy(update={"device": machine.device})
    builtin = settings.model_copy(update={"sampler": "builtin"})
    if not settings.shard:
        try:
            plans = [make_plan(name, shape, machine, one, work) for one in (builtin, settings)]
            if settings.role == "learn":
                return DeviceLayout(devices, [], plans[0])
            return DeviceLayout(
                *(devices[:1], devices) if settings.role == "contribute" else (trainers, samplers), *plans
            )
        except SwarmnodeError:  # the model does not fit on one device
            if not can_shard:
                raise
    if not can_shard:
        raise SwarmnodeError("--shard needs --tuning lora, and a model that is not quantised.")
    if settings.sampler != "vllm":
        trainers, samplers = devices, []
    # Beside its shard, a trainer holds these unsharded: the embeddings, the current layer and the next.
    whole = 2 * shape.vocabulary * shape.hidden + 2 * shape.parameters // shape.layers
    builtin = builtin.model_copy(update={"quantize": "none"})
    share = replace(shape, parameters=shape.parameters // len(trainers) + whole, plain=True, packable=False)
    plan = make_plan(name, share, machine, builtin, work)
    return DeviceLayout(trainers, samplers, replace(plan, sharded=True, gradient_checkpointing=True))
