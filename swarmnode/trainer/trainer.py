"""One GRPO update: micro-batches, gradients, and a step only if all of it is finite."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from swarmnode.config.settings import Settings
from swarmnode.model.plan import Plan
from swarmnode.model.runner import Path, Row
from swarmnode.recipes.grpo import LossSums, grpo_loss, unlikely_spans
from swarmnode.trainer.gradient_checkpointing import GradientCheckpointing
from swarmnode.types import StepFailed, StepReport


@dataclass(frozen=True)
class Example:
    row: Row
    advantage: float
    sampler_logprobs: tuple[float, ...] | None
    unchecked: int = 0  # leading tokens that are taught only where this model finds them likely


class Learner:
    def __init__(
        self,
        path: Path,
        recompute: GradientCheckpointing,
        parameters: list[torch.nn.Parameter],
        reference: Callable[[Sequence[Row]], Tensor],
        settings: Settings,
    ) -> None:
        self._path, self._parameters, self._reference, self._settings = path, parameters, reference, settings
        self._recompute = recompute
        self.optimizer = torch.optim.AdamW(parameters, settings.step_size, weight_decay=0.0, fused=True)
        self.good: dict[str, Tensor] = {}  # the weights to roll back to
        self.stepping = False  # true from a round's first change of the weights to its last

    def update(self, groups: Sequence[Sequence[Example]], plan: Plan) -> StepReport:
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
                totals, unlikely = torch.zeros(len(LossSums._fields)), 0
                for number, batch in enumerate(batches):
                    rows = [example.row for example in batch]
                    oversized = self._path.cost(rows) > plan.micro_batch_tokens
                    self._recompute.enabled = plan.gradient_checkpointing or oversized
                    with self._path.active():
                        logprobs = self._path.logprobs(rows)
                        old = old_logprobs.setdefault(number, logprobs.detach())
                        advantage, sampled, gated = _per_token(batch, old)
                        unlikely += gated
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
        return StepReport(
            (),
            loss=loss / tokens,
            grad_norm=grad_norm,
            kl=kl / tokens if self._settings.kl else None,
            clipped=clipped / tokens,
            sampler_gap=gap / own_tokens if own_tokens else None,
            unlikely_tokens=unlikely,
        )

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


def _per_token(batch: Sequence[Example], logprobs: Tensor) -> tuple[Tensor, Tensor, int]:
    """Advantages, the sampler's log-probabilities, and how many tokens were too unlikely to teach."""
    values = logprobs.tolist() if any(example.unchecked for example in batch) else []
    advantage: list[float] = []
    sampled: list[float] = []
    gated = 0
    for example in batch:
        length, start = len(example.row.completion), len(advantage)
        unlikely = unlikely_spans(values[start : start + example.unchecked])
        advantage += [0.0 if skipped else example.advantage for skipped in unlikely]
        advantage += [example.advantage] * (length - len(unlikely))
        sampled += example.sampler_logprobs or [math.nan] * length
        gated += sum(unlikely)
    return (
        torch.tensor(advantage, device=logprobs.device),
        torch.tensor(sampled, device=logprobs.device),
        gated,
    )
