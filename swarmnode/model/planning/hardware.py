"""The device that a model will run on, and its free memory and cores."""

import logging
import os
import re
import shutil
from dataclasses import dataclass, replace
from typing import Literal

import psutil
import torch

from swarmnode.errors import SwarmnodeError, first_line
from swarmnode.machine import container_memory, usable_cores
from swarmnode.model.kernels.compiled import HAS_BF16, PACKING_IS_FASTEST, is_built

log = logging.getLogger(__name__)

_ROCM_WITH_BF16 = re.compile(r"gfx(908|90a|9[45]|1[12])")
_OTHER_TORCH = "install a build of torch that suits it, from pytorch.org"


@dataclass(frozen=True)
class Hardware:
    device: str
    bf16: bool  # whether bf16 is native; emulated bf16 is slower than fp32
    memory: int  # bytes that this process could use on the device, including what it already holds
    cores: int
    # Whether this CPU can multiply packed matrices, and whether that is its fastest way or only saves memory.
    packing: Literal["fastest", "smallest"] | None = None


def gpu_problem(card: int | None) -> SwarmnodeError | None:
    """Selects GPU `card` and tests it. Returns the error to show, or None if it works or there is no GPU."""
    if not torch.cuda.is_available():
        if not shutil.which("nvidia-smi") or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
            return None
        if not torch.version.cuda:
            return SwarmnodeError(
                "There is an NVIDIA driver, but this torch has no CUDA.", f"Please {_OTHER_TORCH}."
            )
        return SwarmnodeError(
            f"This torch needs an NVIDIA card whose driver has CUDA {torch.version.cuda}, and finds none.",
            f"Update the driver, or {_OTHER_TORCH}.",
        )
    if card is not None and card >= (count := torch.cuda.device_count()):
        return SwarmnodeError(f"There is no cuda:{card}.", f"This machine's last card is cuda:{count - 1}.")
    try:
        if card is not None:
            torch.cuda.set_device(card)
        torch.ones(1, device="cuda").add(1).item()
    except RuntimeError as error:
        cause = f"This torch cannot run on the {torch.cuda.get_device_name()} ({first_line(error)})."
        is_full = "out of memory" in str(error)
        return SwarmnodeError(cause, "Close what else uses it." if is_full else f"Please {_OTHER_TORCH}.")
    return None


def cards() -> list[str]:
    return [f"cuda:{card}" for card in range(torch.cuda.device_count())]


def detect(wanted: str = "auto") -> Hardware:
    """Measures the device that --device names. From a list it takes the first: only `join` uses several."""
    wanted, _, card = wanted.replace("all", "auto").split(",")[0].partition(":")
    problem = gpu_problem(int(card) if card else None) if wanted in ("auto", "cuda") else None
    if problem and wanted == "cuda":
        raise problem
    if problem:
        log.warning("%s Until then the CPU is used.", problem)
    has_cuda = not problem and torch.cuda.is_available()
    present = {"cuda": has_cuda, "mps": torch.backends.mps.is_available(), "cpu": True}
    device = next(name for name, found in present.items() if found) if wanted == "auto" else wanted
    if not present[device]:
        raise SwarmnodeError(f"torch finds no {device} device on this machine.", "Leave --device out.")
    if device == "cuda":
        bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
        if torch.version.hip:  # on ROCm, torch claims bf16 for every card
            bf16 = bool(_ROCM_WITH_BF16.match(torch.cuda.get_device_properties().gcnArchName))
        return Hardware(device, bf16, torch.cuda.mem_get_info()[0], usable_cores())
    memory = psutil.Process().memory_info().rss + min(psutil.virtual_memory().available, container_memory())
    if device == "mps":
        memory = min(memory, torch.mps.recommended_max_memory())
        return Hardware(device, torch.backends.mps.is_macos_or_newer(14, 0), int(memory), usable_cores())
    hardware = Hardware(device, HAS_BF16, int(memory), usable_cores())
    return (
        replace(hardware, packing="fastest" if PACKING_IS_FASTEST else "smallest") if is_built() else hardware
    )
