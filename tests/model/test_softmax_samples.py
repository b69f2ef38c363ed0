"""Training on the sampler's draws from each softmax, against the whole output layer."""

from dataclasses import replace

import pytest
import torch

from swarmnode.model.kernels.lm_head import Head
from swarmnode.model.softmax_samples import DRAWS, context_key, spread_uniforms
from swarmnode.trainer.packing import tokenise
from swarmnode.types import WeightedEpisode
from tests.inference.test_conversations import converse
from tests.model.kernels.test_compiled import save_in_bf16
from tests.support.episodes import group_of, learn
from tests.support.models import disturb, load_policy
from tests.trainer.test_exactness import PROMPTS, stock_model


@pytest.fixture
def load(tiny_model, tmp_path):
    def load(architecture="llama", dtype="auto", **settings):
        folder = save_in_bf16(stock_model(tiny_model(architecture)), tmp_path / architecture)
        return disturb(load_policy(folder, dtype=dtype, **settings))

    return load


@pytest.fixture
def whole_layer(monkeypatch):
    """The number of targets in each use of the whole output layer."""
    uses, logprobs = [], Head.logprobs
    monkeypatch.setattr(Head, "logprobs", lambda *given: uses.append(len(given[-1])) or logprobs(*given))
    return uses


def sample_group(policy, rewards=(1, 0, 1, 0)):
    return group_of(PROMPTS[0], policy.sampler.sample(PROMPTS[:1], 4, 8, seed=0)[0], rewards)


def as_tokens(policy, episodes):
    return [tokenise(policy.model.chat, WeightedEpisode(one, 1.0)) for one in episodes]


def logprobs_and_gradient(policy, samples, drawn):
    with policy.runner.active():
        logprobs = policy.runner.logprobs(samples, drawn)
        parts = torch.autograd.grad(logprobs.sum(), list(policy.model.trainable.values()))
    return logprobs.detach(), torch.cat([part.flatten() for part in parts])


@pytest.mark.parametrize("architecture", ["llama", "granite"])  # Granite scales its logits
def test_values_are_exact_and_the_gradients_errors_are_small_and_cancel(load, architecture, monkeypatch):
    policy, salt, gradients = load(architecture), 0, []
    monkeypatch.setattr(
        "swarmnode.inference.engines.continuous_batching.spread_uniforms",
        lambda contexts, seed: spread_uniforms(contexts, seed + salt),
    )
    samples = as_tokens(policy, sample_group(policy).episodes)
    expected, exact = logprobs_and_gradient(policy, samples, None)
    for salt in range(25):  # noqa: B007
        sample_group(policy)  # the same completions, with other further draws
        logprobs, gradient = logprobs_and_gradient(policy, samples, policy.model.softmax_samples)
        assert logprobs.tolist() == pytest.approx(expected.tolist(), abs=0.02)
        gradients.append(gradient)
    errors = (torch.stack(gradients) - exact) / exact.norm()
    variance = errors.square().sum(1).mean()
    assert 1e-4 < variance < 2 / DRAWS
    assert errors.mean(0).square().sum() < 2 * variance / len(errors)


def test_own_turns_use_the_draws_and_all_other_text_the_whole_layer(load, whole_layer):
    policy = load()
    own = as_tokens(policy, converse(policy))
    foreign = replace(own[0], sampler_logprobs=None)
    expected, _ = logprobs_and_gradient(policy, [*own, foreign], None)
    whole_layer.clear()
    logprobs, _ = logprobs_and_gradient(policy, [*own, foreign], policy.model.softmax_samples)
    assert whole_layer == [len(foreign.targets)]
    assert logprobs.tolist() == pytest.approx(expected.tolist(), abs=0.02)


def test_only_the_first_step_after_sampling_uses_the_draws(load, whole_layer):
    policy = load(updates=3)
    group = sample_group(policy)
    whole_layer.clear()
    learn(policy, [group])
    assert len(whole_layer) == 2


@pytest.mark.parametrize("event", ["no step", "new weights"])
def test_draws_do_not_outlive_their_round_or_their_weights(load, event):
    policy = load()
    flat = sample_group(policy, [0] * 4)
    assert context_key(policy.model.chat.prompt(PROMPTS[0])) in policy.model.softmax_samples
    learn(policy, [flat]) if event == "no step" else disturb(policy)
    assert not policy.model.softmax_samples


@pytest.mark.parametrize("settings", [{"dtype": "float32"}, {"architecture": "gemma2"}, {"tuning": "full"}])
def test_exact_arithmetic_capped_logits_and_a_trained_output_layer_get_no_draws(load, settings):
    policy = load(**settings)
    sample_group(policy)
    assert not policy.model.softmax_samples
