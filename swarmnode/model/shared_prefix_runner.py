"""The fast runner: every shared prefix is computed once, in sampling and in training."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from swarmnode.model.kernels.attention import AttentionLayout, hidden_states, using_layouts
from swarmnode.model.kernels.fused_decoder import FusedDecoder
from swarmnode.model.kernels.fused_lora import stack_adapters
from swarmnode.model.kernels.fused_mlp import mlp_forwards
from swarmnode.model.kernels.fused_norm import norm_forwards
from swarmnode.model.kernels.lm_head import Head
from swarmnode.model.kernels.tiled_attention import TiledTree, round_up
from swarmnode.model.kernels.token_tree import TokenTree, tree_size
from swarmnode.model.kernels.tree_attention import CompiledTree
from swarmnode.types import TrainingSample


class SharedPrefixRunner:
    def __init__(self, model: PreTrainedModel, dtype: torch.dtype, matmul_dtype: str | None = None) -> None:
        self.model, compiled = model, bool(matmul_dtype)
        # The dtype of the paged cache.
        self.cache_dtype = torch.bfloat16 if matmul_dtype == "bfloat16" else dtype
        self.compiled_attention = False
        self.decoder: FusedDecoder | None = None
        self.head = Head(model, compiled)
        self.stacks = stack_adapters(model, dtype, compiled)
        self._forwards = [
            *norm_forwards(model),
            *mlp_forwards(model, self.stacks),
            *(pair for stack in self.stacks for pair in stack.forwards()),
        ]

    @contextmanager
    def active(self) -> Iterator[None]:
        """Swaps in the fused kernels. Outside this block the model runs transformers' own code."""
        for stack in self.stacks:
            stack.refresh()
        for module, forward in self._forwards:
            vars(module)["forward"] = forward
        try:
            with using_layouts(self.model):
                yield
        finally:
            for module, _ in self._forwards:
                del vars(module)["forward"]

    def layout(self, tree: TokenTree) -> AttentionLayout:
        if not self.compiled_attention:
            return TiledTree(tree, self.model.device)
        if self.model.device.type == "cpu":
            return CompiledTree(tree)
        from swarmnode.model.kernels.cuda.tree_attention import CudaTree

        return CudaTree(tree, self.model.device)

    def logprobs(self, samples: Sequence[TrainingSample]) -> Tensor:
        tree = TokenTree([sample.inputs for sample in samples])
        nodes = np.concatenate(
            [path[np.array(sample.loss_mask[1:])] for sample, path in zip(samples, tree.paths, strict=True)]
        )
        targets = np.concatenate([sample.targets for sample in samples])
        order = np.argsort(nodes, kind="stable")
        predicting, slots = np.unique(nodes[order], return_inverse=True)
        predicting = np.resize(predicting, round_up(len(predicting), 32))

        def tensor(array: np.ndarray) -> Tensor:
            return torch.as_tensor(array, device=self.model.device)

        hidden = hidden_states(self.model, self.layout(tree))
        logprobs = self.head.logprobs(hidden[tensor(predicting)], tensor(slots), tensor(targets[order]))
        return logprobs[tensor(np.argsort(order))]

    def cost(self, samples: Sequence[TrainingSample]) -> int:
        return tree_size([sample.inputs for sample in samples])
