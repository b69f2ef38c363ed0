"""The fast way to run a model: every shared prefix is computed once, in sampling and in training."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from swarmnode.inference.cuda_graph import CudaGraphRecorder, Step
from swarmnode.inference.draw import draw_tokens
from swarmnode.inference.kv_cache import KVCache
from swarmnode.inference.static_kv_cache import StaticKVCache
from swarmnode.model.kernels.attention import hidden_states, using_layouts
from swarmnode.model.kernels.fused_lora import Stack, stack_adapters
from swarmnode.model.kernels.fused_mlp import mlp_forwards
from swarmnode.model.kernels.fused_norm import norm_forwards
from swarmnode.model.kernels.lm_head import Head
from swarmnode.model.kernels.matmul import can_prepack, prepack
from swarmnode.model.kernels.tiled_attention import TiledTree, round_up
from swarmnode.model.kernels.token_tree import TokenTree, tree_size
from swarmnode.model.runner import Generation, Request, Row


class SharedPrefixRunner:
    def __init__(self, model: PreTrainedModel, dtype: torch.dtype) -> None:
        self._model = model
        self._head = Head(model)
        self._stacks = stack_adapters(model, dtype)
        self._forwards = [
            *norm_forwards(model),
            *mlp_forwards(model, self._stacks),
            *(pair for stack in self._stacks for pair in stack.forwards()),
        ]
        self.recorder: CudaGraphRecorder | None = None

    @contextmanager
    def active(self) -> Iterator[None]:
        """Outside this block the model is the stock one again."""
        for stack in self._stacks:
            stack.refresh()
        for module, forward in self._forwards:
            vars(module)["forward"] = forward
        try:
            with using_layouts(self._model):
                yield
        finally:
            for module, _ in self._forwards:
                del vars(module)["forward"]

    @torch.inference_mode()
    def sample(self, request: Request) -> list[Generation]:
        packs = request.prepack and can_prepack(self._head.weight)
        # The packed copies hold this round's adapter, and training can use their memory.
        packing: list[Stack | Head] = [*self._stacks, self._head] if packs else []
        try:
            for part in packing:
                part.packed = prepack(part.sampling_weight())
            return self._sample(request)
        finally:
            for part in packing:
                part.packed = None

    def _sample(self, request: Request) -> list[Generation]:
        device = self._model.device
        kind = KVCache if self.recorder is None else StaticKVCache
        cache = kind(request.prompts, request.count, request.max_new_tokens, device)
        run: Step = partial(hidden_states, self._model, cache)
        drawn = [Generation() for _ in range(len(request.prompts) * request.count)]
        live = np.arange(len(drawn))
        for step in range(request.max_new_tokens):
            # Copied first, so that the drawing is queued while a GPU is still busy with the model.
            rows = torch.as_tensor(cache.rows, device=device)
            uniforms = None if request.uniforms is None else request.uniforms[live, step].to(device)
            if step == 1 and self.recorder is not None:
                run = self.recorder.record(run)
            tokens, logprobs = draw_tokens(self._head.logits(run()[cache.outputs]), rows, uniforms)
            chosen = tokens.cpu().numpy()
            for number, token, logprob in zip(live, chosen.tolist(), logprobs.tolist(), strict=True):
                drawn[number].tokens.append(token)
                drawn[number].logprobs.append(logprob)
            going = np.array([not request.is_done(number, drawn[number].tokens) for number in live.tolist()])
            if not going.any():
                break
            if self.recorder is not None:
                request.check_for_stop()
            live = live[going]
            cache.extend(going, chosen)
        return drawn

    def logprobs(self, rows: Sequence[Row]) -> Tensor:
        tree = TokenTree([row.inputs for row in rows])
        nodes = np.concatenate(
            [path[len(row.prompt) - 1 :] for row, path in zip(rows, tree.paths, strict=True)]
        )
        targets = np.concatenate([row.completion for row in rows])
        order = np.argsort(nodes, kind="stable")
        predicting, slots = np.unique(nodes[order], return_inverse=True)
        predicting = np.resize(predicting, round_up(len(predicting), 32))

        def tensor(array: np.ndarray) -> Tensor:
            return torch.as_tensor(array, device=self._model.device)

        hidden = hidden_states(self._model, TiledTree(tree, self._model.device))
        logprobs = self._head.logprobs(hidden[tensor(predicting)], tensor(slots), tensor(targets[order]))
        return logprobs[tensor(np.argsort(order))]

    def cost(self, rows: Sequence[Row]) -> int:
        return tree_size([row.inputs for row in rows])
