"""Spreading a model's frozen weights over the trainers' processes, with torch's FSDP."""

from contextlib import AbstractContextManager
from typing import Any

import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard


def same_logits(model: Any) -> AbstractContextManager[Any]:
    """All must draw the same tokens, or one would stop while the others still need its shard."""
    head: nn.Module = model.get_output_embeddings()
    return head.register_forward_hook(lambda _, __, logits: dist.broadcast(logits, 0))


def shard(model: Any, device: str) -> None:
    """The adapter stays whole on each, so checkpoints and steps are those of a single device."""
    mesh = init_device_mesh(device, (dist.get_world_size(),))
    adapter = {parameter for parameter in model.parameters() if parameter.requires_grad}
    for tensor in (*adapter, *model.buffers()):
        tensor.data = tensor.data.to(device)
    layers = [module for module in model.modules() if type(module).__name__ in model._no_split_modules]
    for module in (*reversed(layers), model):
        fully_shard(module, mesh=mesh, ignored_params=adapter)
