"""Both paths against a naive reference that runs the stock model on one sequence at a time."""

import random
import statistics
from dataclasses import replace
from unittest.mock import Mock

import peft
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from transformers import AutoModelForCausalLM

from swarmnode.inference.engines.builtin_engines import SharedPrefixEngine
from swarmnode.inference.engines.engine import Request
from swarmnode.model.kernels import fused_mlp
from swarmnode.model.plain_runner import PlainRunner
from swarmnode.model.shared_prefix_runner import SharedPrefixRunner
from swarmnode.types import Prompt, TrainingSample, Turn
from tests.support.episodes import group_of, learn
from tests.support.models import DEVICES, PLAIN, SHARED_PREFIX, disturb, load_policy, make_tokenizer

PROMPTS = [
    Prompt.user("What is 2 + 2?", "Answer:"),
    Prompt.user("What is 2 + 2 in the list of the words? " * 5),
]
TEXTS = [" 4", " 4", " 4 or 5", "", " Who is the tallest of these numbers now? " * 4, " 5"]
GROUPS = [
    group_of(PROMPTS[0], [Turn(text, True) for text in TEXTS], [1, 1, 0, 0, 0, 0]),
    group_of(PROMPTS[1], [Turn(text, len(text) < 5) for text in TEXTS[1:]], [0, 1, 0.5, 0, 1]),
    group_of(PROMPTS[0], [Turn(" 1", True), Turn(" 2", True)], [0, 0]),
]


def stock_model(folder):
    return AutoModelForCausalLM.from_pretrained(
        folder, attn_implementation="eager", dtype=torch.float32
    ).eval()


def stock_twin(policy, folder):
    """The policy's weights in a model that none of our code has touched."""
    model = stock_model(folder)
    if policy.model.adapter is not None:
        peft.get_peft_model(model, policy.model.adapter.peft_config["default"]).eval()
    assert not model.load_state_dict(policy.model.trainable, strict=False).unexpected_keys
    return model


def naive_logprobs(model, prompt, completion):
    logits = model(torch.tensor([[*prompt, *completion]])).logits[0, len(prompt) - 1 : -1]
    return logits.log_softmax(-1)[range(len(completion)), list(completion)]


def naive_loss(model, encoding, groups, base=None, kl=0.0, old=None):
    terms = []
    for group in groups:
        mean, spread = statistics.mean(group.rewards), statistics.stdev(group.rewards)
        for episode in group.episodes if spread else ():
            (sample,), reward = episode.turns, episode.reward
            tokens = encoding.prompt(episode.prompt), encoding.completion(episode.prompt, sample)
            logprobs = naive_logprobs(model, *tokens)
            before = (naive_logprobs(old, *tokens) if old else logprobs).detach()
            advantage, ratio = (reward - mean) / (spread + 1e-4), (logprobs - before).exp()
            term = -torch.minimum(ratio * advantage, ratio.clamp(0.8, 1.28) * advantage)
            if sample.logprobs:
                term = term * (before - torch.tensor(sample.logprobs)).exp().clamp(max=2)
            if kl:
                drift = naive_logprobs(base, *tokens).detach() - logprobs
                term = term + kl * (drift.exp() - drift - 1)
            terms.append(term)
    return torch.cat(terms).mean()


def record_steps(policy):
    """The weights and gradients that each optimiser step starts from."""
    steps = []

    def record(*_):
        steps.append(
            {
                name: (p.detach().cpu().clone(), p.grad.cpu().clone())
                for name, p in policy.model.trainable.items()
            }
        )

    policy.trainer.optimizer.register_step_pre_hook(record)
    return steps


def gradient_error(step, twin):
    ours = torch.cat([grad.flatten() for _, grad in step.values()])
    theirs = torch.cat([twin.get_parameter(name).grad.flatten() for name in step])
    return ((ours - theirs).norm() / theirs.norm()).item()


