"""The CPU kernels in C. They are built once for each user, and only where there is a compiler."""

import ctypes
import hashlib
import logging
import os
import platform
import shlex
import subprocess
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from swarmnode.errors import first_line
from swarmnode.machine import cache_folder

log = logging.getLogger(__name__)

_CAPABILITY = torch.backends.cpu.get_cpu_capability()
_FLAGS = ["-O3", "-shared", "-fPIC", "-fopenmp", "-fno-strict-aliasing"]
_FLAGS += ["-mavx2", "-mfma"] * _CAPABILITY.startswith("AVX")


@cache
def _library(name: str) -> ctypes.CDLL | None:
    source = Path(__file__).with_name(f"{name}.c")
    command = [*shlex.split(os.environ.get("CC") or "cc"), *_FLAGS]
    key = hashlib.sha256(repr((command, platform.platform(), source.read_bytes())).encode()).hexdigest()
    path = cache_folder() / "kernels" / f"{name}-{key[:16]}.so"
    try:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=path.parent) as folder:
                built = Path(folder, path.name)
                subprocess.run([*command, source, "-o", built, "-lm"], check=True, capture_output=True)
                built.replace(path)
        return ctypes.CDLL(str(path))
    except (OSError, subprocess.CalledProcessError) as error:
        log.debug("%s was not built: %s", name, getattr(error, "stderr", None) or first_line(error))
        return None


def has_paged_attention() -> bool:
    return _library("paged_attention") is not None


def has_int16_matmul() -> bool:
    """With AVX-512, fp32 is as fast."""
    return _CAPABILITY == "AVX2" and _library("int16_matmul") is not None


@cache
def _kernel(library: str, function: str, integers: int, floats: int = 0) -> Any:
    """Its arguments are pointers and sizes, then floats. It returns 0 if memory ran out."""

    def check(done: int, *_: object) -> None:
        if not done:
            raise MemoryError

    kernel = getattr(_library(library), function)
    kernel.argtypes, kernel.errcheck = [ctypes.c_int64] * integers + [ctypes.c_float] * floats, check
    return kernel


def fits_int16_matmul(weight: Tensor) -> bool:
    rows, columns = weight.shape
    return weight.dtype == torch.bfloat16 and weight.is_contiguous() and rows % 16 == columns % 16 == 0


def int16_matmul(
    inputs: Tensor, weight: Tensor, transposed: bool, adapter: tuple[Tensor, Tensor] | None = None
) -> tuple[Tensor, Tensor]:
    """`inputs @ weight + low_rank @ adapter[1]`, and `low_rank`, which is `inputs @ adapter[0]`.

    With `transposed`, each matrix is taken as `linear` takes it. All three must fit the kernel.
    """
    inputs, (into, back) = inputs.contiguous(), adapter or (weight, weight)
    *leading, inner = inputs.shape
    assert inputs.dtype == torch.float32 and inner == weight.shape[transposed]
    rows, columns = inputs.numel() // inner, weight.shape[not transposed]
    rank = back.shape[transposed] if adapter else 0
    out, low_rank = inputs.new_empty(*leading, columns), inputs.new_empty(rows, rank)
    pointers = map(Tensor.data_ptr, (inputs, weight, into, back, low_rank, out))
    _kernel("int16_matmul", "matmul", 12)(
        *pointers, rows, inner, columns, rank, transposed, torch.get_num_threads()
    )
    return out, low_rank


def paged_attention(
    query: Tensor, keys: Tensor, values: Tensor, slots: Tensor, starts: Tensor, ends: Tensor, softcap: float
) -> Tensor:
    """Token t attends to `slots[starts[t] : ends[t]]` of the pools, whose keys are already scaled."""
    (tokens, heads, size), fp32 = query.shape, query.float().contiguous()
    out = torch.empty_like(fp32)
    pointers = map(Tensor.data_ptr, (fp32, keys, values, slots, starts, ends, out))
    _kernel("paged_attention", "attend", 13, 1)(
        *pointers, tokens, heads, keys.shape[1], size, keys.element_size(), torch.get_num_threads(), softcap
    )
    return out.to(query.dtype)
