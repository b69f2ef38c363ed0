"""What this machine has free, within the limits of any container it runs in."""

import math
from dataclasses import dataclass
from pathlib import Path

import psutil
import torch

from swarmnode.errors import SwarmnodeError

_CGROUPS = Path("/sys/fs/cgroup")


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
        raise SwarmnodeError(f"torch finds no {device} device on this machine. Leave --device out.")
    if device == "cuda":
        bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
        return Hardware(device, bf16, torch.cuda.mem_get_info()[0], usable_cores())
    memory = psutil.Process().memory_info().rss + min(psutil.virtual_memory().available, container_memory())
    if device == "mps":
        memory = min(memory, torch.mps.recommended_max_memory())
        return Hardware(device, torch.backends.mps.is_macos_or_newer(14, 0), int(memory), usable_cores())
    bf16 = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return Hardware(device, bf16, int(memory), usable_cores())


def usable_cores() -> int:
    cores = psutil.cpu_count(logical=False) or psutil.cpu_count() or 1
    process = psutil.Process()
    if hasattr(process, "cpu_affinity"):
        cores = min(cores, len(process.cpu_affinity()))
    return max(1, int(min(cores, container_cores())))


def container_memory(root: Path = _CGROUPS) -> float:
    """Bytes left under the tightest cgroup limit. The page cache gives way, so it counts as free."""
    left = math.inf
    for folder in _control_groups(root, "memory"):
        limit = _words(folder / "memory.max") or _words(folder / "memory.limit_in_bytes")
        if limit and limit[0].isdigit():
            words = _words(folder / "memory.stat")
            usage = dict(zip(words[::2], words[1::2], strict=False))
            left = min(left, int(limit[0]) - int(usage.get("anon") or usage.get("total_rss") or 0))
    return left


def container_cores(root: Path = _CGROUPS) -> float:
    cores = math.inf
    for folder in _control_groups(root, "cpu"):
        quota = _words(folder / "cpu.max") or (
            _words(folder / "cpu.cfs_quota_us") + _words(folder / "cpu.cfs_period_us")
        )
        if len(quota) == 2 and quota[0].isdigit():
            cores = min(cores, int(quota[0]) / int(quota[1]))
    return cores


def _control_groups(root: Path, controller: str) -> set[Path]:
    """This process's group and all above it, in both of the kernel's layouts."""
    folders = {root, root / controller}
    for line in _words(Path("/proc/self/cgroup")):
        own = Path(line.rpartition(":")[2].lstrip("/"))
        folders |= {top / group for top in (root, root / controller) for group in (own, *own.parents)}
    return folders


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []
