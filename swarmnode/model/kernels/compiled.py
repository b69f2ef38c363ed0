"""The CPU kernels in C. They are built once for each user, and only where there is a compiler."""

import ctypes
import hashlib
import logging
import os
import platform
import shlex
import subprocess
import tempfile
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from swarmnode.errors import SwarmnodeError, first_line
from swarmnode.storage.cache import load_cached

log = logging.getLogger(__name__)

_FLAGS = ["-O3", "-shared", "-fPIC", "-fopenmp", "-fno-strict-aliasing"]
_AVX512 = ["-mfma", "-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl"]
_CPU_FLAGS = {
    "AVX2": ["-mavx2", "-mfma"],
    "AVX512": _AVX512,
    "AVX512_VNNI": [*_AVX512, "-mavx512vnni"],
    "AVX512_BF16": [*_AVX512, "-mavx512bf16"],
}
_PRODUCTS = {"AVX2": "int16", "AVX512_VNNI": "int16", "AVX512_BF16": "bfloat16"}
# torch's word for it follows ATEN_CPU_CAPABILITY, and its tests for extensions do not.
_CAPABILITY = torch.backends.cpu.get_cpu_capability()
HAS_AVX512 = _CAPABILITY == "AVX512"
HAS_BF16 = HAS_AVX512 and (torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())
if HAS_AVX512 and torch.cpu._is_avx512_bf16_supported():
    _CAPABILITY = "AVX512_BF16"
elif HAS_AVX512 and torch.cpu._is_vnni_supported():
    _CAPABILITY = "AVX512_VNNI"


@cache
def _library(capability: str) -> ctypes.CDLL | None:
    sources = sorted(Path(__file__).with_name("csrc").glob("*.[ch]"))
    command = [*shlex.split(os.environ.get("CC") or "cc"), *_FLAGS, *_CPU_FLAGS.get(capability, [])]
    key = repr((command, platform.platform(), [source.read_bytes() for source in sources]))
    name = f"kernels/{hashlib.sha256(key.encode()).hexdigest()[:32]}.so"
    try:
        return load_cached(name, partial(_compile, command, sources), lambda path: ctypes.CDLL(str(path)))
    except (OSError, SwarmnodeError) as error:
        log.info("A C compiler with OpenMP would make this node faster. None was found that works.")
        log.debug("The kernels were not built: %s", error)
        return None


def _compile(command: list[str], sources: list[Path]) -> bytes:
    try:
        with tempfile.TemporaryDirectory() as folder:
            built, units = Path(folder, "kernels.so"), [one for one in sources if one.suffix == ".c"]
            subprocess.run([*command, *units, "-o", built, "-lm"], check=True, capture_output=True)
            return built.read_bytes()
    except (OSError, subprocess.CalledProcessError) as error:
        raise SwarmnodeError(str(getattr(error, "stderr", None) or first_line(error))) from None


def is_built() -> bool:
    return _library(_CAPABILITY) is not None


def matmul_type() -> str | None:
    """What `compiled_matmul` multiplies in. None with AMX or AVX-512 alone, where torch will do."""
    has_amx = _CAPABILITY != "AVX2" and torch.cpu._is_amx_tile_supported()
    wanted = None if has_amx else _PRODUCTS.get(_CAPABILITY)
    return wanted if wanted and is_built() else None


def kernel(name: str, integers: int, floats: int = 0) -> Any:
    """Its arguments are pointers and sizes, then floats."""
    return _declared(_library(_CAPABILITY), name, integers, floats)


@cache
def _declared(library: ctypes.CDLL, name: str, integers: int, floats: int) -> Any:
    def check(done: int, *_: object) -> None:
        if not done:
            raise MemoryError

    function = getattr(library, name)
    function.argtypes, function.errcheck = [ctypes.c_int64] * integers + [ctypes.c_float] * floats, check
    return function


def pointers(*tensors: Tensor | None) -> list[int]:
    return [0 if tensor is None else tensor.data_ptr() for tensor in tensors]


def fits_matmul(weight: Tensor) -> bool:
    rows, columns = weight.shape
    return weight.dtype == torch.bfloat16 and weight.is_contiguous() and rows % 16 == columns % 16 == 0


def compiled_matmul(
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
    tensors = pointers(inputs, weight, into, back, low_rank, out)
    kernel("matmul", 12)(*tensors, rows, inner, columns, rank, transposed, torch.get_num_threads())
    return out, low_rank


def adapter_gradient(narrow: Tensor, wide: Tensor, scale: float = 1.0) -> Tensor:
    """`scale * narrow.T @ wide`."""
    (tokens, rank), wide = narrow.shape, wide if wide.stride(1) == 1 else wide.contiguous()
    out = wide.new_empty(rank + -rank % 8, wide.shape[1])
    sizes = narrow.stride(0), wide.stride(0), tokens, rank, wide.shape[1], torch.get_num_threads()
    kernel("adapter_gradient", 9, 1)(*pointers(narrow, wide, out), *sizes, scale)
    return out[:rank]


def gated_silu(both: Tensor, grad: Tensor | None = None) -> Tensor:
    """`silu(gate) * up`, where `both` has the two side by side. With `grad`, the gradient of `both`."""
    rows, size = len(both), both.shape[1] // 2
    out = both.new_empty(rows, size if grad is None else 2 * size)
    kernel("gated_silu", 6)(*pointers(both, grad, out), rows, size, torch.get_num_threads())
    return out


def paged_attention(
    query: Tensor, keys: Tensor, values: Tensor, slots: Tensor, starts: Tensor, ends: Tensor, softcap: float
) -> Tensor:
    """Token t attends to `slots[starts[t] : ends[t]]` of the pools, whose keys are already scaled."""
    (tokens, heads, size), fp32 = query.shape, query.float().contiguous()
    out = torch.empty_like(fp32)
    sizes = tokens, heads, keys.shape[1], size, keys.element_size(), torch.get_num_threads()
    kernel("attend", 13, 1)(*pointers(fp32, keys, values, slots, starts, ends, out), *sizes, softcap)
    return out.to(query.dtype)
