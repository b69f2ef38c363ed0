"""The tuned CPU kernels, against torch. Each is built for this CPU, and for AVX2 alone where that runs."""

import platform

import pytest
import torch
from transformers import AutoModelForCausalLM

from swarmnode.inference.engines.cpu_replay import CpuRecorder
from swarmnode.model.kernels import compiled
from swarmnode.model.kernels.fused_lora import PackedStack
from swarmnode.model.kernels.packed_matrix import LowRank, PackedMatrix, low_rank_gradient
from swarmnode.model.shared_prefix_runner import SharedPrefixRunner
from tests.support.models import SHARED_PREFIX, disturb, load_policy, make_tokenizer
from tests.trainer.test_exactness import (
    PROMPTS,
    assert_matches_naive,
    naive_logprobs,
    stock_model,
    stock_twin,
)


@pytest.fixture(params=["this CPU", pytest.param("AVX2", marks=pytest.mark.slow)])
def target(request, monkeypatch):
    if request.param == "AVX2":
        if platform.machine() not in ("x86_64", "AMD64") or compiled._CAPABILITY == "DEFAULT":
            pytest.skip("this CPU has no AVX2")
        monkeypatch.setattr(compiled, "_CAPABILITY", "AVX2")
    assert compiled.is_built()


@pytest.fixture(params=[1, 3])
def threads(request):
    usual = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(usual)


def assert_rows_close(ours, exact, tolerance):
    assert ours.shape == exact.shape
    assert ((ours - exact).norm(dim=1) <= tolerance * exact.norm(dim=1)).all()


def blocks_apart(matrix, bounds):
    """The block-diagonal matrix whose blocks lie one below another in `matrix`."""
    return torch.block_diag(*matrix.tensor_split(bounds[1:-1].tolist()))


@pytest.mark.parametrize("rows", [0, 1, 2, 3, 5, 9, 12, 20, 29, 57, 100])
def test_products_are_within_their_rounding(target, threads, rows):
    torch.manual_seed(rows)
    for outputs, inputs in [(32, 32), (96, 800), (2336, 64)]:
        weight, bias = torch.randn(outputs, inputs) * 10.0 ** torch.rand(inputs), torch.randn(outputs)
        weight[:, 5] *= 30  # models' weights and activations have such outliers
        matrix = PackedMatrix.of(weight)
        x, g = (
            torch.randn(rows, size) * 10.0 ** torch.randint(-9, 9, (rows, 1)) for size in (inputs, outputs)
        )
        x[:, 3] *= 100
        for given, ours, right in [
            (x, matrix.multiply(x), weight.T),
            (g, matrix.multiply_transposed(g), weight),
        ]:
            # Each output is measured against its own usual size, so that an outlier does not hide the rest.
            usual = torch.outer(given.norm(dim=1), right.norm(dim=0)) / len(right) ** 0.5
            assert (((ours - given @ right) / usual).square().mean(1).sqrt() <= 1e-3).all()
        assert_rows_close(matrix.rows(torch.arange(outputs)), weight, 2**-8)
        assert_rows_close(PackedMatrix.of(weight, bias).multiply(0 * x), bias.expand(rows, -1), 1e-6)


@pytest.mark.parametrize("rows", [1, 7, 45])
def test_an_adapters_term_and_gradient_are_exact_for_blocks_on_either_side(target, threads, rows):
    torch.manual_seed(0)
    matrix, x = PackedMatrix.of(torch.zeros(128, 128)), torch.randn(rows, 128)
    whole, parts = torch.tensor([0, 128]), torch.tensor([0, 64, 96, 128])
    for down_bounds, down_rank, up_bounds, up_rank in [(whole, 48, parts, 16), (parts, 16, whole, 48)]:
        down, up = torch.randn(128, down_rank), torch.randn(128, up_rank)
        adapter = LowRank(down, down_bounds, up.view(4, 32, -1).mT.contiguous(), up_bounds)
        out, low_rank = matrix.multiply_with(x, adapter)
        assert_rows_close(low_rank, x @ blocks_apart(down, down_bounds), 1e-5)
        assert_rows_close(out, low_rank @ blocks_apart(up, up_bounds).T, 1e-5)
        ours = blocks_apart(low_rank_gradient(x, low_rank, down_bounds), down_bounds)
        assert_rows_close(ours, x.T @ low_rank * (ours != 0), 1e-4)


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("kind", ["nf4", "fp4"])
def test_four_bit_codes_give_the_weights_that_bitsandbytes_does(target, threads, kind, nested):
    bitsandbytes = pytest.importorskip("bitsandbytes")
    torch.manual_seed(0)
    options = {"requires_grad": False, "quant_type": kind, "compress_statistics": nested}
    parts = [bitsandbytes.nn.Params4bit(torch.randn(size, 192), **options).to("cpu") for size in (64, 32)]
    weight = torch.cat([bitsandbytes.functional.dequantize_4bit(one.data, one.quant_state) for one in parts])
    matrix, x, g = PackedMatrix.of_four_bits(parts, None), torch.randn(17, 192), torch.randn(17, 96)
    assert_rows_close(matrix.multiply(x), x @ weight.T, 1e-3)
    assert_rows_close(matrix.multiply_transposed(g), g @ weight, 1e-3)


