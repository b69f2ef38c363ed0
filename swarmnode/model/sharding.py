"""Spreading a model's frozen weights over the trainers' processes, with torch's FSDP."""

from contextlib import AbstractContextManager
from typing import Any

import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard


def broadcasting_logits(model: Any) -> AbstractContextManager[Any]:
    """Gives every process rank 0's logits. Otherwise one might stop sampling while others need its shard."""
    head: nn.Module = model.get_output_embeddings()
    return head.register_forward_hook(lambda _, __, logits: dist.broadcast(logits, 0))


def shard(model: Any, device: str) -> None:
    """Shards the frozen weights. Every process keeps the whole adapter, so checkpoints do not change."""
    mesh = init_device_mesh(device, (dist.get_world_size(),))
    adapter = {parameter for parameter in model.parameters() if parameter.requires_grad}
    for tensor in (*adapter, *model.buffers()):
        tensor.data = tensor.data.to(device)
    layers = [module for module in model.modules() if type(module).__name__ in model._no_split_modules]
    for module in (*reversed(layers), model):
        fully_shard(module, mesh=mesh, ignored_params=adapter)
