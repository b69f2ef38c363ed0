"""peft's LoRA layers, computed in two matrix products where peft takes up to nine.

Layers that read the same input are stacked, and their A matrices are stacked below them, so one
product gives every base output and every low-rank activation (x @ A.T). Training never merges the
update into the base weights: in bf16 most of it would round away.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import torch
from peft.tuners import lora
from torch import Tensor, nn

from swarmnode.model.kernels.compiled import adapter_gradient, compiled_matmul, fits_matmul
from swarmnode.model.kernels.matmul import linear, round_stochastically, stacked_linear, stacked_transpose
from swarmnode.model.kernels.tiled_attention import round_up

_SAME_INPUT = (("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj"))


class Stack:
    """LoRA layers with one input. Their base weights become views of `weight`, so no memory is added."""

    def __init__(self, layers: list[Any], dtype: torch.dtype) -> None:
        self.layers = layers
        rank = layers[0].r["default"]
        ends = list(accumulate((layer.out_features for layer in layers), initial=0))
        self.width = ends[-1]
        self.outputs = [slice(start, end) for start, end in pairwise(ends)]
        self._rank_slices = [slice(n * rank, (n + 1) * rank) for n in range(len(layers))]
        like = layers[0].base_layer.weight.data
        total_rank, inputs = rank * len(layers), layers[0].in_features
        if like.dtype == dtype:
            self._matrices = [like.new_zeros(self.width + total_rank, inputs)]
        else:  # bf16 storage: the A matrices are kept apart, in full precision
            down = like.new_zeros(total_rank, inputs, dtype=dtype)
            self._matrices = [like.new_zeros(self.width, inputs), down]
        self.weight, self.down = self._matrices[0][: self.width], self._matrices[-1][-total_rank:]
        self.up = self.down.new_zeros(self.width + total_rank, total_rank)  # the B matrices, block-diagonal
        self.bias = None
        self.packed: Tensor | None = None  # while sampling: `sampling_weight`, prepacked for oneDNN
        for layer, rows in zip(layers, self.outputs, strict=True):
            base = layer.base_layer
            view = self.weight[rows].T if layer.fan_in_fan_out else self.weight[rows]
            base.weight.data = view.copy_(base.weight.data)
            if base.bias is not None:
                self.bias = self.up.new_zeros(len(self.up)) if self.bias is None else self.bias
                self.bias[rows] = base.bias.data
        self.factors = [side["default"].weight for layer in layers for side in (layer.lora_A, layer.lora_B)]
        self._input: Tensor | None = None
        self._cached: dict[int, Tensor] = {}

    @torch.no_grad()
    def refresh(self) -> None:
        """Copy the adapter's current weights into the stacked matrices."""
        self._input, self._cached = None, {}
        for layer, rows, ranks in zip(self.layers, self.outputs, self._rank_slices, strict=True):
            self.down[ranks] = layer.lora_A["default"].weight
            scale = 0.0 if layer.disable_adapters else layer.scaling["default"]
            self.up[rows, ranks] = layer.lora_B["default"].weight * scale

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
        """Each layer's output, without autograd."""
        if self.packed is None:
            return self.project(inputs)[0]
        merged = linear(inputs, self.packed, None if self.bias is None else self.bias[: self.width])
        return [merged[..., columns] for columns in self.outputs]

    def project_together(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The outputs side by side, perhaps with spare columns after them, and the low-rank activations."""
        stacked = stacked_linear(inputs.flatten(0, -2), self._matrices, self.bias)
        low_rank = stacked[:, self.width :].clone()
        return stacked.addmm_(low_rank, self.up.T).view(*inputs.shape[:-1], -1), low_rank

    def project(self, inputs: Tensor) -> tuple[list[Tensor], Tensor]:
        stacked, low_rank = self.project_together(inputs)
        return [stacked[..., columns] for columns in self.outputs], low_rank

    def concat_grads(self, grads: Sequence[Tensor]) -> Tensor:
        """The outputs' gradients, with zeros in the low-rank columns."""
        flat = [grad.flatten(0, -2) for grad in grads]
        return torch.cat([*flat, flat[0].new_zeros(len(flat[0]), self.up.shape[1])], 1)

    def gradients(self, stacked: Tensor, inputs: Tensor, low_rank: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The gradients of the inputs and of `factors`. `stacked` comes from `concat_grads`."""
        low_rank_grads = stacked @ self.up
        stacked[:, self.width :] = low_rank_grads
        downs, ups = (low_rank_grads.T @ inputs.flatten(0, -2)).float(), (low_rank.T @ stacked).float().T
        factor_grads = []
        for layer, rows, ranks in zip(self.layers, self.outputs, self._rank_slices, strict=True):
            factor_grads += [downs[ranks], ups[rows, ranks] * layer.scaling["default"]]
        return stacked_transpose(stacked, self._matrices).view(inputs.shape), factor_grads

    def _output(self, number: int, inputs: Tensor) -> Tensor:
        """The first layer to be called computes every layer's output. The others return the cached one."""
        if inputs is not self._input or number not in self._cached:
            if torch.is_grad_enabled():
                outputs = _Projection.apply(self, inputs, *self.factors)  # type: ignore[no-untyped-call]
            else:
                outputs = self.infer(inputs)
            self._cached = dict(enumerate(outputs))
        output = self._cached.pop(number)
        self._input = inputs if self._cached else None
        return output


class _Projection(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, stack: Stack, inputs: Tensor, *_factors: Tensor) -> tuple[Tensor, ...]:
        outputs, low_rank = stack.project(inputs)
        ctx.stack = stack
        ctx.save_for_backward(inputs, low_rank)
        return tuple(output.detach() for output in outputs)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        stack: Stack = ctx.stack
        inputs, low_rank = ctx.saved_tensors
        input_grad, factor_grads = stack.gradients(stack.concat_grads(grads), inputs, low_rank)
        return None, input_grad, *factor_grads


class CompiledStack(Stack):
    """One call of the compiled kernel does all three products. The adapter is rounded to bf16 for it."""

    def __init__(self, layers: list[Any], dtype: torch.dtype) -> None:
        super().__init__(layers, dtype)
        rank = round_up(len(self.down), 16)
        self.down, self.up = (
            self.weight.new_zeros(rank, self.weight.shape[1]),
            self.weight.new_zeros(self.width, rank),
        )
        self._matrices, self._widths = [], [layer.out_features for layer in layers]

    def project_together(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        outputs, low_rank = compiled_matmul(inputs, self.weight, True, (self.down, self.up))
        return outputs if self.bias is None else outputs.add_(self.bias[: self.width]), low_rank

    def project(self, inputs: Tensor) -> tuple[list[Tensor], Tensor]:
        outputs, low_rank = self.project_together(inputs)
        return list(outputs.split_with_sizes(self._widths, -1)) if self._widths[1:] else [outputs], low_rank

    def concat_grads(self, grads: Sequence[Tensor]) -> Tensor:
        return (torch.cat(list(grads), -1) if len(grads) > 1 else grads[0]).flatten(0, -2)

    def gradients(self, stacked: Tensor, inputs: Tensor, low_rank: Tensor) -> tuple[Tensor, list[Tensor]]:
        grad, low_rank_grads = compiled_matmul(stacked, self.weight, False, (self.up, self.down))
        downs, factor_grads = adapter_gradient(low_rank_grads, inputs.flatten(0, -2)), []
        for layer, rows, ranks in zip(self.layers, self.outputs, self._rank_slices, strict=True):
            ups = adapter_gradient(low_rank[:, ranks], stacked[:, rows], layer.scaling["default"])
            factor_grads += [downs[ranks], ups.T]
        return grad.view(inputs.shape), factor_grads


def stack_adapters(model: nn.Module, dtype: torch.dtype, compiled: bool = False) -> list[Stack]:
    def stack(layers: list[Any]) -> Stack:
        fits = compiled and all(fits_matmul(layer.base_layer.weight) for layer in layers)
        return (CompiledStack if fits else Stack)(layers, dtype)

    stacks = []
    for parent in model.modules():
        layers = {
            name: child
            for name, child in parent.named_children()
            if type(child) is lora.Linear and type(child.base_layer).__name__ in ("Linear", "Conv1D")
        }
        for names in _SAME_INPUT:
            if layers.keys() >= set(names) and len({layers[name].in_features for name in names}) == 1:
                stacks.append(stack([layers.pop(name) for name in names]))
        stacks += [stack([layer]) for layer in layers.values()]
    return stacks
