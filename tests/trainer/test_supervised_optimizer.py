"""Muon's updates and the running average, against their definitions."""

import pytest
import torch

from swarmnode.errors import StepFailed
from swarmnode.trainer.supervised_optimizer import SupervisedOptimizer, orthogonalised
from swarmnode.types import Episode, Loss, Prompt, Question, TrainStep, Turn, WeightedEpisode
from tests.support.models import load_policy


def test_an_update_keeps_a_matrixs_directions_and_makes_them_equally_strong():
    matrices = torch.randn(3, 4, 50, generator=torch.Generator().manual_seed(0)) * torch.tensor(
        [[1.0], [2], [3], [4]]
    )
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    for scale in (1e-12, 1, 1e6):
        torch.testing.assert_close(
            orthogonalised(scale * matrices), 50**0.5 * left @ right, atol=0.02, rtol=0
        )
    assert not orthogonalised(torch.zeros(1, 4, 50)).any()


def test_the_model_holds_the_average_however_the_steps_are_divided_into_updates():
    def train(sizes):
        weight, latest = torch.nn.Parameter(torch.zeros(1, 1)), []
        optimizer = SupervisedOptimizer({"x.lora_A.weight": weight})
        optimizer.param_groups[0]["lr"] = 5  # each step then moves by 1
        for size in sizes:
            with optimizer.stepping():
                for _ in range(size):
                    weight.grad = -torch.ones(1, 1)
                    optimizer.step()
                    latest.append(weight.item())
        return latest, weight.item()

    for sizes in ([20], [1, 7, 12]):
        latest, average = train(sizes)
        assert latest == pytest.approx(range(1, 21), abs=1e-4)
        assert average == pytest.approx((9 * 20 + 1) / 10, abs=1e-4)  # the mean of 1..n under these weights


def imitation(loss=lambda batch: Loss(-batch.logprobs)):
    question = Question("t", 1, 1, 0, "Why?", "So")
    rows = [Episode(question, Prompt.user(text), (Turn("So", True),), {}) for text in ("Why?", "x " * 9000)]
    return TrainStep([[WeightedEpisode(row, 1.0)] for row in rows], loss, 1e-2, is_supervised=True)


def weights(policy):
    return torch.cat([value.detach().flatten() for value in policy.model.trainable.values()])


def test_a_resumed_run_and_one_with_a_failed_update_end_like_an_unbroken_one(tiny_model, tmp_path):
    whole, broken, resumed = (load_policy(tiny_model("llama")) for _ in range(3))
    first, second = (whole.trainer.update([imitation()] * 3) for _ in range(2))
    assert first.trained == (True, False) * 3 and first.logprobs[1::2] == [None] * 3
    assert first.logprobs[0] < first.logprobs[4] < second.logprobs[4] < 0

    broken.trainer.update([imitation()] * 3)
    with pytest.raises(StepFailed):
        broken.trainer.update([imitation(), imitation(lambda batch: Loss(batch.logprobs * torch.nan))])
    broken.trainer.save(tmp_path)
    resumed.trainer.load(tmp_path)
    resumed.trainer.update([imitation()] * 3)
    assert torch.equal(weights(resumed), weights(whole))
