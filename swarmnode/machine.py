"""The cores, memory and cache folder that this process may use, within the limits of any container."""

import gc
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from swarmnode.progress import working

_CGROUPS = Path("/sys/fs/cgroup")


def cache_folder() -> Path:
    """The folder where this user's nodes keep what they build, and find each other's addresses."""
    # Not platformdirs: it would move this folder on macOS and Windows, and ignore XDG_CACHE_HOME on Windows.
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "swarmnode")


@contextmanager
def collecting_seldom() -> Iterator[None]:
    """Importing torch and transformers makes a million lasting objects, and searching them takes seconds."""
    usual = gc.get_threshold()
    gc.set_threshold(usual[0] and max(usual[0], 50_000))
    try:
        yield
    finally:
        gc.set_threshold(*usual)


@contextmanager
def loading_pytorch() -> Iterator[None]:
    """Wraps the imports of torch and transformers. It announces the wait, and spares it the collector."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        with working("Loading PyTorch"):
            yield
    finally:
        if not gc.get_freeze_count():  # these two calls move all objects to the oldest generation, unsearched
            gc.freeze()
            gc.unfreeze()
        if was_enabled:
            gc.enable()


def usable_cores() -> int:
    cores = psutil.cpu_count(logical=False) or psutil.cpu_count() or 1
    process = psutil.Process()
    if hasattr(process, "cpu_affinity"):
        cores = min(cores, len(process.cpu_affinity()))
    return max(1, int(min(cores, container_cores())))


def container_memory(root: Path = _CGROUPS) -> float:
    """Bytes left under the tightest cgroup limit. The page cache can be reclaimed, so it counts as free."""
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
    """The folders of this process's cgroup and its ancestors, for both cgroup v1 and v2."""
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