def assert_matches_naive(policy, folder, groups=GROUPS, kl=0.0, tolerance=1e-4):
    twin, steps = stock_twin(policy, folder), record_steps(policy)
    expected = naive_loss(twin, policy.model.chat, groups, stock_model(folder), kl)
    expected.backward()
    assert learn(policy, groups).loss == pytest.approx(expected.item(), rel=tolerance, abs=1e-6)
    assert gradient_error(steps[0], twin) < tolerance


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("tuning", ["lora", "full"])
@pytest.mark.parametrize("architecture", SHARED_PREFIX | PLAIN)
@pytest.mark.slow
def test_loss_and_gradients(tiny_model, architecture, tuning, device, caplog, either_kernels):
    folder = tiny_model(architecture, chat=architecture != "gpt2")
    policy = disturb(load_policy(folder, device, tuning=tuning, kl=0.3, max_grad_norm=1e9))
    assert isinstance(policy.runner, SharedPrefixRunner if architecture in SHARED_PREFIX else PlainRunner)
    assert ("plain path" in caplog.text) == (architecture in PLAIN)
    assert_matches_naive(policy, folder, kl=0.3)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("architecture", SHARED_PREFIX)
@pytest.mark.slow
def test_bfloat16_is_within_its_rounding(tiny_model, architecture, device):
    policy = disturb(load_policy(tiny_model(architecture), device, dtype="bfloat16", max_grad_norm=1e9))
    assert isinstance(policy.runner, SharedPrefixRunner)
    assert_matches_naive(policy, tiny_model(architecture), tolerance=0.08)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("start", [None, 8**9])
def test_float16_gradients_neither_vanish_nor_overflow(tiny_model, device, start):
    policy = disturb(load_policy(tiny_model("llama"), device, dtype="float16", max_grad_norm=1e9))
    policy.trainer._loss_scale = start or policy.trainer._loss_scale
    assert policy.model.plan.dtype == torch.float16
    assert_matches_naive(policy, tiny_model("llama"), tolerance=0.01)
    assert 8**4 <= policy.trainer._loss_scale < 8**9


def test_a_model_that_overflows_float16_is_loaded_again_in_float32(tiny_model, tmp_path, caplog):
    model = stock_model(tiny_model("llama"))
    model.model.layers[0].mlp.down_proj.weight.data *= 10**5
    model.save_pretrained(tmp_path)
    make_tokenizer().save_pretrained(tmp_path)
    policy = disturb(load_policy(tmp_path, dtype="float16", max_grad_norm=1e9))
    assert policy.model.plan.dtype == torch.float32 and "loaded again in float32" in caplog.text
    assert isinstance(policy.runner, SharedPrefixRunner)
    assert_matches_naive(policy, tmp_path, tolerance=1e-3)


@pytest.mark.parametrize("device", DEVICES)
def test_a_wrong_backward_pass_is_found_at_start_up(tiny_model, device, monkeypatch, caplog):
    monkeypatch.setattr(fused_mlp, "_gradient", lambda _, both, grad: torch.randn_like(both))
    assert isinstance(load_policy(tiny_model("llama"), device).runner, PlainRunner)
    assert "moves its gradients" in caplog.text


def test_weights_published_in_float32_are_not_rounded(tiny_model):
    policy = load_policy(tiny_model("llama"), bf16=False, dtype="auto")
    assert {parameter.dtype for parameter in policy.model.module.parameters()} == {torch.float32}


def test_norms_with_uneven_tiny_and_zero_weights_keep_exact_gradients(tiny_model, tmp_path):
    model = stock_model(tiny_model("llama"))
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if "norm" in name:
                parameter.normal_()[0] = 0.0 if "post_attention" in name else 1e-12
    model.save_pretrained(tmp_path)
    make_tokenizer().save_pretrained(tmp_path)
    policy = disturb(load_policy(tmp_path, max_grad_norm=1e9))
    assert isinstance(policy.runner, SharedPrefixRunner)
    assert_matches_naive(policy, tmp_path)


