"""One GRPO update: micro-batches, gradients, and a step only if all of it is finite."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from swarmnode.config import Settings
from swarmnode.policy.interface import StepFailed
from swarmnode.policy.loss import LossSums, grpo_loss
from swarmnode.policy.path import Path, Row
from swarmnode.policy.plan import Plan
from swarmnode.policy.recompute import Recompute


@dataclass(frozen=True)
class Example:
    row: Row
    advantage: float
    sampler_logprobs: tuple[float, ...] | None
    tapered: bool = False  # whether the advantage shrinks with this model's likelihood of the text


class Learner:
    def __init__(
        self,
        path: Path,
        recompute: Recompute,
        parameters: list[torch.nn.Parameter],
        reference: Callable[[Sequence[Row]], Tensor],
        settings: Settings,
    ) -> None:
        self._path, self._parameters, self._reference, self._settings = path, parameters, reference, settings
        self._recompute = recompute
        self.optimizer = torch.optim.AdamW(parameters, settings.step_size, weight_decay=0.0, fused=True)
        self.stepping = False  # true from a round's first change of the weights to its last

    def update(self, groups: Sequence[Sequence[Example]], plan: Plan) -> dict[str, float | None]:
        batches = micro_batches(groups, self._path.cost, plan.micro_batch_tokens)
        examples = [example for batch in batches for example in batch]
        tokens = sum(len(example.row.completion) for example in examples)
        own_tokens = sum(len(example.sampler_logprobs or ()) for example in examples)
        old_logprobs: dict[int, Tensor] = {}
        references = [
            self._reference([example.row for example in batch]) if self._settings.kl else None
            for batch in batches
        ]
        try:
            for _ in range(self._settings.updates):
                totals = torch.zeros(len(LossSums._fields))
                for number, batch in enumerate(batches):
                    rows = [example.row for example in batch]
                    oversized = self._path.cost(rows) > plan.micro_batch_tokens
                    self._recompute.enabled = plan.gradient_checkpointing or oversized
                    with self._path.active():
                        logprobs = self._path.logprobs(rows)
                        old = old_logprobs.setdefault(number, logprobs.detach())
                        advantage, sampled = _per_token(batch, old)
                        sums = grpo_loss(
                            logprobs, old, advantage, sampled, references[number], self._settings.kl
                        )
                        (sums.loss / tokens).backward()
                    totals += torch.tensor([value.item() for value in sums])
                loss, kl, clipped, gap = totals.tolist()
                grad_norm = self._step(loss)
        finally:
            self.stepping = False
            self.optimizer.zero_grad()
        return {
            "loss": loss / tokens,
            "grad_norm": grad_norm,
            "kl": kl / tokens if self._settings.kl else None,
            "clipped": clipped / tokens,
            "sampler_gap": gap / own_tokens if own_tokens else None,
        }

    def _step(self, loss: float) -> float:
        norm = torch.nn.utils.clip_grad_norm_(self._parameters, self._settings.max_grad_norm).item()
        if not (math.isfinite(loss) and math.isfinite(norm)):
            raise StepFailed(f"the loss is {loss:.3g} and the gradient norm {norm:.3g}")
        self.stepping = True
        self.optimizer.step()
        self.optimizer.zero_grad()
        return norm


def micro_batches(
    groups: Sequence[Sequence[Example]], cost: Callable[[Sequence[Row]], int], budget: int
) -> list[list[Example]]:
    """Groups stay whole, to share their prompt, unless one alone is over the budget.

    A prompt that takes most of the budget may overrun it, or every completion would repeat that prompt.
    """

    def fits(examples: Sequence[Example]) -> bool:
        prompts = {example.row.prompt for example in examples}
        allowed = max(budget, len(examples[0].row.prompt) + budget // 2) if len(prompts) == 1 else budget
        return cost([example.row for example in examples]) <= allowed

    batches: list[list[Example]] = []
    for group in groups:
        parts = [group] if fits(group) else [[one] for one in sorted(group, key=lambda one: one.row.inputs)]
        for part in parts:
            if batches and fits([*batches[-1], *part]):
                batches[-1] += part
            else:
                batches.append(list(part))
    return batches


def _per_token(batch: Sequence[Example], logprobs: Tensor) -> tuple[Tensor, Tensor]:
    device, values = logprobs.device, logprobs.tolist()
    advantage: list[float] = []
    sampled: list[float] = []
    for example in batch:
        length = len(example.row.completion)
        start = len(advantage)
        weight = math.exp(sum(values[start : start + length]) / length) if example.tapered else 1.0
        advantage += [example.advantage * weight] * length
        sampled += example.sampler_logprobs or [math.nan] * length
    return torch.tensor(advantage, device=device), torch.tensor(sampled, device=device)
