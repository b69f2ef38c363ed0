"""The fast runner: every shared prefix is computed once, in sampling and in training."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from swarmnode.model.kernels.attention import hidden_states, using_layouts
from swarmnode.model.kernels.compiled import is_built
from swarmnode.model.kernels.fused_lora import stack_adapters
from swarmnode.model.kernels.fused_mlp import mlp_forwards
from swarmnode.model.kernels.fused_norm import norm_forwards
from swarmnode.model.kernels.fused_rotary import ROTARY, rotary_replacements
from swarmnode.model.kernels.lm_head import Head
from swarmnode.model.kernels.tiled_attention import TreeLayout, padded_size
from swarmnode.model.kernels.token_tree import TokenTree, tree_size
from swarmnode.model.softmax_samples import SoftmaxSamples, stacked
from swarmnode.types import TrainingSample


class SharedPrefixRunner:
    def __init__(self, model: PreTrainedModel, dtype: torch.dtype, packed: bool = False) -> None:
        """With `packed`, the model's frozen matrices are replaced for good by packed ones."""
        self.model, self.device = model, model.device
        self.is_tuned = self.device.type == "cpu" and dtype == torch.float32 and is_built()
        self.cache_dtype = torch.float16 if packed else dtype
        self.head, self.stacks = Head(model, packed), stack_adapters(model, packed)
        forwards = [
            *norm_forwards(model, self.is_tuned),
            *mlp_forwards(model, self.stacks),
            *(pair for stack in self.stacks for pair in stack.forwards()),
        ]
        self._replacements: list[tuple[dict[str, Any], str, object]] = [
            (vars(module), "forward", ours) for module, ours in forwards
        ]
        if self.is_tuned:
            self._replacements += [
                (vars(source), ROTARY, ours) for source, ours in rotary_replacements(model)
            ]

    @contextmanager
    def active(self) -> Iterator[None]:
        """Swaps in the fused kernels, with the adapter as it is now. Outside, the model's own code runs."""
        for stack in self.stacks:
            stack.refresh()
        originals = [names.get(name) for names, name, _ in self._replacements]
        for names, name, ours in self._replacements:
            names[name] = ours
        try:
            with using_layouts(self.model):
                yield
        finally:
            for (names, name, _), original in zip(self._replacements, originals, strict=True):
                if original:
                    names[name] = original
                else:
                    del names[name]

    def logprobs(self, samples: Sequence[TrainingSample], drawn: SoftmaxSamples | None = None) -> Tensor:
        tree = TokenTree([sample.inputs for sample in samples])
        nodes = np.concatenate(
            [path[np.array(sample.loss_mask[1:])] for sample, path in zip(samples, tree.paths, strict=True)]
        )
        targets = self._tensor(np.concatenate([sample.targets for sample in samples]))
        hidden = hidden_states(self.model, TreeLayout(tree, self.device, self.is_tuned))
        logprobs = hidden.new_zeros(len(nodes), dtype=torch.float32)
        found = [one for sample in samples for one in (drawn or SoftmaxSamples()).of(sample)]
        is_drawn = np.array([one is not None for one in found])
        if is_drawn.any():
            places, given = self._tensor(np.flatnonzero(is_drawn)), stacked(filter(None, found), self.device)
            states = hidden[self._tensor(nodes[is_drawn])]
            logprobs[places] = self.head.logprobs_from_samples(states, targets[places], *given)
        if len(rest := np.flatnonzero(~is_drawn)):
            rest = rest[np.argsort(nodes[rest], kind="stable")]
            predicting, slots = np.unique(nodes[rest], return_inverse=True)
            predicting = np.resize(predicting, padded_size(len(predicting), 4, self.device))
            states, places = hidden[self._tensor(predicting)], self._tensor(rest)
            logprobs[places] = self.head.logprobs(states, self._tensor(slots), targets[places])
        return logprobs

    def cost(self, samples: Sequence[TrainingSample]) -> int:
        return tree_size([sample.inputs for sample in samples])

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=self.device)
