"""peft's LoRA layers, computed in two matrix products where peft takes up to nine.

Layers that read the same input are stacked, so one product gives all their outputs. The update is never
merged into the base weights: in bf16 most of it would round away.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import accumulate, pairwise
from typing import Any

import torch
from peft.tuners import lora
from torch import Tensor, nn

from swarmnode.model.kernels.dense_matrix import DenseMatrix
from swarmnode.model.kernels.packed_matrix import (
    SIDE,
    LowRank,
    PackedLinear,
    PackedMatrix,
    can_pack,
    low_rank_gradient,
)

_SAME_INPUT = (("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj"))


class Stack(ABC):
    """LoRA layers with one input. Their inputs and outputs here are [tokens, features]."""

    def __init__(self, layers: list[Any]) -> None:
        self.layers, self.rank = layers, layers[0].r["default"]
        self.widths = [layer.out_features for layer in layers]
        self.outputs = [slice(*ends) for ends in pairwise(accumulate(self.widths, initial=0))]
        self.factors = [side["default"].weight for layer in layers for side in (layer.lora_A, layer.lora_B)]
        self._input: Tensor | None = None
        self._cached: dict[int, Tensor] = {}

    @property
    def scale(self) -> float:
        return 0.0 if self.layers[0].disable_adapters else float(self.layers[0].scaling["default"])

    def refresh(self) -> None:
        """Takes up the adapter's current weights."""
        self._input, self._cached = None, {}

    @abstractmethod
    def project(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The layers' outputs side by side, and the low-rank activations `inputs @ A.T`."""

    @abstractmethod
    def gradients(
        self, grads: Sequence[Tensor], inputs: Tensor, low_rank: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        """The gradients of the inputs and of `factors`. `grads` are those of the outputs, in any pieces."""

    def forwards(self) -> Iterator[tuple[nn.Module, Callable[[Tensor], Tensor]]]:
        return ((layer, partial(self._output, number)) for number, layer in enumerate(self.layers))

    def split(self, inputs: Tensor) -> tuple[Sequence[Tensor], Tensor]:
        """Like `project`, with each layer's output apart, and shaped like the inputs."""
        outputs, low_rank = self.project(inputs.flatten(0, -2))
        outputs = outputs.view(*inputs.shape[:-1], -1)
        return outputs.split_with_sizes(self.widths, -1) if self.widths[1:] else [outputs], low_rank

    def _output(self, number: int, inputs: Tensor) -> Tensor:
        """The first layer to be called computes every layer's output. The others return the cached one."""
        if inputs is not self._input or number not in self._cached:
            is_training = torch.is_grad_enabled()
            outputs = _Projection.apply(self, inputs, *self.factors) if is_training else self.split(inputs)[0]
            self._cached = dict(enumerate(outputs))
        output = self._cached.pop(number)
        self._input = inputs if self._cached else None
        return output

    def _bias(self) -> Tensor | None:
        biases = [layer.base_layer.bias for layer in self.layers]
        if (like := next((bias for bias in biases if bias is not None), None)) is None:
            return None
        pairs = zip(biases, self.widths, strict=True)
        return torch.cat([like.new_zeros(width) if bias is None else bias.data for bias, width in pairs])


class _Projection(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, stack: Stack, inputs: Tensor, *_factors: Tensor) -> tuple[Tensor, ...]:
        outputs, low_rank = stack.split(inputs)
        ctx.stack = stack
        ctx.save_for_backward(inputs, low_rank)
        return tuple(output.detach() for output in outputs)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        inputs, low_rank = ctx.saved_tensors
        flat = [grad.flatten(0, -2) for grad in grads]
        input_grad, factor_grads = ctx.stack.gradients(flat, inputs.flatten(0, -2), low_rank)
        return None, input_grad.view(inputs.shape), *factor_grads


class DenseStack(Stack):
    """In torch. The A matrices lie below the base weights, which become views of the stack."""

    def __init__(self, layers: list[Any]) -> None:
        super().__init__(layers)
        self._width, ranks = sum(self.widths), self.rank * len(layers)
        self._ranks = [slice(first, first + self.rank) for first in range(0, ranks, self.rank)]
        weight = layers[0].base_layer.weight.data.new_zeros(self._width + ranks, layers[0].in_features)
        for layer, rows in zip(layers, self.outputs, strict=True):
            base = layer.base_layer.weight
            base.data = (weight[rows].T if layer.fan_in_fan_out else weight[rows]).copy_(base.data)
        bias = self._bias()
        self._matrix = DenseMatrix(weight, None if bias is None else nn.functional.pad(bias, (0, ranks)))
        self._up = weight.new_zeros(len(weight), ranks)  # the B matrices, block-diagonal

    @torch.no_grad()
    def refresh(self) -> None:
        super().refresh()
        for layer, rows, ranks in zip(self.layers, self.outputs, self._ranks, strict=True):
            self._matrix.weight[self._width :][ranks] = layer.lora_A["default"].weight
            self._up[rows, ranks] = layer.lora_B["default"].weight * self.scale

    def project(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        stacked = self._matrix.multiply(inputs)
        low_rank = stacked[:, self._width :].clone()
        return stacked.addmm_(low_rank, self._up.T)[:, : self._width], low_rank

    def gradients(
        self, grads: Sequence[Tensor], inputs: Tensor, low_rank: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        stacked = torch.cat([*grads, torch.zeros_like(low_rank)], 1)
        stacked[:, self._width :] = low_rank_grads = stacked @ self._up
        downs, ups = (low_rank_grads.T @ inputs).float(), (low_rank.T @ stacked).float().T
        factor_grads = []
        for rows, ranks in zip(self.outputs, self._ranks, strict=True):
            factor_grads += [downs[ranks], ups[rows, ranks] * self.scale]
        return self._matrix.multiply_transposed(stacked), factor_grads


class PackedStack(Stack):
    """By the tuned CPU product. The base layers are replaced, and the adapter's term stays in fp32."""

    def __init__(self, layers: list[Any]) -> None:
        super().__init__(layers)
        weights = [layer.base_layer.weight for layer in layers]
        if hasattr(weights[0], "quant_state"):
            self._matrix = PackedMatrix.of_four_bits(weights, self._bias())
        else:
            self._matrix = PackedMatrix.of(torch.cat(weights), self._bias())
        for layer, outputs in zip(layers, self.outputs, strict=True):
            layer.base_layer = PackedLinear([self._matrix], outputs)
        self._input_bounds = torch.tensor([0, layers[0].in_features])
        self._output_bounds = torch.tensor(list(accumulate(self.widths, initial=0)))
        self._forward = self._forward_term()

    def refresh(self) -> None:
        super().refresh()
        for kept, new in zip(self._forward, self._forward_term(), strict=True):
            kept.copy_(new)  # in place, since a replayed step has its address
        vars(self).pop("_backward", None)

    def project(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        return self._matrix.multiply_with(inputs, self._forward)

    def gradients(
        self, grads: Sequence[Tensor], inputs: Tensor, low_rank: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        stacked = torch.cat(list(grads), 1) if grads[1:] else grads[0].contiguous()
        input_grad, low_rank_grads = self._matrix.multiply_with(stacked, self._backward, transposed=True)
        downs = low_rank_gradient(inputs, low_rank_grads, self._input_bounds).T.chunk(len(self.layers))
        ups = low_rank_gradient(stacked, low_rank, self._output_bounds)[:, : self.rank].split(self.widths)
        return input_grad, [
            one for down, up in zip(downs, ups, strict=True) for one in (down[: self.rank], up)
        ]

    def _forward_term(self) -> LowRank:
        a, b = self._stacked_factors()
        return self._low_rank(a.T, self._input_bounds, b.T, self._output_bounds)

    @cached_property
    def _backward(self) -> LowRank:
        a, b = self._stacked_factors()
        return self._low_rank(b, self._output_bounds, a, self._input_bounds)

    @torch.no_grad()
    def _stacked_factors(self) -> tuple[Tensor, Tensor]:
        """All layers' A and B matrices, with their ranks filled up to a multiple of 16."""
        a, b = torch.stack(self.factors[::2]), torch.cat(self.factors[1::2])
        if spare := -self.rank % 16:
            a, b = nn.functional.pad(a, (0, 0, 0, spare)), nn.functional.pad(b, (0, spare))
        return a.flatten(0, 1), b

    def _low_rank(self, down: Tensor, down_bounds: Tensor, up: Tensor, up_bounds: Tensor) -> LowRank:
        panels = up.reshape(len(up), -1, SIDE).transpose(0, 1).contiguous()
        return LowRank(down.contiguous().mul_(self.scale), down_bounds, panels, up_bounds)


def stack_adapters(model: nn.Module, packed: bool) -> list[Stack]:
    """Stacks the adapted layers. Any that no stack can hold, such as 4-bit ones on a GPU, stay with peft."""
    groups = []
    for parent in model.modules():
        layers: dict[str, Any] = {
            name: one for name, one in parent.named_children() if isinstance(one, lora.LoraLayer)
        }
        for names in _SAME_INPUT:
            if layers.keys() >= set(names) and len({layers[name].in_features for name in names}) == 1:
                groups.append([layers.pop(name) for name in names])
        groups += [[layer] for layer in layers.values()]
    stacks = list[Stack]()
    for group in groups:
        if packed and all(can_pack(one.base_layer) and one.out_features % SIDE == 0 for one in group):
            stacks.append(PackedStack(group))
        elif all(type(one.base_layer).__name__ in ("Linear", "Conv1D") for one in group):
            stacks.append(DenseStack([one.float() for one in group] if packed else group))
    return stacks
