"""The gated feed-forward block, with its widest activations computed again rather than kept.

That halves what the block holds for the backward pass, and repeats no matrix product.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from swarmnode.model.kernels.fused_lora import Stack


def mlp_forwards(
    model: nn.Module, stacks: list[Stack]
) -> Iterator[tuple[nn.Module, Callable[[Tensor], Tensor]]]:
    by_layers = {tuple(stack.layers): stack for stack in stacks}
    for module in model.modules():
        parts = dict(module.named_children())
        if parts.keys() != {"gate_proj", "up_proj", "down_proj", "act_fn"}:
            continue
        widen, narrow = (
            by_layers.get((parts["gate_proj"], parts["up_proj"])),
            by_layers.get((parts["down_proj"],)),
        )
        # A block with numbers of its own beside its sizes may scale or clamp something.
        numbers = {name for name, value in vars(module).items() if type(value) in (int, float)}
        if (
            widen
            and narrow
            and "SiLU" in type(parts["act_fn"]).__name__
            and all("size" in n for n in numbers)
        ):
            yield module, partial(_mlp, widen, narrow)


def _mlp(widen: Stack, narrow: Stack, inputs: Tensor) -> Tensor:
    if torch.is_grad_enabled():
        output: Tensor = _GatedMlp.apply(widen, narrow, inputs, *widen.factors, *narrow.factors)  # type: ignore[no-untyped-call]
        return output
    gate, up = widen.infer(inputs)
    return narrow.infer(silu(gate).mul_(up))[0]


class _GatedMlp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, widen: Stack, narrow: Stack, inputs: Tensor, *_factors: Tensor) -> Tensor:
        (gate, up), widen_codes = widen.project(inputs.flatten(0, -2))
        (output,), narrow_codes = narrow.project(silu(gate).mul_(up))
        ctx.stacks = widen, narrow
        ctx.save_for_backward(inputs, gate, up, widen_codes, narrow_codes)
        return output.view(*inputs.shape[:-1], -1).detach()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        widen, narrow = ctx.stacks
        inputs, gate, up, widen_codes, narrow_codes = ctx.saved_tensors
        opened = silu(gate)
        inner_grad, narrow_grads = narrow.gradients(narrow.side_by_side(grads), opened * up, narrow_codes)

        both = gate.new_empty(len(gate), len(widen.up))
        gate_columns, up_columns = widen.outputs
        torch.mul(inner_grad, opened, out=both[:, up_columns])
        torch.ops.aten.silu_backward.grad_input(inner_grad.mul_(up), gate, grad_input=both[:, gate_columns])
        both[:, widen.width :] = 0
        input_grad, widen_grads = widen.gradients(both, inputs, widen_codes)
        return None, None, input_grad, *widen_grads, *narrow_grads
