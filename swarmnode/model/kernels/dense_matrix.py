"""Frozen matrices as torch holds them, for every device and dtype that packed_matrix.py does not serve."""

from typing import NamedTuple

import torch
from torch import Tensor

from swarmnode.model.kernels.compiled import HAS_AVX512

# For fp32, torch's default library ignores AMD's AVX-512. Without AVX-512 it is the faster of the two.
_ONEDNN_FOR_FP32 = torch.backends.mkldnn.is_available() and HAS_AVX512


class DenseMatrix(NamedTuple):
    """Its products are for use where autograd is off."""

    weight: Tensor  # [outputs, inputs]
    bias: Tensor | None = None

    def multiply(self, inputs: Tensor) -> Tensor:
        if _ONEDNN_FOR_FP32 and inputs.dtype == torch.float32 and inputs.is_cpu:
            product: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, *self, "none", [], "")
            return product
        return torch.nn.functional.linear(inputs, *self)

    def multiply_transposed(self, grads: Tensor) -> Tensor:
        return DenseMatrix(self.weight.T).multiply(grads)

    def rows(self, numbers: Tensor) -> Tensor:
        return self.weight[numbers]
