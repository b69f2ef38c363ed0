"""The device that a model will run on, and what it has free."""

from dataclasses import dataclass

import psutil
import torch

from swarmnode.errors import SwarmnodeError
from swarmnode.machine import container_memory, usable_cores


@dataclass(frozen=True)
class Hardware:
    device: str
    bf16: bool  # native; emulated bf16 is slower than fp32
    memory: int  # bytes that this process could use on the device, what it holds already included
    cores: int


def detect(wanted: str = "auto") -> Hardware:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    device = next(name for name, found in present.items() if found) if wanted == "auto" else wanted
    if not present[device]:
        raise SwarmnodeError(f"torch finds no {device} device on this machine.", "Leave --device out.")
    if device == "cuda":
        bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
        return Hardware(device, bf16, torch.cuda.mem_get_info()[0], usable_cores())
    memory = psutil.Process().memory_info().rss + min(psutil.virtual_memory().available, container_memory())
    if device == "mps":
        memory = min(memory, torch.mps.recommended_max_memory())
        return Hardware(device, torch.backends.mps.is_macos_or_newer(14, 0), int(memory), usable_cores())
    bf16 = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return Hardware(device, bf16, int(memory), usable_cores())
