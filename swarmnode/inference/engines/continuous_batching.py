"""Decoding on the paged cache. A waiting episode starts as soon as a row and enough slots are free."""

from collections import defaultdict, deque
from concurrent.futures import FIRST_COMPLETED, wait
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import numpy as np
import torch
from torch import Tensor

from swarmnode.inference.engines.cuda_graph import CudaGraphRecorder
from swarmnode.inference.engines.draw import draw_tokens
from swarmnode.inference.engines.engine import Awaited, Conversations
from swarmnode.inference.engines.kv_cache import LONGEST_RUN
from swarmnode.inference.engines.paged_kv_cache import PagedKVCache
from swarmnode.model.kernels.token_tree import Indices
from swarmnode.model.shared_prefix_runner import SharedPrefixRunner

_GATHERING_SECONDS = 0.05


@dataclass(eq=False)
class Branch:
    """Episodes whose tokens are identical so far. They share one row of the batch."""

    episodes: list[int]
    slots: Indices
    hidden: Tensor  # the hidden state after the last token read
    unread: tuple[int, ...]  # tokens of an observation that are still to be read
    room: int  # tokens that each episode may still add


class ContinuousBatch:
    def __init__(
        self, runner: SharedPrefixRunner, request: Conversations, recorder: CudaGraphRecorder | None
    ) -> None:
        self._runner, self._request, self._device = runner, request, runner.model.device
        ranges = pairwise(accumulate(request.counts, initial=0))
        self._queue = deque(
            (prompt, list(range(*span))) for prompt, span in zip(request.prompts, ranges, strict=True)
        )
        self._waiting: list[Branch] = []  # prefilled prompts with episodes that have not started
        self._running: list[Branch] = []
        self._parked: list[tuple[Branch, int, Awaited]] = []  # branches that wait for their environment
        self._draws = np.zeros(sum(request.counts), np.int64)
        self._rows = min(request.rows or len(self._draws), len(self._draws))
        at_once = sum(map(len, request.prompts)) + len(self._draws) * request.room
        one = max(map(len, request.prompts)) + request.room
        capacity = max(one, min(at_once, request.slots or at_once))
        if self._device.type == "cpu":
            self._cache = PagedKVCache(runner, capacity)
        else:
            from swarmnode.inference.engines.cuda_kv_cache import CudaKVCache

            self._cache = CudaKVCache(runner, capacity, self._rows, one, recorder)

    def run(self) -> None:
        while self._queue or self._waiting or self._running or self._parked:
            self._request.check_for_stop()
            self._admit()
            self._step()

    def _admit(self) -> None:
        """Starts waiting episodes.

        Each reserves cache slots up to its token limit, so none is ever evicted.
        """
        room, begun = (
            self._request.room,
            self._running + [replace(one, episodes=[number]) for one, number, _ in self._parked],
        )
        free = self._cache.keep_only([branch.slots for branch in self._waiting + begun])
        free -= sum(branch.room * len(branch.episodes) for branch in begun)
        rows = self._rows - sum(len(branch.episodes) for branch in begun)
        starting = sum(len(branch.episodes) for branch in self._waiting)
        prompts = []
        while self._queue and starting < rows and len(self._queue[0][0]) + (starting + 1) * room <= free:
            prompts.append(self._queue.popleft())
            free -= len(prompts[-1][0])
            starting += len(prompts[-1][1])
        if prompts:
            sequences = self._cache.prefill([prompt for prompt, _ in prompts])
            for (_, episodes), slots, hidden in zip(prompts, sequences, self._cache.forward(), strict=True):
                self._waiting.append(Branch(episodes, slots, hidden, (), room))
        places = min(rows, free // room)
        for branch in self._waiting:
            started, branch.episodes = branch.episodes[:places], branch.episodes[places:]
            places -= len(started)
            if started:
                self._running.append(Branch(started, branch.slots, branch.hidden, (), room))
        self._waiting = [branch for branch in self._waiting if branch.episodes]

    def _step(self) -> None:
        drawn, forks = self._draw(), defaultdict[tuple[Branch, tuple[int, ...]], list[int]](list)
        for branch in self._running:
            for episode in branch.episodes:
                tokens = branch.unread or self._request.after(episode, *drawn[episode])
                if isinstance(tokens, Awaited):
                    self._parked.append((branch, episode, tokens))
                elif tokens:
                    forks[branch, tuple(tokens)].append(episode)
        if not forks:  # a step costs about the same for one row as for several, so wait for more
            futures = [awaited.future for *_, awaited in self._parked]
            wait(futures, return_when=FIRST_COMPLETED)
            wait(futures, _GATHERING_SECONDS)
        for branch, episode, awaited in [one for one in self._parked if one[2].future.done()]:
            self._parked.remove((branch, episode, awaited))
            if tokens := awaited.tokens():
                forks[branch, tuple(tokens)].append(episode)
        parents, self._running = [parent for parent, _ in forks], []
        if not forks:
            return
        runs = [tokens[:LONGEST_RUN] for _, tokens in forks]
        sequences = self._cache.extend([parent.slots for parent in parents], runs)
        for parent, ((_, tokens), episodes), slots, hidden in zip(
            parents, forks.items(), sequences, self._cache.forward(), strict=True
        ):
            room = parent.room - (len(slots) - len(parent.slots))
            self._running.append(Branch(episodes, slots, hidden, tokens[LONGEST_RUN:], room))

    def _draw(self) -> dict[int, tuple[int, float]]:
        """Samples a token and its log-probability for each episode that has nothing left to read."""
        if not (ready := [branch for branch in self._running if not branch.unread]):
            return {}
        episodes = [episode for branch in ready for episode in branch.episodes]
        rows = torch.tensor([row for row, branch in enumerate(ready) for _ in branch.episodes])
        # These copies are asynchronous, so sampling is queued while the GPU is still running the model.
        if (uniforms := self._request.uniforms) is not None:
            uniforms = uniforms[episodes, self._draws[episodes]].to(self._device, non_blocking=True)
        logits = self._runner.head.logits(torch.stack([branch.hidden for branch in ready]))
        tokens, logprobs = draw_tokens(logits, rows.to(self._device, non_blocking=True), uniforms)
        self._draws[episodes] += 1
        return dict(zip(episodes, zip(tokens.tolist(), logprobs.tolist(), strict=True), strict=True))
