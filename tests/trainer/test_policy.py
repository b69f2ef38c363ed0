import math
from collections import Counter
from dataclasses import replace
from unittest.mock import Mock

import pytest
import torch

from swarmnode.errors import StepFailed, SwarmnodeError
from swarmnode.inference.engines.draw import draw_tokens
from swarmnode.types import Prompt, Turn
from tests.support.episodes import group_of, learn
from tests.support.models import DEVICES, disturb, load_policy

PROMPT = Prompt.user("What is 2 + 2?", "Answer:", "\n")
GROUP = group_of(PROMPT, [Turn(" 4", True), Turn(" 5", True)], [1, 0])


@pytest.fixture(params=DEVICES)
def policy(tiny_model, request):
    return disturb(load_policy(tiny_model("llama"), request.param))


def weights(policy):
    return torch.cat([parameter.detach().flatten() for parameter in policy.model.trainable.values()])


def test_tokens_are_drawn_in_proportion_and_never_from_an_empty_bin():
    chances = {0: 0.1, 255: 0.2, 256: 0.3, 600: 0.4}
    logits = torch.full((1, 700), -math.inf)
    logits[0, list(chances)] = torch.tensor(list(chances.values())).log()
    (tokens,), (logprobs,) = draw_tokens(logits, torch.tensor([0]), torch.linspace(0, 1, 1001)[None])
    assert {token: n / 1001 for token, n in Counter(tokens.tolist()).items()} == pytest.approx(
        chances, abs=2e-3
    )
    assert logprobs.exp().tolist() == pytest.approx([chances[token] for token in tokens.tolist()])
    assert draw_tokens(logits, torch.tensor([0]), None)[0].tolist() == [[600]]


def test_samples_depend_on_the_seed_and_not_on_how_they_are_batched(policy):
    prompts = [Prompt.user("What is it? " * length) for length in (9, 1, 4)]

    def texts(seed):
        return [[sample.text for sample in group] for group in policy.sampler.sample(prompts, 3, 8, seed)]

    together = texts(1)
    policy.model.plan = replace(policy.model.plan, cache_tokens=1)
    assert texts(1) == together != texts(2)


@pytest.mark.parametrize("patience", [1, 2, 3, 8])
def test_sampling_can_be_stopped_at_any_step_and_done_again(policy, patience):
    expected = policy.sampler.sample([PROMPT], 4, 32, seed=0)
    policy.model.check_for_stop = Mock(side_effect=[None] * (patience - 1) + [KeyboardInterrupt])
    with pytest.raises(KeyboardInterrupt):
        policy.sampler.sample([PROMPT], 4, 32, seed=0)
    policy.model.check_for_stop = Mock()
    assert policy.sampler.sample([PROMPT], 4, 32, seed=0) == expected


def test_a_non_finite_loss_takes_no_step(policy):
    before = weights(policy)
    hook = policy.model.module.get_input_embeddings().register_forward_hook(
        lambda _, __, output: output * math.nan
    )
    with pytest.raises(StepFailed, match="loss is nan"):
        learn(policy, [GROUP])
    with pytest.raises(StepFailed, match="not finite"):
        policy.sampler.sample([PROMPT], 2, 4, seed=0)
    assert torch.equal(weights(policy), before) and not policy.trainer.optimizer.state
    hook.remove()
    assert math.isfinite(learn(policy, [GROUP]).grad_norm)
    assert not torch.equal(weights(policy), before)


def test_gradients_are_clipped(tiny_model):
    policy, norms = load_policy(tiny_model("llama"), max_grad_norm=1e-3), []
    policy.trainer.optimizer.register_step_pre_hook(
        lambda *_: norms.append(
            torch.nn.utils.get_total_norm([p.grad for p in policy.model.trainable.values()]).item()
        )
    )
    assert learn(policy, [GROUP]).grad_norm > 0.1
    assert norms == [pytest.approx(1e-3, rel=1e-3)]


def test_flat_groups_and_groups_beyond_the_context_are_left_out(policy):
    flat = group_of(PROMPT, [Turn(" 4", True), Turn(" 5", True)], [1, 1])
    endless = group_of(PROMPT, [Turn(" 4", True), Turn(" 5" * 600, False)], [1, 0])
    before = weights(policy)
    assert learn(policy, [flat, endless]).trained == (False, False)
    assert torch.equal(weights(policy), before)
    assert learn(policy, [flat, GROUP, endless]).trained == (False, True, False)
    too_long, fitting = policy.sampler.sample([Prompt.user(" 5" * 600), PROMPT], 2, 4, seed=0)
    assert (len(too_long), len(fitting)) == (0, 2)


def test_memory_that_stays_short_fails_the_step(policy):
    policy.model.check_for_stop = lambda: torch.empty(2**50, device=policy.model.plan.device)
    with pytest.raises(StepFailed, match="memory ran out"):
        learn(policy, [GROUP])


@pytest.mark.parametrize("tuning", ["lora", "full"])
def test_a_restored_policy_takes_the_same_next_step(tiny_model, tmp_path, tuning):
    first, second = (load_policy(tiny_model("gpt2"), tuning=tuning) for _ in range(2))
    learn(first, [GROUP])
    first.trainer.save(tmp_path)
    second.trainer.load(tmp_path)
    assert learn(first, [GROUP]) == learn(second, [GROUP])
    assert torch.equal(weights(first), weights(second)) and second.sampler.version == 2
    with pytest.raises(SwarmnodeError, match="does not fit"):
        load_policy(tiny_model("llama"), tuning=tuning).trainer.load(tmp_path)


def test_the_sampler_stays_with_the_learner_in_bfloat16(tiny_model):
    policy = disturb(load_policy(tiny_model("qwen2"), dtype="bfloat16"))
    (samples,) = policy.sampler.sample([PROMPT], 8, 32, seed=0)
    assert learn(policy, [group_of(PROMPT, samples, [0, 1] * 4)]).sampler_gap < 0.03


@pytest.mark.parametrize("earlier_updates", [0, 1])
@pytest.mark.parametrize("failure", [StepFailed, MemoryError])
def test_a_failure_in_the_second_step_undoes_the_first(tiny_model, earlier_updates, failure):
    """After memory runs out the update is tried again, and must not take three steps in all."""
    policy, twin = (disturb(load_policy(tiny_model("llama"), updates=2)) for _ in range(2))
    for _ in range(earlier_updates):
        learn(policy, [GROUP]), learn(twin, [GROUP])
    policy.model.check_for_stop = Mock(side_effect=[None, failure, *[None] * 9])
    if failure is StepFailed:
        with pytest.raises(StepFailed):
            learn(policy, [GROUP])
        assert torch.equal(weights(policy), weights(twin)) and policy.sampler.version == earlier_updates
    learn(policy, [GROUP]), learn(twin, [GROUP])
    assert torch.equal(weights(policy), weights(twin)) and policy.sampler.version == earlier_updates + 1