def test_large_key_biases_do_not_swamp_bfloat16_scores(tiny_model, tmp_path, either_kernels):
    """Qwen2.5 has such biases, in the dimensions that its rotary encoding turns least."""
    model = stock_model(tiny_model("qwen2"))
    with torch.no_grad():
        for layer in model.model.layers:
            layer.self_attn.k_proj.weight[7::8] = 0
            layer.self_attn.k_proj.bias[7::8] = 512
            layer.self_attn.q_proj.weight[7::8] = 0
            layer.self_attn.q_proj.bias[7::8] = 8
    model.config.rope_parameters["rope_theta"] = 1e12
    model.save_pretrained(tmp_path)
    make_tokenizer().save_pretrained(tmp_path)
    policy, exact = load_policy(tmp_path, dtype="bfloat16"), stock_model(tmp_path)
    assert isinstance(policy.runner, SharedPrefixRunner)
    for sample in policy.sampler.sample(PROMPTS[:1], 4, 16, seed=0)[0]:
        expected = naive_logprobs(exact, policy.model.chat.prompt(PROMPTS[0]), sample.tokens)
        assert (expected - torch.tensor(sample.logprobs)).abs().mean() < 0.05


@pytest.mark.parametrize("architecture", ["llama", "gemma2", "gpt2", "bloom"])
@pytest.mark.slow
def test_shrinking_after_memory_runs_out_changes_no_gradient(tiny_model, architecture):
    policy = disturb(load_policy(tiny_model(architecture), max_grad_norm=1e9))
    passes = []

    def fail_part_way_until_checkpointing():
        passes.append(policy.model.plan)
        if not policy.model.plan.gradient_checkpointing and (
            len(passes) == 1 or passes[-2] == policy.model.plan
        ):
            torch.empty(2**50)

    policy.model.plan = replace(policy.model.plan, micro_batch_tokens=100)
    policy.model.check_for_stop = fail_part_way_until_checkpointing
    assert_matches_naive(policy, tiny_model(architecture))
    assert (policy.model.plan.micro_batch_tokens, policy.model.plan.gradient_checkpointing) == (50, True)


def test_a_sampler_that_differs_is_corrected_by_truncated_weights(tiny_model):
    policy = disturb(load_policy(tiny_model("llama"), max_grad_norm=1e9))
    (samples,) = policy.sampler.sample(PROMPTS[:1], 3, 6, seed=0)
    shifted = [
        replace(sample, logprobs=tuple(logprob + shift for logprob in sample.logprobs))
        for sample, shift in zip(samples, (-3.0, -0.3, 0.5), strict=True)
    ]
    assert_matches_naive(policy, tiny_model("llama"), [group_of(PROMPTS[0], shifted, [1, 0, 0])])


def test_a_second_update_is_clipped(tiny_model):
    folder = tiny_model("llama")
    policy = disturb(load_policy(folder, updates=2, learning_rate=3e-3, max_grad_norm=1e9))
    old, twin, steps = stock_twin(policy, folder), stock_twin(policy, folder), record_steps(policy)
    report = learn(policy, GROUPS)
    twin.load_state_dict({name: weight for name, (weight, _) in steps[1].items()}, strict=False)
    naive_loss(twin, policy.model.chat, GROUPS, old=old).backward()
    assert 0.05 < report.clipped < 0.95
    assert gradient_error(steps[1], twin) < 1e-4


