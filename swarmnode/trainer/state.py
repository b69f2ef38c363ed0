"""The trained weights and the optimiser's moments as safetensors files. Nothing is pickled."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file

from swarmnode.errors import SwarmnodeError, first_line
from swarmnode.storage.checkpoints import BEST_WEIGHTS, WEIGHTS
from swarmnode.storage.files import read_record, write_record

OPTIMIZER, SUPERVISED_OPTIMIZER = "optimizer.safetensors", "supervised.safetensors"
_POLICY = "policy.json"
Parameters = dict[str, torch.nn.Parameter]


class PolicyCounts(NamedTuple):
    version: int = 0  # of the weights, which rollbacks and checks of other weights raise too
    updates: int = 0  # rounds in which the weights were trained


def read_counts(folder: Path) -> PolicyCounts:
    record = read_record(folder / _POLICY) or {}
    version = int(record.get("version", 0))
    return PolicyCounts(version, int(record.get("updates", version)))


def save_state(
    folder: Path,
    parameters: Parameters,
    optimizers: Mapping[str, torch.optim.Optimizer],
    good: dict[str, torch.Tensor],
    counts: PolicyCounts,
) -> None:
    """Writes a checkpoint's tensors. `optimizers` are by the name of their file."""
    try:
        save_file({name: value.detach().contiguous() for name, value in parameters.items()}, folder / WEIGHTS)
        for file, optimizer in optimizers.items():
            moments = {
                f"{name}/{key}": value
                for name, parameter in parameters.items()
                for key, value in optimizer.state.get(parameter, {}).items()
            }
            if moments or file == OPTIMIZER:
                save_file(moments, folder / file)
        if good:
            save_file({name: value.contiguous() for name, value in good.items()}, folder / BEST_WEIGHTS)
    except SafetensorError as error:
        raise OSError(first_line(error)) from error
    write_record(folder / _POLICY, counts._asdict(), durable=False)


def load_good(folder: Path) -> dict[str, torch.Tensor]:
    """Loads a copy of a checkpoint's best weights, since the checkpoint is deleted while they are in use."""
    return (
        {name: value.clone() for name, value in load_file(folder / BEST_WEIGHTS).items()}
        if (folder / BEST_WEIGHTS).exists()
        else {}
    )


@torch.no_grad()
def load_weights(file: Path, parameters: Parameters) -> None:
    """Loads one of a checkpoint's files of weights."""
    with safe_open(file, "pt") as saved:
        shapes = {name: saved.get_slice(name).get_shape() for name in saved.keys()}  # noqa: SIM118
        if shapes != {name: list(value.shape) for name, value in parameters.items()}:
            raise SwarmnodeError(
                f"The checkpoint {file.parent} does not fit this model, whose files must have changed. "
                "Put the old model back, or start afresh with another --home."
            )
        for name, value in parameters.items():
            value.copy_(saved.get_tensor(name))


def load_optimizer(file: Path, parameters: Parameters, optimizer: torch.optim.Optimizer) -> None:
    """Loads an optimiser's state. One that never took a step may have no file."""
    optimizer.state.clear()
    for entry, saved in (load_file(file) if file.exists() else {}).items():
        name, _, key = entry.rpartition("/")
        value = parameters[name]
        dtype = torch.float32 if key == "step" else value.dtype
        optimizer.state[value][key] = saved.to(value.device, dtype, copy=True)


@contextmanager
def undone_on_failure(optimizers: Sequence[torch.optim.Optimizer], needs_snapshot: bool) -> Iterator[None]:
    """Restores the weights, and the state of their optimisers, if an update fails.

    A single plain step needs no snapshot: it is applied after all that can fail.
    """
    known = [set(optimizer.state) for optimizer in optimizers]
    moments = [value for one in optimizers for entry in one.state.values() for value in entry.values()]
    tensors = [*optimizers[0].param_groups[0]["params"], *moments] if needs_snapshot else []
    snapshot = [tensor.detach().to("cpu", copy=True) for tensor in tensors]
    try:
        yield
    except BaseException:
        optimizers[0].zero_grad()
        for tensor, saved in zip(tensors, snapshot, strict=True):
            tensor.detach().copy_(saved)
        for optimizer, before in zip(optimizers, known, strict=True):
            for parameter in optimizer.state.keys() - before:
                del optimizer.state[parameter]
        raise
