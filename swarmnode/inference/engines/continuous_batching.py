"""The fast path's generation loop. A waiting episode starts as soon as a row and enough slots are free."""

from collections import defaultdict, deque
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, wait
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import numpy as np
import torch
from torch import Tensor

from swarmnode.inference.engines.draw import draw_tokens
from swarmnode.inference.engines.engine import Awaited, Conversations
from swarmnode.inference.engines.kv_cache import KVCache
from swarmnode.model.kernels.lm_head import Head
from swarmnode.model.kernels.token_tree import Indices
from swarmnode.model.softmax_samples import SoftmaxSamples, context_key, spread_uniforms

_GATHERING_SECONDS = 0.05


@dataclass(eq=False)
class Branch:
    """Episodes whose tokens are identical so far. They share one row of the batch."""

    episodes: list[int]
    slots: Indices
    hidden: Tensor  # the hidden state after the last token
    room: int  # tokens that each episode may still add
    context: int  # the `context_key` of its tokens


class ContinuousBatch:
    def __init__(
        self, cache: KVCache, head: Head, request: Conversations, samples: SoftmaxSamples | None
    ) -> None:
        self._cache, self._head, self._request = cache, head, request
        self._samples = samples if request.temperature == 1 else None
        ranges = pairwise(accumulate(request.counts, initial=0))
        prompts = [(list(one), list(range(*span))) for one, span in zip(request.prompts, ranges, strict=True)]
        self._queue = deque(sorted(prompts))  # so that prompts which begin alike are read together
        self._waiting: list[Branch] = []  # prefilled prompts with episodes that have not started
        self._running: list[Branch] = []
        self._parked: list[tuple[Branch, int, Awaited]] = []  # branches that wait for their environment
        self._draws = np.zeros(sum(request.counts), np.int64)

    def run(self) -> None:
        while self._queue or self._waiting or self._running or self._parked:
            self._request.check_for_stop()
            if not self._admit():
                self._step()

    def _admit(self) -> bool:
        """Starts waiting episodes, and returns whether it read new prompts for them.

        Each episode reserves cache slots up to its token limit, so none is ever evicted.
        """
        room, limits = self._request.room, self._request.limits
        begun = self._running + [replace(one, episodes=[number]) for one, number, _ in self._parked]
        free = self._cache.keep_only([branch.slots for branch in self._waiting + begun])
        free -= sum(branch.room * len(branch.episodes) for branch in begun)
        rows = limits.rows - sum(len(branch.episodes) for branch in begun)
        starting, tokens = sum(len(branch.episodes) for branch in self._waiting), 0
        prompts: list[tuple[Sequence[int], list[int]]] = []
        while self._queue and starting < rows:
            prompt, episodes = self._queue[0]
            new = len(prompt) - self._cache.known_length(prompt)
            if tokens + new + (starting + 1) * room > free or (
                prompts and tokens + new > limits.prompt_tokens
            ):
                break
            prompts.append(self._queue.popleft())
            tokens, starting = tokens + new, starting + len(episodes)
        if prompts:
            extended = self._cache.prefill([prompt for prompt, _ in prompts])
            self._waiting += [
                Branch(episodes, *read, room, context_key(prompt))
                for (prompt, episodes), read in zip(prompts, extended, strict=True)
            ]
            return True
        places = min(rows, free // room)
        for branch in self._waiting:
            started, branch.episodes = branch.episodes[:places], branch.episodes[places:]
            places -= len(started)
            if started:
                self._running.append(replace(branch, episodes=started))
        self._waiting = [branch for branch in self._waiting if branch.episodes]
        if not (self._running or self._parked):
            raise MemoryError("the key-value cache cannot hold one episode")
        return False

    def _step(self) -> None:
        drawn, forks = self._draw(), defaultdict[tuple[Branch, tuple[int, ...]], list[int]](list)
        for branch in self._running:
            for episode in branch.episodes:
                tokens = self._request.after(episode, *drawn[episode])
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
        singles, observations = (
            [fork for fork in forks if bool(fork[1][1:]) == long] for long in (False, True)
        )
        extended = []
        if singles:
            extended += self._cache.decode(
                [one.slots for one, _ in singles], [token for _, (token,) in singles]
            )
        if observations:
            extended += self._cache.read(
                [one.slots for one, _ in observations], [run for _, run in observations]
            )
        self._running = [
            Branch(forks[parent, run], *read, parent.room - len(run), context_key(run, parent.context))
            for (parent, run), read in zip(singles + observations, extended, strict=True)
        ]

    def _draw(self) -> dict[int, tuple[int, float]]:
        """Samples a token and its log-probability for each running episode."""
        if not (running := self._running):
            return {}
        episodes = [episode for branch in running for episode in branch.episodes]
        rows = [row for row, branch in enumerate(running) for _ in branch.episodes]
        contexts, device = [running[row].context for row in rows], running[0].hidden.device
        # The copies to the device are asynchronous, so sampling is queued while a GPU still runs the model.
        uniforms = None
        if (given := self._request.uniforms) is not None:
            uniforms = given[episodes, self._draws[episodes], None]
            if self._samples is not None:
                uniforms = torch.cat([uniforms, spread_uniforms(contexts, given[0, 0].item())], 1)
            uniforms = uniforms.to(device, non_blocking=True)
        logits = self._head.logits(torch.stack([branch.hidden for branch in running]))
        tokens, logprobs = draw_tokens(
            logits, torch.tensor(rows).to(device, non_blocking=True), uniforms, self._request.temperature
        )
        if self._samples is not None and uniforms is not None:
            self._samples.note(contexts, tokens[:, 1:], logprobs[:, 1:])
        self._draws[episodes] += 1
        drawn = zip(tokens[:, 0].tolist(), logprobs[:, 0].tolist(), strict=True)
        return dict(zip(episodes, drawn, strict=True))
