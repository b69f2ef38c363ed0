"""The runner that serves every architecture: padded batches through transformers' own code."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from swarmnode.model.softmax_samples import SoftmaxSamples
from swarmnode.types import TrainingSample


class PlainRunner:
    def __init__(self, model: Any) -> None:
        self.model = model

    def active(self) -> AbstractContextManager[None]:
        return nullcontext()

    def logprobs(self, samples: Sequence[TrainingSample], drawn: SoftmaxSamples | None = None) -> Tensor:
        ids, mask = self.padded([sample.inputs for sample in samples], "right")
        logits = self.model(input_ids=ids, attention_mask=mask, use_cache=False).logits
        predicting = self.padded([sample.loss_mask[1:] for sample in samples], "right")[0].bool()
        targets = torch.tensor([token for sample in samples for token in sample.targets], device=ids.device)
        return -torch.nn.functional.cross_entropy(logits[predicting].float(), targets, reduction="none")

    def cost(self, samples: Sequence[TrainingSample]) -> int:
        return len(samples) * max(len(sample.inputs) for sample in samples)

    def padded(self, sequences: Sequence[Sequence[int]], side: str) -> tuple[Tensor, Tensor]:
        tensors = [
            torch.tensor(sequence, dtype=torch.long, device=self.model.device) for sequence in sequences
        ]
        ids = pad_sequence(tensors, batch_first=True, padding_value=-1, padding_side=side)
        return ids.clamp(min=0), (ids >= 0).long()
