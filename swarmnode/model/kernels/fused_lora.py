"""peft's LoRA layers, computed in two matrix products where peft takes up to nine.

Layers that read the same input are stacked, and their A matrices are stacked below them, so one
product gives every base output and every low-rank code. Training never merges the update into the
base weights: in bf16 most of it would round away.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import torch
from peft.tuners import lora
from torch import Tensor, nn

from swarmnode.model.kernels.matmul import linear, round_stochastically, stacked_linear, stacked_transpose

_SAME_INPUT = (("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj"))


class Stack:
    """The base layers' weights become views of `weight`, so it takes no more memory."""

    def __init__(self, layers: list[Any], dtype: torch.dtype) -> None:
        self.layers = layers
        rank = layers[0].r["default"]
        ends = list(accumulate((layer.out_features for layer in layers), initial=0))
        self.width = ends[-1]
        self.outputs = [slice(start, end) for start, end in pairwise(ends)]
        self.codes = [slice(n * rank, (n + 1) * rank) for n in range(len(layers))]
        like = layers[0].base_layer.weight.data
        codes, inputs = rank * len(layers), layers[0].in_features
        if like.dtype == dtype:
            self._matrices = [like.new_zeros(self.width + codes, inputs)]
        else:  # the A matrices would lose digits in the base weights' narrower type
            self._matrices = [like.new_zeros(self.width, inputs), like.new_zeros(codes, inputs, dtype=dtype)]
        self.weight, self._down = self._matrices[0][: self.width], self._matrices[-1][-codes:]
        self.up = self._down.new_zeros(self.width + codes, codes)  # the B matrices, block by block
        self.bias = None
        self.packed: Tensor | None = None  # while sampling: `sampling_weight`, in the library's own layout
        for layer, rows in zip(layers, self.outputs, strict=True):
            base = layer.base_layer
            view = self.weight[rows].T if layer.fan_in_fan_out else self.weight[rows]
            base.weight.data = view.copy_(base.weight.data)
            if base.bias is not None:
                self.bias = self.up.new_zeros(len(self.up)) if self.bias is None else self.bias
                self.bias[rows] = base.bias.data
        self.factors = [side["default"].weight for layer in layers for side in (layer.lora_A, layer.lora_B)]
        self._input: Tensor | None = None
        self._waiting: dict[int, Tensor] = {}

    @torch.no_grad()
    def refresh(self) -> None:
        """Copy the adapter's present values in."""
        self._input, self._waiting = None, {}
        for layer, rows, code in zip(self.layers, self.outputs, self.codes, strict=True):
            self._down[code] = layer.lora_A["default"].weight
            scale = 0.0 if layer.disable_adapters else layer.scaling["default"]
            self.up[rows, code] = layer.lora_B["default"].weight * scale

    def sampling_weight(self) -> Tensor:
        """The base weights with the adapter merged in, rounded without bias."""
        merged = self.weight.to(torch.float32, copy=True)
        for layer, rows in zip(self.layers, self.outputs, strict=True):
            down, up = layer.lora_A["default"].weight, layer.lora_B["default"].weight
            merged[rows].addmm_(up, down, alpha=layer.scaling["default"])
        return round_stochastically(merged) if self.up.dtype == torch.bfloat16 else merged

    def forwards(self) -> Iterator[tuple[nn.Module, Callable[[Tensor], Tensor]]]:
        return ((layer, partial(self._output, number)) for number, layer in enumerate(self.layers))

    def infer(self, inputs: Tensor) -> list[Tensor]:
        """Each layer's output, where no gradient is wanted."""
        if self.packed is None:
            return self.project(inputs)[0]
        merged = linear(inputs, self.packed, None if self.bias is None else self.bias[: self.width])
        return [merged[..., columns] for columns in self.outputs]

    def project(self, inputs: Tensor) -> tuple[list[Tensor], Tensor]:
        flat = inputs.flatten(0, -2)
        both = stacked_linear(flat, self._matrices, self.bias)
        codes = both[:, self.width :].clone()
        both = both.addmm_(codes, self.up.T).view(*inputs.shape[:-1], -1)
        return [both[..., columns] for columns in self.outputs], codes

    def side_by_side(self, grads: Sequence[Tensor]) -> Tensor:
        """The outputs' gradients, with zeros in the codes' columns."""
        flat = [grad.flatten(0, -2) for grad in grads]
        return torch.cat([*flat, flat[0].new_zeros(len(flat[0]), self.up.shape[1])], 1)

    def gradients(self, both: Tensor, inputs: Tensor, codes: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Of the inputs and of `factors`, given what `side_by_side` returns."""
        code_grads = both @ self.up
        both[:, self.width :] = code_grads
        downs, ups = (code_grads.T @ inputs.flatten(0, -2)).float(), (codes.T @ both).float().T
        factor_grads = []
        for layer, rows, code in zip(self.layers, self.outputs, self.codes, strict=True):
            factor_grads += [downs[code], ups[rows, code] * layer.scaling["default"]]
        return stacked_transpose(both, self._matrices).view(inputs.shape), factor_grads

    def _output(self, number: int, inputs: Tensor) -> Tensor:
        """The first layer to be called computes for all, and the others collect."""
        if inputs is not self._input or number not in self._waiting:
            if torch.is_grad_enabled():
                outputs = _Projection.apply(self, inputs, *self.factors)  # type: ignore[no-untyped-call]
            else:
                outputs = self.infer(inputs)
            self._waiting = dict(enumerate(outputs))
        output = self._waiting.pop(number)
        self._input = inputs if self._waiting else None
        return output


class _Projection(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, stack: Stack, inputs: Tensor, *_factors: Tensor) -> tuple[Tensor, ...]:
        outputs, codes = stack.project(inputs)
        ctx.stack = stack
        ctx.save_for_backward(inputs, codes)
        return tuple(output.detach() for output in outputs)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        stack: Stack = ctx.stack
        inputs, codes = ctx.saved_tensors
        input_grad, factor_grads = stack.gradients(stack.side_by_side(grads), inputs, codes)
        return None, input_grad, *factor_grads


def stack_adapters(model: nn.Module, dtype: torch.dtype) -> list[Stack]:
    stacks = []
    for parent in model.modules():
        layers = {
            name: child
            for name, child in parent.named_children()
            if type(child) is lora.Linear and type(child.base_layer).__name__ in ("Linear", "Conv1D")
        }
        for names in _SAME_INPUT:
            if (
                all(name in layers for name in names)
                and len({layers[name].in_features for name in names}) == 1
            ):
                stacks.append(Stack([layers.pop(name) for name in names], dtype))
        stacks += [Stack([layer], dtype) for layer in layers.values()]
    return stacks
