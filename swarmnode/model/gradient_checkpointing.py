"""Gradient checkpointing that can be switched for each micro-batch.

transformers' own switch works only in training mode, which would turn dropout on.
"""

from functools import partial
from typing import Any

import torch
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer


class GradientCheckpointing:
    def __init__(self, model: torch.nn.Module) -> None:
        self.enabled = False
        for layer in model.modules():
            if isinstance(layer, GradientCheckpointingLayer):
                vars(layer)["forward"] = partial(self._run, layer.forward)

    def _run(self, forward: Any, *args: Any, **kwargs: Any) -> Any:
        if self.enabled and torch.is_grad_enabled():
            return checkpoint(partial(forward, **kwargs), *args, use_reentrant=False)
        return forward(*args, **kwargs)
