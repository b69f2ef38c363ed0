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
        output: Tensor = _GatedMlp.apply(gate_up, down, inputs, *gate_up.factors, *down.factors)  # type: ignore[no-untyped-call]
        return output
    gate, up = gate_up.infer(inputs)
    return down.infer(silu(gate).mul_(up))[0]


class _GatedMlp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gate_up: Stack, down: Stack, inputs: Tensor, *_factors: Tensor) -> Tensor:
        both, gate_up_low_rank = gate_up.project_together(inputs.flatten(0, -2))
        (output,), down_low_rank = down.project(_activation(gate_up, both))
        ctx.stacks = gate_up, down
        ctx.save_for_backward(inputs, both, gate_up_low_rank, down_low_rank)
        return output.view(*inputs.shape[:-1], -1).detach()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        gate_up, down = ctx.stacks
        inputs, both, gate_up_low_rank, down_low_rank = ctx.saved_tensors
        grad, down_grads = down.gradients(down.concat_grads(grads), _activation(gate_up, both), down_low_rank)
        grad, gate_up_grads = gate_up.gradients(_gradient(gate_up, both, grad), inputs, gate_up_low_rank)
        return None, None, grad, *gate_up_grads, *down_grads


def _activation(gate_up: Stack, both: Tensor) -> Tensor:
    if isinstance(gate_up, CompiledStack):
        return gated_silu(both)
    gate, up = (both[:, columns] for columns in gate_up.outputs)
    return silu(gate).mul_(up)


def _gradient(gate_up: Stack, both: Tensor, grad: Tensor) -> Tensor:
    """Of `both`, as `concat_grads` would give it, from that of the activation, which may be overwritten."""
    if isinstance(gate_up, CompiledStack):
        return gated_silu(both, grad)
    stacked, (gate, up) = torch.empty_like(both), gate_up.outputs
    torch.mul(grad, silu(both[:, gate]), out=stacked[:, up])
    torch.ops.aten.silu_backward.grad_input(
        grad.mul_(both[:, up]), both[:, gate], grad_input=stacked[:, gate]
    )
    stacked[:, gate_up.width :] = 0
    return stacked