def test_sums_do_not_overflow_and_what_is_not_finite_stays_so(target):
    inputs, matrix = torch.full((5, 768), 3.0), PackedMatrix.of(torch.full((768, 768), -2.0))
    inputs[1], inputs[2, 7], inputs[3, 7], inputs[4, 1:] = 0, torch.nan, torch.inf, 0
    for out in (matrix.multiply(inputs)[:, 0], matrix.multiply_transposed(inputs)[:, 0]):
        assert out[[0, 1, 4]].tolist() == pytest.approx([-4608, 0, -6], rel=1e-3)
        assert not out[2:4].isfinite().any()


def save_in_bf16(model, folder):
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if name.endswith("bias") or "norm" in name:
                parameter += 0.1 * torch.randn_like(parameter)
    model.bfloat16().save_pretrained(folder)
    make_tokenizer().save_pretrained(folder)
    return folder


@pytest.mark.parametrize("architecture", [name for name in SHARED_PREFIX if name != "gpt2"])
@pytest.mark.slow
def test_training_and_sampling_are_within_their_rounding(target, tiny_model, architecture, tmp_path):
    config = stock_model(tiny_model(architecture)).config
    config.head_dim = 16 if architecture == "gpt_neox" else 64  # wide enough for the rotary kernel
    torch.manual_seed(0)
    save_in_bf16(AutoModelForCausalLM.from_config(config), tmp_path)
    policy = disturb(load_policy(tmp_path, dtype="auto", lora_rank=5, kl=0.3, max_grad_norm=1e9))
    assert policy.model.plan.packed and {type(one) for one in policy.runner.stacks} == {PackedStack}
    twin = stock_twin(policy, tmp_path)
    for count in (1, 7, 20):
        for sample in policy.sampler.sample(PROMPTS[1:], count, 16, seed=0)[0]:
            expected = naive_logprobs(twin, policy.model.chat.prompt(PROMPTS[1]), sample.tokens)
            assert sample.logprobs == pytest.approx(expected.tolist(), abs=0.02)
    assert_matches_naive(policy, tmp_path, kl=0.3, tolerance=0.01)


@pytest.mark.parametrize("reads_values", [False, True])
def test_a_replayed_step_changes_no_bit_and_follows_new_weights(tiny_model, tmp_path, reads_values):
    model = stock_model(tiny_model("llama"))
    if reads_values:
        model.config.rope_parameters |= {"rope_type": "dynamic", "factor": 2.0}  # it reads the last position
    policy, passes = load_policy(save_in_bf16(model, tmp_path), dtype="auto"), []
    policy.model.module.get_input_embeddings().register_forward_hook(lambda *_: passes.append(1))
    policy.model.chat.is_finished, replaying = lambda *_: False, policy.sampler.engine
    replaying.recorder, replaying.keeps_cache = CpuRecorder(0), True
    plain = type(replaying)(policy.runner)
    plain.keeps_cache = True
    for _ in range(2):
        found = {}
        for policy.sampler.engine in (plain, replaying):
            passes.clear()
            found[policy.sampler.engine] = policy.sampler.sample(PROMPTS[:1], 1, 20, seed=0)[0][0]
        assert found[plain] == found[replaying] and (len(passes) == 20) == reads_values
        disturb(policy)


def test_a_wrong_product_is_found_at_start_up(tiny_model, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(PackedMatrix, "multiply_transposed", PackedMatrix.multiply)
    policy = load_policy(save_in_bf16(stock_model(tiny_model("llama")), tmp_path), dtype="auto")
    assert not policy.model.plan.packed and isinstance(policy.runner, SharedPrefixRunner)
    assert "the tuned product is wrong" in caplog.text


def test_kernels_that_cannot_be_built_leave_the_node_with_torch(tiny_model, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("sys.executable", str(tmp_path / "no-such-python"))
    monkeypatch.setattr(compiled, "_library", compiled._library.__wrapped__)
    assert not load_policy(tiny_model("llama")).runner.is_tuned
    assert "kernels could not be built" in caplog.text
