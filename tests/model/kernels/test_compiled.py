"""The kernels in C, and the continuous batching that is built on them."""

import random
from dataclasses import replace

import pytest
import torch

from swarmnode.inference.engines.builtin_engines import PagedEngine, SharedPrefixEngine
from swarmnode.inference.engines.continuous_batching import ContinuousBatch
from swarmnode.inference.engines.engine import Request
from swarmnode.model.kernels import compiled
from tests.support.models import DEVICES, disturb, load_policy, make_tokenizer
from tests.trainer.test_exactness import (
    PROMPTS,
    assert_matches_naive,
    naive_logprobs,
    stock_model,
    stock_twin,
)

pytestmark = pytest.mark.skipif(not compiled.is_built(), reason="no C compiler")


@pytest.fixture(params=compiled._PRODUCTS)
def matmul_dtype(request, monkeypatch):
    """Each kernel for products that this CPU can run."""
    ascending = ["none", *compiled._CPU_FLAGS]
    own = compiled._CAPABILITY if compiled._CAPABILITY in ascending else "none"
    if ascending.index(request.param) > ascending.index(own):
        pytest.skip(f"this CPU has no {request.param}")
    monkeypatch.setattr(compiled, "_CAPABILITY", request.param)
    monkeypatch.setattr(torch.cpu, "_is_amx_tile_supported", lambda: False)
    return compiled._PRODUCTS[request.param]


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("rows", [0, 1, 2, 3, 4, 11, 20, 29, 48, 57, 100])
@pytest.mark.slow
def test_products_are_within_their_rounding(matmul_dtype, rows, transposed, threads, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    torch.manual_seed(rows)
    tolerance = {"int16": 1e-3, "bfloat16": 2**-7}[matmul_dtype]  # two roundings to bf16 at the worst
    for inner, columns, rank in [(16, 16, 16), (784, 48, 32), (2320, 32, 16), (64, 112, 48)]:
        matrices = [
            torch.randn(shape).bfloat16() for shape in [(inner, columns), (inner, rank), (rank, columns)]
        ]
        weight, *adapter = [one.T.contiguous() if transposed else one for one in matrices]
        inputs = torch.randn(rows, inner) * 10.0 ** torch.randint(-9, 9, (rows, 1))
        inputs[:, 3] *= 100  # models' activations have such outliers
        whole, into, back = (one.float() for one in matrices)
        for ours, exact in zip(
            [
                compiled.compiled_matmul(inputs, weight, transposed)[0],
                *compiled.compiled_matmul(inputs, weight, transposed, adapter),
            ],
            [inputs @ whole, inputs @ whole + inputs @ into @ back, inputs @ into],
            strict=True,
        ):
            assert (
                ours.shape == exact.shape
                and ((ours - exact).norm(dim=1) <= tolerance * exact.norm(dim=1)).all()
            )


def test_sums_do_not_overflow_and_what_is_not_finite_stays_so(matmul_dtype):
    inputs, weight = torch.full((5, 768), 3.0), torch.full((16, 768), -2.0).bfloat16()
    inputs[1], inputs[2, 7], inputs[3, 7], inputs[4, 1:] = 0, torch.nan, torch.inf, 0
    out = compiled.compiled_matmul(inputs, weight, True)[0][:, 0]
    assert (
        out[[0, 1, 4]].tolist() == pytest.approx([-4608, 0, -6], rel=1e-3) and not out[2:4].isfinite().any()
    )


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "qwen3", "mistral", "phi3", "gpt_neox"])
@pytest.mark.slow
def test_training_and_sampling_are_within_their_rounding(matmul_dtype, tiny_model, architecture, tmp_path):
    slack = 8 if matmul_dtype == "bfloat16" else 1  # bf16 rounds that much more coarsely
    model = stock_model(tiny_model(architecture))
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if name.endswith("bias") or "norm" in name:
                parameter += 0.1 * torch.randn_like(parameter)
    model.bfloat16().save_pretrained(tmp_path)
    make_tokenizer().save_pretrained(tmp_path)
    policy = disturb(
        load_policy(
            tmp_path,
            matmul_dtype=compiled.matmul_type(),
            dtype="auto",
            lora_rank=5,
            kl=0.3,
            max_grad_norm=1e9,
        )
    )
    assert policy.model.plan.matmul_dtype == matmul_dtype and policy.runner.compiled_attention
    assert bool(policy.runner.decoder) == (architecture not in ("phi3", "gpt_neox"))
    twin = stock_twin(policy, tmp_path)
    for count in (1, 7):
        for sample in policy.sampler.sample(PROMPTS[1:], count, 16, seed=0)[0]:
            expected = naive_logprobs(twin, policy.model.chat.prompt(PROMPTS[1]), sample.tokens)
            assert sample.logprobs == pytest.approx(expected.tolist(), abs=0.02 * slack)
    assert_matches_naive(policy, tmp_path, kl=0.3, tolerance=0.01 * slack)


@pytest.mark.parametrize("device", DEVICES[:2])
@pytest.mark.parametrize("seed", range(6))
@pytest.mark.slow
def test_rows_are_refilled_at_once_and_limits_change_no_token(tiny_model, seed, device, monkeypatch):
    policy, rng = disturb(load_policy(tiny_model("gemma2"), device)), random.Random(seed)
    prompts = [[7, 8, *rng.choices(range(5, 99), k=rng.randint(0, 30))] for _ in range(5)]
    lengths, rows = [rng.choice([1, 2, 5, 30]) for _ in range(15)], rng.randint(1, 7)
    uniforms = torch.rand(15, 30, generator=torch.Generator().manual_seed(seed))
    steps = []

    def is_done(number, tokens):
        steps[-1].append(number)
        return len(tokens) == lengths[number]

    def draw(batch, draw=ContinuousBatch._draw):
        steps.append([])
        return draw(batch)

    request = Request(prompts, 3, 30, uniforms, lambda number, tokens: len(tokens) == lengths[number])
    expected = [one.tokens for one in SharedPrefixEngine(policy.runner).generate(request)]
    assert [
        one.tokens for one in policy.sampler.engine.generate(replace(request, slots=rng.randint(1, 150)))
    ] == expected
    monkeypatch.setattr(ContinuousBatch, "_draw", draw)
    drawn = policy.sampler.engine.generate(replace(request, rows=rows, is_done=is_done))
    last_start = min(step for step, numbers in enumerate(steps) if 14 in numbers)
    assert [one.tokens for one in drawn] == expected
    assert all(len(one) == rows for one in steps[:last_start])


def test_without_a_compiler_the_node_says_so_and_uses_torch(tiny_model, monkeypatch, caplog):
    assert isinstance(load_policy(tiny_model("llama")).sampler.engine, PagedEngine)
    monkeypatch.setenv("CC", "no-such-compiler")
    monkeypatch.setattr(compiled, "_library", compiled._library.__wrapped__)
    with caplog.at_level("INFO", "swarmnode"):
        assert type(load_policy(tiny_model("llama")).sampler.engine) is SharedPrefixEngine
    assert "C compiler" in caplog.text
