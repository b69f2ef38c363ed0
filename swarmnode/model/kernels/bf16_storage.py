"""bf16 storage: the model computes in fp32, and its frozen matrices stay in their published bf16.

That is lossless and halves their memory. Each matrix product converts the part it needs to fp32.
"""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor, nn

_PLAIN_TYPES = (nn.Linear, nn.Embedding)  # exact types only: a subclass may use its weight in some other way


def narrow_matrices(model: nn.Module) -> set[Tensor]:
    """The weights that can stay in bf16."""
    others = {
        parameter
        for module in model.modules()
        if type(module) not in _PLAIN_TYPES
        for parameter in module.parameters(recurse=False)
    }
    return {module.weight for module in _plain_layers(model)} - others


def widen_all_but_matrices(model: nn.Module) -> None:
    kept = narrow_matrices(model)
    for tensor in (*model.parameters(), *model.buffers()):
        if tensor.dtype == torch.bfloat16 and tensor not in kept:
            tensor.data = tensor.data.float()
    for module in _plain_layers(model):
        vars(module)["forward"] = partial(_forward, module)


def _plain_layers(model: nn.Module) -> Iterator[nn.Linear | nn.Embedding]:
    return (
        module
        for module in model.modules()
        if isinstance(module, _PLAIN_TYPES) and type(module) in _PLAIN_TYPES
    )


def _forward(module: nn.Linear | nn.Embedding, inputs: Tensor) -> Tensor:
    if isinstance(module, nn.Embedding):
        return module.weight[inputs].float()
    return nn.functional.linear(inputs, module.weight.float(), module.bias)