def assert_samples_as_stock(policy, folder):
    """Each token must be the one that its uniform picks from the stock model's distribution."""
    twin = stock_twin(policy, folder)
    prompts = [policy.model.chat.prompt(prompt) for prompt in (*PROMPTS, PROMPTS[0])]
    lengths = [1, 3, 2, 2, 70, 5, 9, 40, 16, 4, 60, 33]
    uniforms = torch.rand(12, 70, generator=torch.Generator().manual_seed(0))
    uniforms[5:8, :4] = uniforms[4, :4]  # these share a branch for four tokens, then split
    request = Request(prompts, 4, 70, uniforms, lambda n, tokens: len(tokens) == lengths[n])
    drawn = policy.sampler.engine.generate(replace(request, weight_changes=policy.model.weight_changes))
    assert [len(one.tokens) for one in drawn] == lengths
    for number, one in enumerate(drawn):
        prompt, steps = prompts[number // 4], range(len(one.tokens))
        with torch.no_grad():
            chances = twin(torch.tensor([prompt + one.tokens])).logits[0, len(prompt) - 1 : -1].softmax(-1)
        chance, upper = chances[steps, one.tokens], chances.cumsum(-1)[steps, one.tokens]
        assert one.logprobs == pytest.approx(chance.log().tolist(), abs=2e-4)
        assert ((uniforms[number, steps] - (upper - chance / 2)).abs() <= chance / 2 + 1e-4).all()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("architecture", SHARED_PREFIX | PLAIN)
@pytest.mark.slow
def test_sampling_follows_the_models_own_distribution(
    tiny_model, architecture, device, caplog, either_kernels
):
    policy = disturb(load_policy(tiny_model(architecture), device))
    assert_samples_as_stock(policy, tiny_model(architecture))
    assert "cannot use CUDA graphs" not in caplog.text
    assert isinstance(policy.sampler.engine, SharedPrefixEngine) == (architecture in SHARED_PREFIX), (
        caplog.text
    )


@pytest.mark.parametrize("architecture", SHARED_PREFIX)
@pytest.mark.slow
@pytest.mark.parametrize("either_kernels", ["torch"], indirect=True)
def test_a_recorded_step_stays_exact_without_the_models_python(tiny_model, architecture, either_kernels):
    """A trace stands in for a CUDA graph: it too fixes addresses, and refuses code that reads a value."""
    policy = disturb(load_policy(tiny_model(architecture)))

    def rehearse_and_trace(step):
        step()
        return make_fx(step)()

    policy.sampler.engine.recorder = recorder = Mock(**{"record.side_effect": rehearse_and_trace})
    policy.sampler.engine.keeps_cache = True
    assert_samples_as_stock(policy, tiny_model(architecture))
    recordings = recorder.record.call_count
    assert_samples_as_stock(disturb(policy), tiny_model(architecture))
    assert 0 < recordings == recorder.record.call_count
    stop = Mock(side_effect=[None, None, KeyboardInterrupt])
    with pytest.raises(KeyboardInterrupt):
        policy.sampler.engine.generate(Request([[5, 6]], 1, 8, None, lambda *_: False, check_for_stop=stop))


@pytest.mark.parametrize("device", DEVICES)
def test_a_model_that_waits_for_its_device_gets_no_cuda_graph(tiny_model, tmp_path, device, caplog):
    model = stock_model(tiny_model("llama"))
    model.config.rope_parameters |= {"rope_type": "dynamic", "factor": 2.0}  # it reads the last position
    model.save_pretrained(tmp_path)
    make_tokenizer().save_pretrained(tmp_path)
    policy = disturb(load_policy(tmp_path, device))
    assert isinstance(policy.runner, SharedPrefixRunner)
    assert ("cannot use CUDA graphs" in caplog.text) == (device == "cuda")
    assert_samples_as_stock(policy, tmp_path)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("seed", range(8))
@pytest.mark.slow
def test_any_tree_gives_the_plain_log_probabilities(tiny_model, seed, device, either_kernels):
    policy, rng = load_policy(tiny_model("gemma3_text"), device), random.Random(seed)
    assert policy.runner.is_tuned == (either_kernels == "tuned" and device == "cpu")

    def tokens(most):
        return tuple(rng.choices([5, 6], k=rng.randint(1, most)))

    prompts = [tokens(rng.choice([2, 250])) for _ in range(3)]
    rows = [
        TrainingSample.of(rng.choice(prompts), tokens(rng.choice([3, 60]))) for _ in range(rng.randint(1, 20))
    ]
    with torch.no_grad():
        expected = PlainRunner(policy.model.module).logprobs(rows)
        with policy.runner.active():
            torch.testing.assert_close(policy.runner.logprobs(rows), expected, atol=2e-4, rtol=0)


@pytest.mark.parametrize("budget", [512, 32])
def test_a_prompt_is_computed_once_for_its_group_even_if_it_fills_a_micro_batch(tiny_model, budget):
    policy, seen = load_policy(tiny_model("llama")), []
    policy.model.plan = replace(policy.model.plan, micro_batch_tokens=budget)
    policy.model.module.get_input_embeddings().register_forward_hook(
        lambda _, ids, __: seen.append(ids[0].numel())
    )
    (samples,) = policy.sampler.sample(PROMPTS[1:], 8, 2, seed=0)
    learn(policy, [group_of(PROMPTS[1], samples, [1, 0] * 4)])
    prompt = len(policy.model.chat.prompt(PROMPTS[1]))
    assert 2 * prompt < sum(seen) < 2 * (prompt + 8 + 32)  # once to sample, once to train, and padding
