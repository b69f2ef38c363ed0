"""The interface of the two ways to run a model: with shared prefixes, or by transformers' own code."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from torch import Tensor

from swarmnode.model.softmax_samples import SoftmaxSamples
from swarmnode.types import TrainingSample


class ModelRunner(Protocol):
    def active(self) -> AbstractContextManager[None]:
        """A context that must be open around `logprobs` and around the backward pass."""

    def logprobs(self, samples: Sequence[TrainingSample], drawn: SoftmaxSamples | None = None) -> Tensor:
        """The log-probability of every token in the loss masks, concatenated in the order of `samples`.

        A runner may use `drawn` in place of the output layer.
        """

    def cost(self, samples: Sequence[TrainingSample]) -> int:
        """How many token positions `logprobs` would compute."""
