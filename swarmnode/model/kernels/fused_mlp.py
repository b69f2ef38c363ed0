"""The gated feed-forward block, with its largest activations recomputed in the backward pass.

That halves the memory that the block saves for that pass, and repeats no matrix product.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from swarmnode.model.kernels.compiled import gated_silu
from swarmnode.model.kernels.fused_lora import CompiledStack, Stack


def mlp_forwards(
    model: nn.Module, stacks: list[Stack]
) -> Iterator[tuple[nn.Module, Callable[[Tensor], Tensor]]]:
    by_layers = {tuple(stack.layers): stack for stack in stacks}
    for module in model.modules():
        parts = dict(module.named_children())
        if parts.keys() != {"gate_proj", "up_proj", "down_proj", "act_fn"}:
            continue
        gate_up = by_layers.get((parts["gate_proj"], parts["up_proj"]))
        down = by_layers.get((parts["down_proj"],))
        # A numeric attribute other than a size may be a scale or a clamp, which we would leave out.
        numbers = {name for name, value in vars(module).items() if type(value) in (int, float)}
        is_standard = "SiLU" in type(parts["act_fn"]).__name__ and all("size" in name for name in numbers)
        if gate_up and down and is_standard:
            yield module, partial(_mlp, gate_up, down)


def _mlp(gate_up: Stack, down: Stack, inputs: Tensor) -> Tensor:
    if torch.is_grad_enabled():
        block = _CompiledGatedMlp if isinstance(gate_up, CompiledStack) else _GatedMlp
        output: Tensor = block.apply(gate_up, down, inputs, *gate_up.factors, *down.factors)  # type: ignore[no-untyped-call]
        return output
    gate, up = gate_up.infer(inputs)
    return down.infer(silu(gate).mul_(up))[0]


class _GatedMlp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gate_up: Stack, down: Stack, inputs: Tensor, *_factors: Tensor) -> Tensor:
        (gate, up), gate_up_low_rank = gate_up.project(inputs.flatten(0, -2))
        (output,), down_low_rank = down.project(silu(gate).mul_(up))
        ctx.stacks = gate_up, down
        ctx.save_for_backward(inputs, gate, up, gate_up_low_rank, down_low_rank)
        return output.view(*inputs.shape[:-1], -1).detach()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        gate_up, down = ctx.stacks
        inputs, gate, up, gate_up_low_rank, down_low_rank = ctx.saved_tensors
        activated = silu(gate)
        inner_grad, down_grads = down.gradients(down.concat_grads(grads), activated * up, down_low_rank)

        stacked = gate.new_empty(len(gate), len(gate_up.up))
        gate_part, up_part = gate_up.outputs
        torch.mul(inner_grad, activated, out=stacked[:, up_part])
        torch.ops.aten.silu_backward.grad_input(inner_grad.mul_(up), gate, grad_input=stacked[:, gate_part])
        stacked[:, gate_up.width :] = 0
        input_grad, gate_up_grads = gate_up.gradients(stacked, inputs, gate_up_low_rank)
        return None, None, input_grad, *gate_up_grads, *down_grads


class _CompiledGatedMlp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gate_up: CompiledStack, down: Stack, inputs: Tensor, *_factors: Tensor) -> Tensor:
        both, gate_up_low_rank = gate_up.project_together(inputs.flatten(0, -2))
        (output,), down_low_rank = down.project(gated_silu(both))
        ctx.stacks = gate_up, down
        ctx.save_for_backward(inputs, both, gate_up_low_rank, down_low_rank)
        return output.view(*inputs.shape[:-1], -1).detach()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        gate_up, down = ctx.stacks
        inputs, both, gate_up_low_rank, down_low_rank = ctx.saved_tensors
        inner_grad, down_grads = down.gradients(down.concat_grads(grads), gated_silu(both), down_low_rank)
        input_grad, gate_up_grads = gate_up.gradients(gated_silu(both, inner_grad), inputs, gate_up_low_rank)
        return None, None, input_grad, *gate_up_grads, *down_grads
