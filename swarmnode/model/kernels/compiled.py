"""Builds the kernels in cpu/ once for each user and CPU, and runs them on torch's own threads."""

import ctypes
import hashlib
import logging
import os
import struct
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from swarmnode.errors import SwarmnodeError
from swarmnode.storage.cache import load_cached

log = logging.getLogger(__name__)

# torch's word for it follows ATEN_CPU_CAPABILITY, and its tests for extensions do not.
_CAPABILITY = torch.backends.cpu.get_cpu_capability()
HAS_AVX512 = _CAPABILITY == "AVX512"
HAS_AMX = HAS_AVX512 and torch.cpu._is_amx_tile_supported()
HAS_BF16 = HAS_AMX or (HAS_AVX512 and torch.cpu._is_avx512_bf16_supported())
# Elsewhere, packed matrices only save memory: AMX is faster in bf16, and Arm has no faster product in int16.
PACKING_IS_FASTEST = _CAPABILITY.startswith("AVX") and not HAS_AMX
_ELEMENTS_A_THREAD = 2**14  # for less work than this, waking a thread costs more than it saves


@cache
def _library(capability: str) -> Any:
    import llvmlite.binding as llvm

    from swarmnode.model.kernels.cpu.linking import link

    cpu, features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    if capability == "AVX2":
        cpu, features = "x86-64-v3", ""
    sources = [path.read_bytes() for path in sorted(Path(__file__).with_name("cpu").glob("*.py"))]
    key = repr((llvm.get_process_triple(), cpu, features, version("numba"), sources))
    try:
        _parallel_for()
        name = f"kernels/{hashlib.sha256(key.encode()).hexdigest()[:32]}.o"
        return load_cached(name, partial(_build, cpu, features), link)
    except (OSError, AttributeError, SwarmnodeError) as error:
        log.warning("This node is slower, as its kernels could not be built: %s", error)
        return None


def _build(cpu: str, features: str) -> bytes:
    log.info("Compiling kernels for this CPU. That takes about 20 seconds, once.")
    variables = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    variables |= {
        "NUMBA_CPU_NAME": cpu,
        "NUMBA_CPU_FEATURES": features,
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    with tempfile.TemporaryDirectory() as folder:
        command = [
            sys.executable,
            "-P",
            "-m",
            f"{__package__}.cpu.build",
            str(out := Path(folder, "kernels.o")),
        ]
        done = subprocess.run(command, env=variables, capture_output=True, text=True, errors="replace")
        if done.returncode:
            log.debug("%s", done.stderr)
            raise SwarmnodeError(done.stderr.strip().rpartition("\n")[2] or f"exit code {done.returncode}")
        return out.read_bytes()


def is_built() -> bool:
    return _library(_CAPABILITY) is not None


@cache
def _parallel_for() -> Any:
    """`torch_parallel_for(begin, end, grain size, function, argument)`, of torch's stable C interface."""
    # Elsewhere than on Windows, a library also finds the symbols of those that it depends on.
    function = ctypes.CDLL(
        "torch_cpu.dll" if sys.platform == "win32" else torch._C.__file__
    ).torch_parallel_for
    function.argtypes = [ctypes.c_int64] * 3 + [ctypes.c_void_p] * 2
    return function


_entry_points: dict[tuple[str, str], tuple[int, struct.Struct]] = {}
_recording = ContextVar[list[Callable[[], object]] | None]("recording", default=None)


def threads_for_elements(elements: int) -> int:
    return min(torch.get_num_threads(), 1 + elements // _ELEMENTS_A_THREAD)


def launch(name: str, threads: int, *arguments: Tensor | int | float) -> None:
    """Runs the kernel `name`. A tensor is passed as its address, so its layout must be the kernel's."""
    if not (entry := _entry_points.get((name, _CAPABILITY))):
        layout = struct.Struct("q" + "".join("d" if type(one) is float else "q" for one in arguments))
        entry = _entry_points[name, _CAPABILITY] = _library(_CAPABILITY).get_function_address(name), layout
    values = [one if isinstance(one, (int, float)) else one.data_ptr() for one in arguments]
    (call := partial(_parallel_for(), 0, threads, 1, entry[0], entry[1].pack(threads, *values)))()
    if (calls := _recording.get()) is not None:
        calls.append(call)


@contextmanager
def recorded_launches(calls: list[Callable[[], object]]) -> Iterator[None]:
    """Adds each launch in this block to `calls`. Whoever repeats one must have kept its tensors."""
    token = _recording.set(calls)
    try:
        yield
    finally:
        _recording.reset(token)
