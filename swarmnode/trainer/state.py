"""The trained weights and the optimiser's moments as safetensors files. Nothing is pickled."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file

from swarmnode.errors import SwarmnodeError, first_line
from swarmnode.storage.checkpoints import BEST_WEIGHTS, WEIGHTS
from swarmnode.storage.files import read_record, write_record

OPTIMIZER = "optimizer.safetensors"
_POLICY = "policy.json"
Parameters = dict[str, torch.nn.Parameter]


def save_state(
    folder: Path,
    parameters: Parameters,
    optimizer: torch.optim.Optimizer,
    good: dict[str, torch.Tensor],
    version: int,
) -> None:
    moments = {
        f"{name}/{key}": value
        for name, parameter in parameters.items()
        for key, value in optimizer.state.get(parameter, {}).items()
    }
    try:
        save_file({name: value.detach().contiguous() for name, value in parameters.items()}, folder / WEIGHTS)
        save_file(moments, folder / OPTIMIZER)
        if good:
            save_file({name: value.contiguous() for name, value in good.items()}, folder / BEST_WEIGHTS)
    except SafetensorError as error:
        raise OSError(first_line(error)) from error
    write_record(folder / _POLICY, {"version": version}, durable=False)


def load_good(folder: Path) -> dict[str, torch.Tensor]:
    """Loads a copy of a checkpoint's best weights, since the checkpoint is deleted while they are in use."""
    return (
        {name: value.clone() for name, value in load_file(folder / BEST_WEIGHTS).items()}
        if (folder / BEST_WEIGHTS).exists()
        else {}
    )


@torch.no_grad()
def load_state(
    folder: Path, parameters: Parameters, optimizer: torch.optim.Optimizer | None, weights: str = WEIGHTS
) -> int:
    """Loads a checkpoint's weights and optimizer state. Returns its policy version, or 0 if it has none."""
    with safe_open(folder / weights, "pt") as saved:
        shapes = {name: saved.get_slice(name).get_shape() for name in saved.keys()}  # noqa: SIM118
        if shapes != {name: list(value.shape) for name, value in parameters.items()}:
            raise SwarmnodeError(
                f"The checkpoint {folder} does not fit this model, whose files must have changed. "
                "Put the old model back, or start afresh with another --home."
            )
        for name, value in parameters.items():
            value.copy_(saved.get_tensor(name))
    if optimizer is not None:
        optimizer.state.clear()
        with safe_open(folder / OPTIMIZER, "pt") as saved:
            for entry in saved.keys():  # noqa: SIM118
                name, _, key = entry.rpartition("/")
                value = parameters[name]
                dtype = torch.float32 if key == "step" else value.dtype
                optimizer.state[value][key] = saved.get_tensor(entry).to(value.device, dtype, copy=True)
    return int((read_record(folder / _POLICY) or {}).get("version", 0))


@contextmanager
def undone_on_failure(optimizer: torch.optim.Optimizer, steps: int) -> Iterator[None]:
    """Restores the weights if an update fails.

    One step needs no snapshot: it is applied after all that can fail.
    """
    known = set(optimizer.state)
    moments = [value for entry in optimizer.state.values() for value in entry.values()]
    tensors = [*optimizer.param_groups[0]["params"], *moments] if steps > 1 else []
    snapshot = [tensor.detach().to("cpu", copy=True) for tensor in tensors]
    try:
        yield
    except BaseException:
        optimizer.zero_grad()
        for tensor, saved in zip(tensors, snapshot, strict=True):
            tensor.detach().copy_(saved)
        for parameter in optimizer.state.keys() - known:
            del optimizer.state[parameter]
        raise
