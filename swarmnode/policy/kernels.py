"""Matrix products on the fastest library that torch has for the device."""

from functools import cache

import torch
from torch import Tensor

_ONEDNN = torch.backends.mkldnn.is_available()
_CAPABILITY = torch.backends.cpu.get_cpu_capability()
# For fp32, torch's default library ignores AMD's AVX-512. Without AVX-512 it is the faster of the two.
_ONEDNN_FOR_FP32 = _ONEDNN and _CAPABILITY == "AVX512"


def can_prepack(weight: Tensor) -> bool:
    if not (_ONEDNN and _CAPABILITY.startswith("AVX") and weight.is_cpu):
        return False
    return weight.dtype == torch.float32 or bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())


def prepack(weight: Tensor) -> Tensor:
    """A copy that `linear` need not rearrange on every call."""
    packed: Tensor = torch.ops.mkldnn._reorder_linear_weight(weight, 64)
    return packed


def round_stochastically(values: Tensor) -> Tensor:
    """fp32 to bf16, going up with the chance of the part cut off, so that small changes survive on average.

    `values` is overwritten. The noise is fixed, so results repeat.
    """
    bits = values.view(torch.int32).view(-1)
    for chunk in bits.split(len(_noise())):
        chunk.add_(_noise()[: len(chunk)]).bitwise_and_(-(2**16))
    return values.bfloat16()


@cache
def _noise() -> Tensor:
    # A prime length, so that the pattern does not line up with any matrix's rows.
    return torch.randint(2**16, (262139,), dtype=torch.int32, generator=torch.Generator().manual_seed(0))


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Like torch's `linear`, for use where autograd is off."""
    if weight.is_mkldnn or (_ONEDNN_FOR_FP32 and weight.dtype == torch.float32 and weight.is_cpu):
        product: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
        return product
    return torch.nn.functional.linear(inputs, weight, bias)
