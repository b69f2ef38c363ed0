"""Loads a LoRA adapter from elsewhere into this node's own adapter."""

import torch
from safetensors.torch import load_file

from swarmnode.model.adapter_source import AdapterSource, parameter_name
from swarmnode.trainer.state import Parameters

_OWN_SCALE = 2.0  # alpha over rank


@torch.no_grad()
def load_adapter(adapter: AdapterSource, parameters: Parameters) -> None:
    """Copies an adapter's weights into ours. If it raises, nothing has changed.

    Our adapter may have a higher rank and more layers. Their B matrices are set to 0, so they have no effect.
    """
    given = {parameter_name(name): value.float() for name, value in load_file(adapter.weights).items()}
    for name, value in given.items():
        if name not in parameters:
            adapter.refuse(f"is for another model: this one has no place for {name[:100]!r}")
        ours, is_a = list(parameters[name].shape), ".lora_A." in name
        padded = [adapter.rank, *ours[1:]] if is_a else [*ours[:-1], adapter.rank]
        if list(value.shape) not in (ours, padded):
            adapter.refuse(f"is for another model: {name} has the shape {list(value.shape)}, not {padded}")
        other = given.get(
            name.replace(".lora_A.", ".lora_B.") if is_a else name.replace(".lora_B.", ".lora_A.")
        )
        if other is None or not value.isfinite().all():
            adapter.refuse(f"is damaged: {name} {'has no partner' if other is None else 'is not finite'}")
    for name, parameter in parameters.items():
        is_b = ".lora_B." in name
        if is_b:
            parameter.zero_()
        if name in given:
            scale = adapter.alpha / adapter.rank / _OWN_SCALE if is_b else 1.0
            parameter[tuple(map(slice, given[name].shape))] = (scale * given[name]).to(parameter)
