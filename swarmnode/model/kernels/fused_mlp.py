"""The gated feed-forward block, with its largest activations recomputed in the backward pass.

That halves the memory that the block saves for that pass, and repeats no matrix product.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from swarmnode.model.kernels.compiled import launch, threads_for_elements
from swarmnode.model.kernels.fused_lora import PackedStack, Stack

# The names of the layers that give the gate and then up, and of the layer after them.
_NAMINGS = (
    ("gate_proj", "up_proj", "down_proj"),
    ("gate_up_proj", "down_proj"),
    ("input_linear", "output_linear"),
)


def mlp_forwards(
    model: nn.Module, stacks: list[Stack]
) -> Iterator[tuple[nn.Module, Callable[[Tensor], Tensor]]]:
    by_layers = {tuple(stack.layers): stack for stack in stacks}
    for module in model.modules():
        parts = dict(module.named_children())
        if not (names := next((one for one in _NAMINGS if parts.keys() > set(one)), None)):
            continue
        layers = tuple(map(parts.pop, names))
        gate_up, down = by_layers.get(layers[:-1]), by_layers.get(layers[-1:])
        is_silu = ["SiLU" in type(other).__name__ for other in parts.values()] == [True]
        # A numeric attribute other than a size may be a scale or a clamp, which we would leave out.
        numbers = {name for name, value in vars(module).items() if type(value) in (int, float)}
        if gate_up and down and is_silu and all("size" in name for name in numbers):
            yield module, partial(_mlp, gate_up, down)


def _mlp(gate_up: Stack, down: Stack, inputs: Tensor) -> Tensor:
    flat = inputs.flatten(0, -2)
    if torch.is_grad_enabled():
        output: Tensor = _GatedMlp.apply(gate_up, down, flat, *gate_up.factors, *down.factors)
    else:
        output = down.project(_activation(gate_up, gate_up.project(flat)[0]))[0]
    return output.view(*inputs.shape[:-1], -1)


class _GatedMlp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gate_up: Stack, down: Stack, inputs: Tensor, *_factors: Tensor) -> Tensor:
        both, gate_up_low_rank = gate_up.project(inputs)
        output, down_low_rank = down.project(_activation(gate_up, both))
        ctx.stacks = gate_up, down
        ctx.save_for_backward(inputs, both, gate_up_low_rank, down_low_rank)
        return output.detach()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        gate_up, down = ctx.stacks
        inputs, both, gate_up_low_rank, down_low_rank = ctx.saved_tensors
        grad, down_grads = down.gradients(grads, _activation(gate_up, both), down_low_rank)
        grad, gate_up_grads = gate_up.gradients([_gradient(gate_up, both, grad)], inputs, gate_up_low_rank)
        return None, None, grad, *gate_up_grads, *down_grads


def _activation(gate_up: Stack, both: Tensor) -> Tensor:
    if isinstance(gate_up, PackedStack):
        out = both.new_empty(both.shape[0], both.shape[1] // 2)
        launch("gated_silu", threads_for_elements(out.numel()), both, out, *out.shape)
        return out
    gate, up = both.chunk(2, 1)
    return silu(gate).mul_(up)


def _gradient(gate_up: Stack, both: Tensor, grad: Tensor) -> Tensor:
    """The gradient of `both`, from that of the activation, which may be overwritten."""
    out = both.new_empty(both.shape)
    if isinstance(gate_up, PackedStack):
        launch(
            "gated_silu_gradient",
            threads_for_elements(grad.numel()),
            both,
            grad.contiguous(),
            out,
            *grad.shape,
        )
        return out
    (gate, up), (gate_grad, up_grad) = both.chunk(2, 1), out.chunk(2, 1)
    torch.mul(grad, silu(gate), out=up_grad)
    torch.ops.aten.silu_backward.grad_input(grad.mul_(up), gate, grad_input=gate_grad)
    return out
