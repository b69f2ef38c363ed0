"""Matrix products on the fastest library that torch has for the device."""

import os

import torch
from torch import Tensor

# oneDNN compiles and keeps a kernel for every shape it meets, by default up to some 300 MB of them.
# It reads these when it is first used.
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "160")
os.environ.setdefault("LRU_CACHE_CAPACITY", "160")

# On AMD processors, torch's default for fp32 runs at half of oneDNN's speed.
_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")


def prepack(weight: Tensor) -> Tensor | None:
    """A copy that `linear` need not rearrange on every call, where the CPU library has such a layout."""
    if not (_ONEDNN and weight.is_cpu):
        return None
    if weight.dtype == torch.bfloat16 and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
        return None
    packed: Tensor = torch.ops.mkldnn._reorder_linear_weight(weight, 64)
    return packed


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Like torch's `linear`, for use where autograd is off."""
    if weight.is_mkldnn or (_ONEDNN and weight.dtype == torch.float32 and weight.is_cpu):
        product: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
        return product
    return torch.nn.functional.linear(inputs, weight, bias)
